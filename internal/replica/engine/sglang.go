package engine

import (
	"cmp"
	"context"
	"time"

	"github.com/tidwall/gjson"

	"muster/internal/traffic/wire"
)

// SGLang is the SGLang runtime's server.
const SGLang Kind = "sglang"

func init() {
	register(driver{
		kind: SGLang,
		// It looks for SIGTERM every 5 s, and then gives its schedulers 15 s.
		Traits: Traits{
			RefusesHighLimits: true, ImitatesOllama: true, AdapterAfterColon: true,
			State: "sessions (session_params)", StopTime: 20 * time.Second, LoadsAdapters: true, ProbeGenerates: true,
		},
		owner: "sglang", program: "sglang",
		marks:    []mark{{"/model_info", "model_path"}, {"/get_model_info", "model_path"}},
		describe: describeSGLang, render: renderByTokenizing, observe: observeOdds,
		scrapeEvery: usualScrape, metricsFlag: "--enable-metrics",
		gauges: map[string]figure{
			"sglang_num_running_reqs": running, "sglang_num_queue_reqs": waiting, "sglang_token_usage": kvShare,
			"sglang_prompt_tokens_total": promptTokens, "sglang_cached_tokens_total": cachedTokens,
		},
		tokenize: tokenizePrompt,
		continuation: continuationQuirks{
			needsFlags: true, completionsLimit: new(openAIDefaultLimit), ways: []wire.Way{wire.ByMarkers, wire.ByFields}, restartsGrammar: true,
			reasoningFix: "use a newer SGLang with the model's own --reasoning-parser, or turn reasoning off",
		},
		routes: wire.Routes{Responses: true}, // Its own Messages route ends an aborted answer as if it were whole.
	})
}

func describeSGLang(ctx context.Context, c *Client, id *Identity, _ gjson.Result) error {
	model, err := c.getFirst(ctx, "/model_info", "/get_model_info")
	if err != nil {
		return err
	}
	server, err := c.getFirst(ctx, "/server_info", "/get_server_info")
	id.Version = server.Get("version").Str
	id.Weights = words(baseName(model.Get("model_path").Str), model.Get("weight_version").Str,
		server.Get("revision").Str, server.Get("quantization").Str)
	id.Settings = settingsOf(server, "reasoning_parser", "tool_call_parser", "dtype", "kv_cache_dtype", "torchao_config",
		"sampling_defaults", "preferred_sampling_params")
	// The flag is null unless it was given, and each data-parallel rank may have lowered its share.
	for _, rank := range server.Get("internal_states").Array() {
		id.Slots += int(rank.Get("effective_max_running_requests_per_dp").Int())
	}
	id.Slots = cmp.Or(id.Slots, int(server.Get("max_running_requests").Int()))
	id.KVTokens = int(server.Get("max_total_num_tokens").Int() * max(server.Get("dp_size").Int(), 1))
	if server.Get("enable_hierarchical_cache").Bool() { // Host memory holds a copy of the device's, and more.
		id.KVTokens = int(float64(id.KVTokens) * max(server.Get("hicache_ratio").Num, 1))
	}
	return err
}
