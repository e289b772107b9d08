package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"
	"unicode"

	"muster/internal/traffic/wire"
)

const (
	// referenceTokens is the length of the answer that is cut, and sampleTokens
	// how much of each continuation is compared with it.
	referenceTokens = 12
	sampleTokens    = 4
	maxCuts         = 5
	// openAIDefaultLimit is the length of a completion that names none.
	openAIDefaultLimit = 16
)

// NoText is the reason why nothing is continued for a model that has no answers to lose.
const NoText = "the model generates no text"

// An unproved error says why continuation cannot be trusted. Any other error
// means that the probe could not be run, and is worth another try.
type unproved string

func (u unproved) Error() string { return string(u) }

// ProbeContinuation finds out which half-finished answers the engine carries on,
// and how it must be asked to. It cuts a short greedy answer of each kind at a few
// points, continues each as the router would, and compares. Text costs about 70
// generated tokens. An engine that cannot continue is a result, not an error.
//
// Patience, unless it is zero, bounds the time for the kinds beside text. A result
// that comes with an error holds what was decided by then; give it to the next call
// as known, which then tries only the rest.
func (c *Client) ProbeContinuation(ctx context.Context, known wire.Continuation, patience time.Duration) (wire.Continuation, error) {
	id, err := c.identified(ctx)
	if err != nil {
		return wire.Continuation{}, err
	}
	if c.EmbeddingsOnly() {
		return wire.Continuation{Reason: NoText}, nil
	}
	if !known.Chat && known.Reason != alwaysReasons {
		if known, err = c.probeText(ctx, id); err != nil {
			return known, err
		}
	}
	err = (&prober{ctx: ctx, client: c, id: id, probeRoute: chatRoute, proof: &known}).proveKinds(patience)
	return known, err
}

func (c *Client) probeText(ctx context.Context, id Identity) (wire.Continuation, error) {
	quirks := id.Kind.driver().continuation
	proof := wire.Continuation{OnlyMaxTokens: quirks.onlyMaxTokens, HidesReasoning: quirks.hidesReasoning}
	if quirks.ownTemplates != nil && quirks.ownTemplates(id) {
		proof.Model = id.Model
	}
	chat := &prober{ctx: ctx, client: c, id: id, probeRoute: chatRoute, proof: &proof}
	completions := chat.on(completionsRoute)
	for _, route := range []struct {
		prove  func() error
		proved *bool
	}{{chat.proveChat, &proof.Chat}, {completions.proveCompletions, &proof.Completions}} {
		err := route.prove()
		if reason, ok := errors.AsType[unproved](err); ok {
			proof.Reason = cmp.Or(proof.Reason, string(reason))
		} else if err != nil {
			return wire.Continuation{}, err
		}
		*route.proved = err == nil
	}
	if !proof.Chat && proof.Reason != alwaysReasons {
		proof.Fix = cmp.Or(quirks.textFix, "use a chat template that leaves a last assistant message open")
	}
	return proof, nil
}

func (p *prober) quirks() continuationQuirks { return p.id.Kind.driver().continuation }

func (p *prober) proveChat() error {
	if err := p.findUsageStyle(); err != nil {
		return err
	}
	ref, err := p.reference()
	if errors.Is(err, errReasons) {
		p = p.on(p.probeRoute)
		p.prompt, p.quiet = p.prompt+","+p.thinkingOff(), true
		if ref, err = p.reference(); isUnproved(err) {
			return unproved(alwaysReasons)
		}
	}
	if err != nil {
		return err
	}
	for _, p.proof.Flags = range p.flagVariants() {
		if err = p.proveChatVariant(ref); err == nil {
			return p.proveDialects(ref)
		}
		if _, ok := errors.AsType[unproved](err); !ok {
			return err
		}
	}
	p.proof.Flags, p.proof.Trims = false, false
	return err
}

// flagVariants has the flags last, or an engine that needs none would pass for one
// that closes the client's own prefill.
func (p *prober) flagVariants() []bool {
	if p.quirks().needsFlags {
		return []bool{true}
	}
	return []bool{false, true}
}

func (p *prober) proveChatVariant(ref *reference) error {
	p.proof.Trims = false
	text := strings.TrimRightFunc(ref.text(), unicode.IsSpace)
	bare, err := p.promptTokens(text)
	if err != nil {
		return err
	}
	spaced, err := p.promptTokens(text + " \n \n \n")
	if err != nil {
		return err
	}
	p.proof.Trims = spaced <= bare
	growth := bare - ref.promptTokens
	err = p.compareCuts(ref, growth)
	if err != nil && p.proof.Trims && ref.cutsAtSpace() {
		// The counts may only be blind to white space. A cut that ends in some can tell.
		p.proof.Trims = false
		if _, ok := errors.AsType[unproved](err); ok {
			if agrees, _ := p.agrees(ref, ref.cuts()[0]); agrees {
				err = p.compareCuts(ref, growth)
			}
		}
	}
	if err != nil {
		return err
	}
	return p.findCountMethod(ref, text, growth)
}

