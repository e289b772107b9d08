package wire

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// A dialect puts a continuation in one protocol's words. Whether an answer may go
// on, from where and with how many tokens, is the transcript's to decide.
type dialect interface {
	// proved says why the proof does not cover the route, and bars what in the
	// request rules a continuation out.
	proved(Continuation) error
	bars(Continuation) error
	terms(Continuation) terms
	// resume writes the request that goes on from a prefix.
	resume(Engine, prefix) (Body, unasked)
	// sizing writes a request for one token after a prefix, and promptSize reads its reply.
	sizing(Engine, prefix) Body
	promptSize(reply []byte) int
}

// terms is what a request asks of its answer.
type terms struct {
	model string
	// limit bounds its tokens, unless it is zero.
	limit int
	stops []string
	shape shape
	// forced names the field that forces a tool call, if one does.
	forced string
	// repeatable is set if asking again may well give the same answer.
	repeatable bool
	// prefilled is set if the request ends with the start of the answer.
	prefilled bool
	// untemplated is set if the prompt reaches the model as it is.
	untemplated bool
	// endsWithOutput and endsWithInput are set if its end gives that count of tokens.
	endsWithOutput, endsWithInput bool
}

// losesGrammar reports whether the rest of an object must be asked for without its grammar.
func (asked terms) losesGrammar(proof Continuation) bool {
	return !proof.KeepsGrammar || asked.untemplated
}

// unspoken is the dialect of a route on which nothing is continued, and says why.
type unspoken struct {
	dialect
	why string
}

func (u unspoken) proved(Continuation) error { return errors.New(u.why) }
func (unspoken) bars(Continuation) error     { return nil }

// require explains a route's proof that is missing.
func (c Continuation) require(proved bool) error {
	switch {
	case proved:
		return nil
	case c.Chat && c.Reason == "":
		return errors.New("continuation is not proved for this route on this engine")
	}
	return errors.New(cmp.Or(c.Reason, "continuation is not proved for this engine"))
}

// lacks explains a kind's proof that is missing, after what in the answer needs it.
func (p Proof) lacks(need string) error {
	if p.Proved {
		return nil
	}
	return fmt.Errorf("%s, and %s", need, cmp.Or(p.Reason, "continuing that is not proved for this engine"))
}

// ErrOnlyByReplay marks a reason from CanContinue that leaves one hope: to ask for
// the answer again, and go on if every byte agrees with what was delivered.
var ErrOnlyByReplay = errors.New("the answer can only be asked for again")

type onlyByReplay struct{ error }

func (onlyByReplay) Is(target error) bool { return target == ErrOnlyByReplay }

// successor returns the dialect in which an engine could go on, and changes nothing.
func (t *transcript) successor(proof Continuation) (dialect, error) {
	err := t.dialect.proved(proof)
	overChat := err != nil && t.fallback != nil
	if overChat {
		err = proof.require(proof.Chat)
	}
	if extra := t.answer.Extra; extra != "" && err != nil {
		err = fmt.Errorf("it holds %s, and %w", extra, err)
	} else if err == nil {
		err = cmp.Or(t.answer.resumable(proof), t.dialect.bars(proof))
	}
	if err != nil || !overChat {
		return t.dialect, err
	}
	call, refusal := t.fallback.asChat()
	if refusal != nil {
		return nil, refusal
	}
	return call, call.bars(proof)
}

// resumable says what in the answer so far no prompt could hold.
func (a *Answer) resumable(proof Continuation) error {
	switch {
	case a.opaque != "":
		return fmt.Errorf("it holds %s", a.opaque)
	case a.lost != "":
		return errors.New(a.lost)
	case a.choices() > maxKeptChoices:
		return fmt.Errorf("it has more than %d choices", maxKeptChoices)
	case len(a.states) > max(a.Choices, 1):
		return errors.New("it has several choices, which the request did not ask for")
	case a.finished >= a.choices():
		return errors.New("it had already finished")
	case a.choices() > 1:
		return proof.Choices.lacks("it has several choices")
	}
	return nil
}

