package wire

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A dialect puts a continuation in one protocol's words. Whether an answer may go
// on, from which text and with how many tokens, is the transcript's to decide.
type dialect interface {
	// proved says why the proof does not cover the route, and bars what in the
	// request rules a continuation out.
	proved(Continuation) error
	bars(Continuation) error
	terms(Continuation) terms
	// resume writes the request that goes on from text, for which tokens were spent.
	resume(engine Engine, text string, spent int) (Body, unasked)
	// sizing writes a request for one token after text, and promptSize reads its reply.
	sizing(engine Engine, text string) Body
	promptSize(reply []byte) int
}

// terms is what a request asks of its answer.
type terms struct {
	// limit bounds its tokens, unless it is zero.
	limit int
	stops []string
	// untemplated is set if the prompt reaches the model as it is.
	untemplated bool
	// endsWithOutput and endsWithInput are set if its end gives that count of tokens.
	endsWithOutput, endsWithInput bool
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

// successor returns the dialect in which an engine could go on, and changes nothing.
func (t *transcript) successor(proof Continuation) (dialect, error) {
	err := t.dialect.proved(proof)
	overChat := err != nil && t.fallback != nil
	if overChat {
		err = proof.require(proof.Chat)
	}
	if held := t.answer.resumable(); held != nil && err != nil {
		err = fmt.Errorf("%w, and %w", held, err)
	} else if err = cmp.Or(err, held); err == nil {
		err = t.dialect.bars(proof)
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
func (a *Answer) resumable() error {
	switch {
	case a.Extra != "":
		return fmt.Errorf("it holds %s", a.Extra)
	case a.Choices > 1 || len(a.states) > 1:
		return errors.New("it has several choices")
	case a.finished > 0:
		return errors.New("it had already finished")
	case a.textLost:
		return fmt.Errorf("it is longer than %d MB", MaxTextBytes>>20)
	case endsInsideCharacter(a.text):
		return errors.New("it ends inside a character")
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
	_, err := t.successor(proof)
	return err
}

func (t *transcript) Continue(engine Engine, meter Meter) (Body, error) {
	next, err := t.successor(engine.Continuation)
	if err != nil {
		return nil, err
	} else if next != t.dialect {
		t.fallback.takeOver(t)
	}
	asked, delivered := next.terms(engine.Continuation), t.answer.Text()
	prompted := delivered
	if engine.Trims && !asked.untemplated {
		prompted = strings.TrimRightFunc(delivered, unicode.IsSpace)
	} else if len(asked.stops) > 0 {
		// Watching for a stop, an engine can send a word's space without the word.
		// Prompted with that space, the model would skip the word.
		prompted = strings.TrimRight(delivered, " ")
	}
	// vLLM's running count includes text that it holds back for a stop string.
	ahead := prompted != delivered || engine.Usage == RunningUsage && len(asked.stops) > 0
	before, err := t.count(engine, meter, prompted, ahead)
	uncounted := err != nil
	if uncounted && (asked.limit > 0 || asked.endsWithOutput) {
		return nil, fmt.Errorf("counting the tokens already sent: %w", err)
	}
	seam, spent := newSeam(delivered, prompted, asked.stops), asked.limit > 0 && before >= asked.limit
	if asked.endsWithInput && (spent || seam.tail != "") { // muster may have to write the end itself
		if err := t.measurePrompt(engine, meter); err != nil {
			return nil, fmt.Errorf("counting the prompt's tokens: %w", err)
		}
	}
	used := before
	if uncounted { // then only a least length is spent, and each event held a token at least
		before, used = 0, t.answer.Outputs
	}
	body, unasked := next.resume(engine, prompted, used)
	t.beginLeg(unasked)
	t.leg.before, t.leg.uncounted, t.leg.seam = before, uncounted, seam
	if spent {
		t.leg.before = asked.limit
		t.finish("length")
		return nil, nil
	}
	return body, nil
}

// count returns the tokens of the delivered text that goes into the prompt. Ahead
// says that the running count may include more.
func (t *transcript) count(engine Engine, meter Meter, text string, ahead bool) (int, error) {
	switch {
	case text == "":
		return 0, nil
	case t.counted > 0 && (!ahead || engine.Count == ""):
		return t.counted, nil
	case engine.Count == ByTokenizer:
		return meter.CountTokens(text)
	case engine.Count != ByPrompt:
		return 0, errors.New("the engine reports no count and has no tokenizer")
	}
	if err := t.measurePrompt(engine, meter); err != nil {
		return 0, err
	}
	longer, err := t.measure(engine, meter, text)
	if err == nil && longer <= t.promptTokens {
		return 0, errors.New("the engine cut the prompt to fit its context")
	}
	return max(longer-t.promptTokens, 0), err
}

func (t *transcript) measurePrompt(engine Engine, meter Meter) (err error) {
	if t.promptTokens == 0 {
		t.promptTokens, err = t.measure(engine, meter, "")
	}
	return err
}

// measure asks the engine for one token, to learn the size of the prompt extended
// by text. The prefill is not wasted: the continuation finds it cached.
func (t *transcript) measure(engine Engine, meter Meter, text string) (int, error) {
	reply, err := meter.Call(t.dialect.sizing(engine, text))
	if err != nil {
		return 0, err
	}
	if tokens := t.dialect.promptSize(reply); tokens > 0 {
		return tokens, nil
	}
	return 0, errors.New("the engine's reply has no usage")
}
