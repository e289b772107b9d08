package route

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"muster/internal/replica/engine"
	"muster/internal/replica/pool"
	"muster/internal/traffic/h1/upstream"
	"muster/internal/traffic/wire"
)

// maxLowerings bounds the refusals that one replica is asked to make.
const maxLowerings = 10

// A fitting is how an attempt makes its request fit the replica.
type fitting struct {
	amendment wire.Amendment
	// sent is the latest request for an answer.
	sent upstream.Request
	// context is the engine's, and asked the client's token limit, once that has been lowered.
	context, asked int
}

// askToFit asks for the answer, and again with less of the conversation if it is
// too long and the client allows that.
func (a *attempt) askToFit(ask func() outcome) outcome {
	for {
		o := a.askWithinContext(ask)
		if o.failure == nil || o.failure.Code != wire.OverflowCode || a.resumed || a.committed() {
			return o
		}
		if call, ok := a.call.(wire.Shortener); !ok || !call.Shorten() {
			return o
		}
		a.fitting, a.out = fitting{}, a.out[:0]
	}
}

// askWithinContext asks for the answer, and again with a lower token limit for as long
// as the engine finds that the context does not leave that much. A refusal
// costs the engine no more than reading the prompt.
func (a *attempt) askWithinContext(ask func() outcome) outcome {
	if refusal := a.fit(); refusal != nil {
		return outcome{ending: pool.Rejected, failure: refusal}
	}
	for tries := 0; ; tries++ {
		a.head, a.sent = head{}, upstream.Request{}
		o := a.explain(ask())
		if o.held && o.ending == pool.Whole && a.cramped(o.usage) {
			return a.tooCramped(o.usage)
		}
		if o.ending != pool.Rejected || o.final {
			return o
		}
		overflow, is := o.failure.Overflow()
		if !is {
			return o
		}
		refused := wire.Body(a.sent.Body).TokenLimit()
		a.context, a.asked = overflow.Context, max(a.asked, refused)
		useful := overflow.Useful(a.asked)
		if a.resumed {
			useful = 1
		}
		if a.amendment.MaxTokens = overflow.Lower(refused, useful); a.amendment.MaxTokens > 0 && tries < maxLowerings {
			continue
		}
		if !a.resumed {
			words := strings.TrimPrefix(o.failure.Message, "replica "+a.lease.Name()+" failed: ")
			o.failure = overflow.Cue(a.route.Endpoint, words, useful)
			o.held = o.held && !a.route.NeedsCue
		}
		return o
	}
}

// fit amends what is known beforehand not to suit the replica.
func (a *attempt) fit() *wire.Error {
	a.amendment.Drop = a.dropped
	request := a.call.Request()
	if request.MaxTokens == 0 && request.NumCtx == 0 {
		return nil
	}
	id := a.lease.Identity()
	if id.ContextLength > 0 && request.MaxTokens > id.ContextLength && id.Kind.Traits().RefusesHighLimits {
		a.amendment.MaxTokens, a.context, a.asked = id.ContextLength, id.ContextLength, request.MaxTokens
	}
	if !a.outgrows(id) || a.record.PromptBytes <= id.ContextLength/2 { // a token is a byte at least
		return nil
	}
	if a.amendment.Uncut = true; id.ContextLength == 0 || !refusesToCut(id.Version) {
		e := wire.Errorf(http.StatusBadRequest, "context_too_small",
			"options.num_ctx asks for %d tokens, and this Ollama might cut the prompt to the context that pool %s has loaded; leave num_ctx out, or have the operator raise OLLAMA_CONTEXT_LENGTH or upgrade Ollama",
			request.NumCtx, a.record.Pool)
		e.Param = wire.NumCtx
		return e
	}
	return nil
}

// outgrows reports whether the client counts on more context than an Ollama has
// loaded. Its answer is then the same only if it fits the smaller one.
func (x *exchange) outgrows(id engine.Identity) bool {
	return id.Kind.Traits().OllamaAPI && x.call.Request().NumCtx > id.ContextLength && slices.Contains(x.dropped, wire.NumCtx)
}

// fence is the context that an answer must stay inside, because past it an
// Ollama would shift the context where the client asked it not to. It is zero otherwise.
func (x *exchange) fence(id engine.Identity) int {
	if x.outgrows(id) || id.Kind.Traits().OllamaAPI && x.call.Request().NoShift && slices.Contains(x.dropped, "shift") {
		return id.ContextLength
	}
	return 0
}

// refusesToCut reports whether a version of Ollama reads "truncate": false.
func refusesToCut(version string) bool {
	v := make([]int, 3)
	_, _ = fmt.Sscanf(version, "%d.%d.%d", &v[0], &v[1], &v[2]) // what is missing stays zero
	return slices.Compare(v, []int{0, 12, 6}) >= 0
}

// cramped reports whether an engine took a lowered limit although the prompt
// leaves no useful room, as vLLM does, while the client can still be told.
func (a *attempt) cramped(usage wire.Usage) bool {
	return a.amendment.MaxTokens > 0 && !a.resumed && !a.committed() && usage.InputTokens > 0 &&
		a.context-usage.InputTokens < wire.Overflow{Context: a.context}.Useful(a.asked)
}

func (a *attempt) tooCramped(usage wire.Usage) outcome {
	overflow := wire.Overflow{Context: a.context, Prompt: usage.InputTokens}
	words := fmt.Sprintf("This model's maximum context length is %d tokens, and the prompt's %d leave too few for an answer; shorten the conversation", a.context, usage.InputTokens)
	return outcome{ending: pool.Rejected, final: true, usage: usage, failure: overflow.Cue(a.route.Endpoint, words, overflow.Useful(a.asked))}
}

// explain finds out whether a stream that failed before any output was refused.
// On some routes, vLLM breaks the stream of a request that it finds
// bad late, as for its schema, and says why only to a call that does not stream.
func (a *attempt) explain(o outcome) outcome {
	if o.failure == nil || o.final || a.head.status != http.StatusOK || a.progressed || a.resumed || !a.record.Stream {
		return o
	}
	path, _, _ := strings.Cut(a.sent.Path, "?")
	if at := wire.Endpoints[path]; at == nil || !at.RefusedLate || !a.lease.Identity().Kind.Traits().RefusesInStream || a.lease.Interrupted() != nil {
		return o
	}
	trial := a.sent
	trial.Body = wire.Amendment{Trial: true}.Apply(trial.Body)
	_, err := a.router.fetch(&a.cord, &trial)
	if e, ok := errors.AsType[*wire.Error](err); ok && (e.Status == http.StatusBadRequest || e.Status == http.StatusUnprocessableEntity) {
		return a.engineFailed(e)
	}
	return o
}