func endsInsideCharacter(escaped []byte) bool {
	if n := len(escaped); n >= 6 && strings.EqualFold(string(escaped[n-6:n-3]), `\ud`) {
		return strings.ContainsRune("89abAB", rune(escaped[n-3])) // half a surrogate pair
	}
	return !utf8.Valid(escaped)
}

func (t *transcript) CanContinue(proof Continuation) error {
	next, err := t.successor(proof)
	if err != nil {
		return err
	}
	asked := next.terms(proof)
	for index := range t.answer.choices() {
		if t.answer.state(index) == ended {
			continue
		}
		if _, why := t.way(proof, asked, index); errors.Is(why, ErrOnlyByReplay) {
			err = why
		} else if why != nil {
			return why
		}
	}
	return err
}

// maxInvalid is how often the rest of an object is sampled before muster gives up.
const maxInvalid = 3

// afresh is the way of a choice that has only reasoning, of which the client has seen nothing.
const afresh Way = "afresh"

// way returns how a choice is handed to an engine. The zero Way is as text.
func (t *transcript) way(proof Continuation, asked terms, index int) (Way, error) {
	said, s := t.answer.saidBy(index), t.strand(index)
	switch {
	case said.called:
		return "", cmp.Or(proof.ToolCalls.lacks("it holds a tool call"), errors.New("it holds a tool call"))
	case endsInsideCharacter(said.text) || endsInsideCharacter(said.reasoning):
		return "", errors.New("it ends inside a character")
	}
	way, err := t.provedWay(proof, asked, said, s)
	switch {
	case err != nil && t.leg.unasked.reasoning && len(said.text) == 0:
		return afresh, nil
	case s.diverged:
		return "", fmt.Errorf("%w; asked again, the engine wrote another answer", cmp.Or(err, ErrOnlyByReplay))
	case (err != nil || s.replayed) && asked.repeatable:
		return "", onlyByReplay{cmp.Or(err, ErrOnlyByReplay)}
	}
	return way, err
}

func (t *transcript) provedWay(proof Continuation, asked terms, said *saying, s *strand) (Way, error) {
	start := said.start()
	if field := asked.shape.field; field != "" {
		if err := proof.Structured.lacks("the request sets " + field); err != nil {
			return "", err
		} else if start != 0 && (t.checker == nil || !t.checker.able) {
			return "", fmt.Errorf("the request sets %s to a grammar that muster cannot check", field)
		} else if s.invalid >= maxInvalid || s.invalid > 0 && asked.repeatable {
			return "", errors.New("the rest of its object was not valid against the request's schema")
		}
	}
	if asked.forced != "" {
		if err := proof.ToolCalls.lacks("the request sets " + asked.forced); err != nil {
			return "", err
		} else if start == '{' || start == '[' {
			return "", fmt.Errorf("the request sets %s, and the engine writes that call as text", asked.forced)
		}
	}
	reasons := len(said.reasoning) > 0
	if err := proof.Reasoning.lacks("it holds reasoning"); err != nil && reasons {
		return "", err
	}
	switch {
	case s.idsIgnored && reasons && start == 0:
		return "", errors.New("the engine ignored the token ids that it was handed")
	case proof.Way == ByIDs && t.promptIDs != nil && s.sentIDs > 0 && !s.idsIgnored:
		return ByIDs, nil
	case !reasons:
		return "", nil
	case said.reopened:
		return "", errors.New("it holds reasoning after its text")
	case asked.prefilled:
		return "", errors.New("it holds reasoning after the request's own start of the answer")
	case proof.Way == ByFields, proof.Way == ByMarkers:
		return proof.Way, nil
	case proof.Way == ByIDs && start != 0: // the template closes the reasoning, as is right by now
		return ByFields, nil
	}
	return "", errors.New("it was cut in its reasoning, which this engine takes back only as token ids, and not beside images or sound")
}
