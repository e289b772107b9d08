package engine

import (
	"context"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"muster/internal/traffic/wire"
)

// LlamaCpp is llama.cpp's llama-server.
const LlamaCpp Kind = "llama.cpp"

func init() {
	register(driver{
		kind:   LlamaCpp,
		Traits: Traits{BareRoutes: true, State: "slots that a client can name (id_slot, X-Conversation-Id)", Precompiled: true},
		owner:  "llamacpp", describe: describeLlamaCpp, observe: observeOdds,
		render: func(ctx context.Context, c *Client, _ Identity, chat conversation) (string, error) {
			reply, err := c.post(ctx, "/apply-template", chat)
			return reply.Get("prompt").Str, err
		},
		// Older builds list the file's whole path, and any name is served.
		plainName: func(model string) string {
			if strings.HasSuffix(model, ".gguf") {
				return baseName(model)
			}
			return model
		},
		answersTo: func(listed, name string) bool { return ggufName(listed) == ggufName(name) },
		query: func(id Identity) string {
			if len(id.Models) < 2 {
				return ""
			}
			return "?model=" + url.QueryEscape(id.Model)
		},
		// A scrape waits for the inference loop, and several a second keep it
		// from noticing that a client has left.
		scrapeEvery: 2 * time.Second, metricsFlag: "--metrics",
		gauges:   map[string]figure{"llamacpp_requests_processing": running, "llamacpp_requests_deferred": waiting},
		tokenize: func(model, text string) tokenRequest { return tokenRequest{Model: model, Content: text} },
		continuation: continuationQuirks{
			usage: wire.TimingsUsage, completionsLimit: new(0), ways: []wire.Way{wire.ByFields},
			reasoningFix: "use llama.cpp b9222 or later, with the model's own template and without --no-prefill-assistant; or start it with --reasoning off",
		},
		routes: wire.Routes{Responses: true, Messages: true, NeverIncomplete: true, ChatFormat: true, BudgetField: "thinking_budget_tokens"},
	})
}

func describeLlamaCpp(ctx context.Context, c *Client, id *Identity, entry gjson.Result) error {
	props, err := c.getFirst(ctx, "/props"+id.query())
	if err != nil {
		return err
	}
	id.Version = props.Get("build_info").Str
	id.Slots = int(props.Get("total_slots").Int())
	id.ContextLength = int(props.Get("default_generation_settings.n_ctx").Int())
	id.KVTokens = llamaRoom(*id, entry.Get("meta"), c.options.Command)
	id.Template = digest(props.Get("chat_template").Str)
	id.Settings = settingsOf(props.Get("default_generation_settings.params"),
		"temperature", "top_k", "top_p", "min_p", "repeat_penalty", "presence_penalty", "frequency_penalty")
	if meta := entry.Get("meta"); meta.IsObject() {
		id.Weights = fmt.Sprintf("%d parameters in %d bytes", meta.Get("n_params").Int(), meta.Get("size").Int())
	}

	adapters, err := c.getFirst(ctx, "/lora-adapters"+id.query())
	for _, adapter := range adapters.Array() {
		if file := adapter.Get("path").Str; file != "" {
			id.Adapters = append(id.Adapters, fmt.Sprintf("%s at scale %g", baseName(file), adapter.Get("scale").Float()))
		}
	}
	slices.Sort(id.Adapters)
	return err
}

var (
	llamaCacheMiB = regexp.MustCompile(`(?:--cache-ram| -cram|LLAMA_ARG_CACHE_RAM)[= ]+(-?\d{1,9})\b`)
	llamaSlots    = regexp.MustCompile(`(?:--parallel| -np|LLAMA_ARG_N_PARALLEL)[= ]+(-?\d+)\b`)
	llamaUnified  = regexp.MustCompile(` (?:--kv-unified|-kvu)\b`)
)

// llamaRoom estimates what the slots hold, with the prompts that leave a slot for
// host memory. It is zero if --cache-ram sets no limit.
func llamaRoom(id Identity, meta gjson.Result, command func() []string) int {
	const defaultCacheMiB = 8192
	cacheMiB := numberIn(command, llamaCacheMiB, defaultCacheMiB)
	if cacheMiB < 0 {
		return 0
	}
	// Without --parallel, its slots share one context and each reports all of it.
	room := id.Slots * id.ContextLength
	if text := commandText(command); text != "" && numberIn(command, llamaSlots, -1) < 0 || llamaUnified.MatchString(text) {
		room = id.ContextLength
	}
	// It shows neither its layers nor its heads. A dense layer has about 12 × width²
	// parameters, and grouped attention seldom keeps over 1,024 keys and values of 2 bytes.
	if width := meta.Get("n_embd").Int(); width > 0 && width < 1<<20 {
		layers := min(max(meta.Get("n_params").Int()/(12*width*width), 1), 64)
		room += int(int64(cacheMiB) << 20 / (layers * min(width, 1024) * 4))
	}
	return room
}

func ggufName(name string) string { return strings.TrimSuffix(baseName(name), ".gguf") }