// proveDialects tries the routes that can share chat's proof. They have no
// field for continue_final_message, so an engine that needs it has none.
func (p *prober) proveDialects(ref *reference) (err error) {
	if p.proof.Flags || p.proof.Count == "" {
		return nil
	}
	messages, ollama := messagesRoute, ollamaRoute
	if p.quiet {
		messages.prompt += `,"thinking":{"type":"disabled"},` + thinkingOff
		ollama.prompt += `,"think":false`
	}
	if p.proof.Messages, err = p.on(messages).sharesTemplate(ref); err == nil && p.id.Kind.Traits().OllamaAPI {
		p.proof.OllamaChat, err = p.on(ollama).sharesTemplate(ref)
	}
	return err
}

// sharesTemplate reports whether the route leaves the turn open by token count, and
// goes on as chat's reference did at a cut where a fresh start would not.
func (p *prober) sharesTemplate(ref *reference) (agrees bool, err error) {
	var bare, longer int
	if bare, err = p.promptTokens(""); err == nil && bare > 0 {
		longer, err = p.promptTokens(strings.TrimRightFunc(ref.text(), unicode.IsSpace))
	}
	for _, cut := range ref.cuts() {
		if err == nil && !agrees && ref.leavesTurnOpen(longer-bare) && !strings.HasPrefix(ref.text(), ref.after(cut)) {
			agrees, err = p.agrees(ref, cut)
		}
	}
	// A gateway may turn the path away with any status, and chat must still be served.
	status := statusOf(err)
	if _, refused := errors.AsType[unproved](err); refused || (status != 0 && status != http.StatusTooManyRequests) {
		return false, nil
	}
	return agrees, err
}

func (p *prober) proveCompletions() error {
	if reason := p.quirks().noCompletions; reason != "" {
		return reason
	}
	ref, err := p.reference()
	if err != nil {
		return err
	}
	longer, err := p.promptTokens(ref.text())
	if err != nil {
		return err
	}
	if err := p.compareCuts(ref, longer-ref.promptTokens); err != nil {
		return err
	}
	if p.proof.Count == "" {
		if err := p.findCountMethod(ref, ref.text(), longer-ref.promptTokens); err != nil {
			return err
		}
	}
	return p.findDefaultLimit()
}

// compareCuts judges by two kinds of evidence. Growth is how many tokens the
// whole reference added to the prompt: no more than its own length shows that no
// turn was closed and opened around it. Then the text need not agree everywhere,
// since batching and re-tokenization can change a greedy answer harmlessly.
// Without that, it must agree every time.
func (p *prober) compareCuts(ref *reference, growth int) error {
	open := ref.leavesTurnOpen(growth)
	var agreed, telling, missed int
	for _, cut := range ref.cuts() {
		agrees, err := p.agrees(ref, cut)
		switch {
		case err != nil:
			return err
		case !agrees:
			missed++
		case strings.HasPrefix(ref.text(), ref.after(cut)):
			agreed++ // but a fresh start would have said the same
		default:
			agreed, telling = agreed+1, telling+1
		}
		// A completion's prompt grows just the same inside a template, so it takes two.
		enough := agreed >= 2 || (telling >= 1 && missed >= 2 && p.probeRoute == chatRoute)
		if (open && enough) || (missed == 0 && telling >= 3) {
			return nil
		}
		if missed > 0 && !open {
			break
		}
	}
	switch {
	case missed == 0:
		return unproved("the test answer was too short or too plain to prove anything")
	case !open && growth > 0 && ref.tokens > 0:
		return unproved("the template starts a new turn instead of continuing the answer")
	}
	return unproved(fmt.Sprintf("a test answer went on differently at %d of %d cuts", missed, missed+agreed))
}

// agrees reports whether the reference, cut after some chunks, goes on the same.
func (p *prober) agrees(ref *reference, cut int) (bool, error) {
	got, err := p.carryOn(strings.Join(ref.chunks[:cut], ""))
	want := strings.Join(ref.chunks[cut:], "")
	return got != "" && (strings.HasPrefix(want, got) || strings.HasPrefix(got, want)), err
}

// verdict turns an engine's refusal into a reason. A full queue or a broken
// connection says nothing about continuing.
func verdict(err error) error {
	if status := statusOf(err); status == 0 || status == http.StatusTooManyRequests || status > http.StatusNotImplemented || errors.Is(err, ErrKey) {
		return err
	}
	return unproved(err.Error())
}
