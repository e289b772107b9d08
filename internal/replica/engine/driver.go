// Package engine knows what differs among inference engines: how to recognise
// one, probe it, read its load, count its tokens and continue its answers.
// Each engine has one file, which registers its driver.
package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"muster/internal/traffic/wire"
)

// Kind names an engine. The values are stored, so they do not change.
type Kind string

// A driver is one engine's quirks. The zero value of a field is what a plain
// OpenAI server does.
type driver struct {
	kind Kind
	Traits

	// owner is the listing's owned_by, and marks are routes that only this engine has.
	owner string
	marks []mark
	// imitated is set if other engines serve its marks too, so that it is tried last.
	imitated bool
	// program is a word by which a command shows that it starts this engine.
	program string

	// describe fills in what it shows beyond entry, the listing's entry for the model.
	describe func(ctx context.Context, c *Client, id *Identity, entry gjson.Result) error
	// render returns the prompt that the model would be given for a conversation.
	render func(ctx context.Context, c *Client, id Identity, chat conversation) (string, error)
	// observe finds what it shows only by running requests.
	observe func(ctx context.Context, c *Client, id Identity) (Behaviour, error)
	// plainName strips from a model's name what does not tell it from others.
	plainName func(model string) string
	// answersTo reports whether name is another spelling of one that it lists.
	answersTo func(listed, name string) bool
	// install formats the advice for an empty listing that waiting will not fill.
	install string
	// query names the model on the routes that have no body.
	query func(Identity) string

	// health lists its readiness routes in the order to try; nil means /health.
	health []string
	// gauges spells the name of each load metric with "_" where it may use ":".
	gauges map[string]figure
	// scrapeEvery is zero for an engine that has no load metrics.
	scrapeEvery time.Duration
	// metricsFlag turns them on.
	metricsFlag string

	// tokenize is nil for an engine that has no tokenizer route.
	tokenize func(model, text string) tokenRequest
	// tokenList is where the reply holds the tokens; empty means "tokens".
	tokenList string
	// guessed is set where muster can only try what other engines have, so that
	// any refusal means that it is not there.
	guessed bool

	// steer is what a prompt must say for a call or an object of so many words.
	steer func(words int) string

	routes       wire.Routes
	continuation continuationQuirks
}

// A mark is a field in the reply of a route.
type mark struct{ path, field string }

// continuationQuirks is what the continuation probe need not, or cannot, find out.
type continuationQuirks struct {
	// needsFlags is set if it continues only under continue_final_message.
	needsFlags bool
	// onlyMaxTokens is set if it ignores max_completion_tokens.
	onlyMaxTokens bool
	// ownTemplates reports whether each model that it lists may have its own template.
	ownTemplates func(Identity) bool
	// noCompletions says why a completion can never be continued.
	noCompletions unproved
	// usage is how it gives a running count of tokens, if that is known.
	usage wire.UsageStyle
	// completionsLimit is a completion's default length, if that is known; zero is none.
	completionsLimit *int

	// ways lists how it may take back reasoning, in the order to try; nil means all.
	ways []wire.Way
	// thinkingOff is how a request turns reasoning off, if not by the template's switch.
	thinkingOff string
	// hidesReasoning is set if it obeys "include_reasoning": false.
	hidesReasoning bool
	// restartsGrammar is set if a grammar is known to ignore what the answer has begun with.
	restartsGrammar bool
	// hangsIfLeft is set if closing a stream early can stop the engine for good.
	hangsIfLeft bool
	// textFix and reasoningFix say what an operator can change where that probe fails.
	textFix, reasoningFix string
}

// Traits is what other packages need to know of an engine.
type Traits struct {
	// ChecksModel is set if it refuses a model that it does not list.
	ChecksModel bool
	// AdapterAfterColon is set if a request names an adapter as MODEL:ADAPTER.
	AdapterAfterColon bool
	// RefusesHighLimits is set if it refuses a token limit above its context,
	// where others stop when that is full.
	RefusesHighLimits bool
	// RefusesInStream is set if it answers a bad Messages or Responses request
	// with a broken stream.
	RefusesInStream bool
	// BareRoutes is set if some paths without /v1 are routes of its own.
	BareRoutes bool
	// ImitatesOllama is set if it has Ollama's routes, but answers better on OpenAI's.
	ImitatesOllama bool
	// OllamaAPI is set if Ollama's own routes may be passed to it.
	OllamaAPI bool
	// Slots is how many requests it runs at once by default, where it never says.
	Slots int
	// State is what a client could make it keep on one replica.
	State string
	// StopTime is how long it may need to end after SIGTERM although it is
	// idle; zero if it ends at once.
	StopTime time.Duration
	// LoadsAdapters is set if it can gain and lose models while it serves.
	LoadsAdapters bool
	// ProbeGenerates is set if its health route waits for a token.
	ProbeGenerates bool
	// Precompiled is set if it builds no kernel on first use.
	Precompiled bool
}

// drivers is in the order in which their marks are tried.
var drivers []*driver

func register(d driver) {
	if d.imitated {
		drivers = append(drivers, &d)
	} else {
		drivers = slices.Insert(drivers, 0, &d)
	}
	for name, f := range d.gauges {
		loadMetrics[name] = f
	}
}

// driver gives the generic one for a kind that is unknown, or not known yet.
func (k Kind) driver() *driver {
	for _, d := range drivers {
		if d.kind == k {
			return d
		}
	}
	return Generic.driver()
}

// Traits are the engine's, or a plain OpenAI server's if the kind is empty.
func (k Kind) Traits() Traits { return k.driver().Traits }

// Routes says what the engine offers beside chat completions. A route that it may
// have is tried, since builds differ.
func (k Kind) Routes() wire.Routes { return k.driver().routes }

// ScrapeInterval is the shortest safe time between two calls of Client.Load,
// or 0 for an engine that has no load metrics.
func (k Kind) ScrapeInterval() time.Duration { return k.driver().scrapeEvery }

// StartedBy is the engine that a command names, or Generic.
func StartedBy(command []string) Kind {
	text := strings.Join(command, " ")
	for _, d := range drivers {
		if d.program != "" && strings.Contains(text, d.program) {
			return d.kind
		}
	}
	return Generic
}

// usualScrape suits an engine whose metrics cost it nothing.
const usualScrape = 500 * time.Millisecond

// query is empty unless the engine needs the model named.
func (a Identity) query() string {
	if query := a.Kind.driver().query; query != nil {
		return query(a)
	}
	return ""
}

// getFirst fetches the first of paths that the engine has. With none of them,
// the result has no fields.
func (c *Client) getFirst(ctx context.Context, paths ...string) (gjson.Result, error) {
	for _, path := range paths {
		if reply, err := c.get(ctx, path); !absent(err) {
			return reply, err
		}
	}
	return gjson.Result{}, nil
}

func shortened(hexDigest string) string { return hexDigest[:min(len(hexDigest), 12)] }

// words joins the parts that are not empty.
func words(parts ...string) string {
	return strings.Join(strings.Fields(strings.Join(parts, " ")), " ")
}

// settingsOf lists those of a document's keys that are set, like "top_k=40 top_p=0.95".
func settingsOf(document gjson.Result, keys ...string) string {
	var set []string
	for _, key := range keys {
		switch value := document.Get(key); {
		case value.Type == gjson.Number:
			set = append(set, fmt.Sprintf("%s=%.6g", key, value.Num))
		case value.String() != "":
			set = append(set, key+"="+value.String())
		}
	}
	return cmp.Or(words(set...), unset)
}
