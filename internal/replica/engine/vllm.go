package engine

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"regexp"
	"strconv"

	"github.com/tidwall/gjson"

	"muster/internal/traffic/wire"
)

// VLLM is vLLM's OpenAI-compatible server.
const VLLM Kind = "vllm"

func init() {
	register(driver{
		kind: VLLM, Traits: Traits{RefusesHighLimits: true, RefusesInStream: true, ChecksModel: true, LoadsAdapters: true}, owner: "vllm",
		describe: describeVLLM, render: renderByTokenizing, observe: observeVLLM,
		scrapeEvery: usualScrape,
		gauges: map[string]figure{
			"vllm_num_requests_running": running, "vllm_num_requests_waiting": waiting,
			"vllm_kv_cache_usage_perc": kvShare, "vllm_gpu_cache_usage_perc": kvShare,
			"vllm_e2e_request_latency_seconds_count": finished,
			"vllm_prefix_cache_queries_total":        promptTokens,
			"vllm_prefix_cache_hits_total":           cachedTokens, "vllm_external_prefix_cache_hits_total": cachedTokens,
		},
		tokenize: tokenizePrompt,
		continuation: continuationQuirks{
			needsFlags: true, completionsLimit: new(openAIDefaultLimit), ways: []wire.Way{wire.ByIDs}, hidesReasoning: true, restartsGrammar: true,
			reasoningFix: "use a vLLM that takes kv_transfer_params.prompt_token_ids on its chat route, as 0.32.0 does for every model but gpt-oss",
		},
		routes: wire.Routes{Responses: true, Messages: true, AlwaysCompletes: true, NamesStop: true, AnyEffort: true, BudgetField: "thinking_token_budget"},
	})
}

// describeVLLM also reads the slots and weights that the simulator adds to the listing.
func describeVLLM(ctx context.Context, c *Client, id *Identity, entry gjson.Result) error {
	version, err := c.getFirst(ctx, "/version")
	id.Version = version.Get("version").Str
	id.Weights = cmp.Or(entry.Get("weights").Str, baseName(entry.Get("root").Str))
	id.Slots = cmp.Or(int(entry.Get("slots").Int()), vllmSlots(c.options.Command), c.shownSlots())
	switch metrics, err := c.fetch(ctx, http.MethodGet, "/metrics", nil); {
	case err == nil:
		id.KVTokens = vllmRoom(metrics)
	case !absent(err): // A page that is slow under load is no reason to doubt the replica.
		id.KVTokens = c.Identity().KVTokens
	}
	return err
}

// vllmRoom reads the labels of cache_config_info, which has one series for each
// data-parallel rank. kv_cache_size_tokens is the rank's own, and allows for layers
// that keep less than the whole context. Older builds have only num_gpu_blocks,
// which is the sum over the ranks.
func vllmRoom(metrics []byte) (tokens int) {
	inBlocks := 0
	for _, series := range vllmCacheInfo.FindAll(metrics, -1) {
		label := map[string]int{}
		for _, match := range vllmCount.FindAllSubmatch(series, -1) {
			label[string(match[1])], _ = strconv.Atoi(string(match[2])) // It is all digits.
		}
		tokens, inBlocks = tokens+label["kv_cache_size_tokens"], label["num_gpu_blocks"]*label["block_size"]
	}
	return cmp.Or(tokens, inBlocks)
}

var (
	vllmSeqs      = regexp.MustCompile(`--max[-_]num[-_]seqs[= ]+(\d+)\b`)
	vllmRanks     = regexp.MustCompile(`(?:--data[-_]parallel[-_]size| -dp)[= ]+(\d+)\b`)
	vllmCacheInfo = regexp.MustCompile(`\nvllm:cache_config_info\{.*`)
	vllmCount     = regexp.MustCompile(`[{,](\w+)="(\d{1,9})"`)
	// vllmCacheType is a label of its cache_config_info metric.
	vllmCacheType = regexp.MustCompile(`[{,]cache_dtype="(\w+)"`)
)

// vllmSlots reads the command, since no route shows --max-num-seqs.
func vllmSlots(command func() []string) int {
	return numberIn(command, vllmSeqs, 0) * max(numberIn(command, vllmRanks, 1), 1)
}

// observeVLLM cannot learn the names of the parsers, only that there are some:
// a request that needs one is refused without it.
func observeVLLM(ctx context.Context, c *Client, id Identity) (Behaviour, error) {
	b, err := observeOdds(ctx, c, id)
	if err != nil {
		return b, err
	}
	var setup []string
	for _, parser := range []struct{ flag, fields string }{
		{"tool-call-parser", `"tool_choice":"auto","tools":` + probeTools},
		{"reasoning-parser", `"thinking_token_budget":64`},
	} {
		body := fmt.Appendf(nil, `{"model":%s,%s,"max_tokens":1,%s}`, quoted(id.Model), probeMessages, parser.fields)
		state := "on"
		if _, err := c.fetch(ctx, http.MethodPost, "/v1/chat/completions", body); refused(err) {
			state = "off"
		} else if err != nil {
			return b, err
		}
		setup = append(setup, parser.flag+"="+state)
	}
	metrics, err := c.fetch(ctx, http.MethodGet, "/metrics", nil)
	if match := vllmCacheType.FindSubmatch(metrics); match != nil && string(match[1]) != "auto" {
		setup = append(setup, "kv-cache-dtype="+string(match[1]))
	} else if err != nil && !refused(err) {
		return b, err
	}
	b.Setup = words(setup...)
	return b, nil
}
