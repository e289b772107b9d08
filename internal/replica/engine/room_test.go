package engine

import (
	"net/http"
	"strings"
	"testing"

	"muster/internal/replica/sim"
)

func TestEachEngineSaysItsRoom(t *testing.T) {
	info := func(series ...string) routes {
		return vllmRoutes.with(routes{"GET /metrics": "# TYPE vllm:cache_config_info gauge\nvllm:cache_config_info{" + strings.Join(series, "} 1.0\nvllm:cache_config_info{") + "} 1.0\n"})
	}
	sglang := func(fields string) routes { return sglangRoutes.edited(`"port":30000`, fields) }
	// Llama 3 8B, which really keeps 65,536 tokens in 8 GiB.
	llama := routes{
		"GET /v1/models": `{"data":[{"id":"m","owned_by":"llamacpp","meta":{"n_embd":4096,"n_params":8030261248}}]}`,
		"GET /props":     `{"total_slots":4,"default_generation_settings":{"n_ctx":8192}}`,
	}
	ollama := routes{
		"GET /v1/models": `{"data":[{"id":"m"}]}`, "GET /api/version": `{"version":"0.24.0"}`, "GET /api/tags": `{}`, "POST /api/show": `{}`,
		"GET /api/ps": `{"models":[{"name":"m","context_length":4096}]}`,
	}
	for name, c := range map[string]struct {
		engine  routes
		command string
		want    int
	}{
		"vLLM in blocks":           {vllmRoutes, "", 4096 * 128},
		"vLLM's ranks, in blocks":  {info(`block_size="16",engine="0",num_gpu_blocks="200"`, `block_size="16",engine="1",num_gpu_blocks="200"`), "", 3200},
		"vLLM's ranks, in tokens":  {info(`block_size="16",engine="0",kv_cache_size_tokens="900",num_gpu_blocks="200"`, `engine="1",kv_cache_size_tokens="900"`), "", 1800},
		"vLLM before it has sized": {info(`block_size="16",kv_cache_size_tokens="None",num_gpu_blocks="None"`), "", 0},
		"vLLM with no metrics":     {vllmRoutes.with(routes{"GET /metrics": "404 "}), "", 0},
		"vLLM's metrics fail":      {vllmRoutes.with(routes{"GET /metrics": "500 "}), "", 0},
		"SGLang's ranks":           {sglang(`"max_total_num_tokens":1000,"dp_size":2,"hicache_ratio":2.0`), "", 2000},
		"SGLang with host memory":  {sglang(`"max_total_num_tokens":1000,"enable_hierarchical_cache":true,"hicache_ratio":3.0`), "", 3000},
		"llama.cpp's slots":        {llama, "llama-server -np 4 --cache-ram 0", 4 * 8192},
		"llama.cpp's one context":  {llama, "llama-server -cram 0", 8192},
		"llama.cpp, told to share": {llama, "llama-server -np 4 -kvu -cram 0", 8192},
		"llama.cpp's host memory":  {llama, "", 4*8192 + 53_773},
		"llama.cpp with no limit":  {llama, "llama-server --cache-ram -1", 0},
		"Ollama's slots":           {ollama, "env OLLAMA_NUM_PARALLEL=3 ollama serve", 3 * 4096},
		"Ollama elsewhere":         {ollama, "", 0},
		"TGI":                      {tgiRoutes, "", 0},
	} {
		id := mustIdentify(t, c.engine.client(t, Options{Command: func() []string { return strings.Fields(c.command) }}))
		if id.KVTokens != c.want {
			t.Errorf("%s: room for %d tokens, want %d", name, id.KVTokens, c.want)
		}
	}
}

func TestHitCountersAddUpOverRanksAndTiers(t *testing.T) {
	for _, text := range []string{`vllm:num_requests_running 0
vllm:prefix_cache_queries_total{engine="0"} 4e9
vllm:prefix_cache_queries_total{engine="1"} 1e9
vllm:prefix_cache_queries_created{engine="0"} 1.7e9
vllm:prefix_cache_hits_total{engine="0"} 2e9
vllm:external_prefix_cache_queries_total{engine="0"} 2e9
vllm:external_prefix_cache_hits_total{engine="0"} 1e9`, `sglang:num_running_reqs 0
sglang:prompt_tokens_total 5e9
sglang:cached_tokens_total{cache_source="device"} 2.5e9
sglang:cached_tokens_total{cache_source="host"} 0.5e9`} {
		if load, _, err := parseLoad([]byte(text)); err != nil || load != (Load{PromptTokens: 5e9, CachedTokens: 3e9}) {
			t.Errorf("read %+v, %v from\n%s", load, err, text)
		}
	}
}

func TestTheSimulatorShowsItsCacheAsVLLMDoes(t *testing.T) {
	for _, hidden := range []bool{false, true} {
		c := clientFor(t, sim.Start(t, sim.Options{Speed: 1000, KVTokens: 4096, NoCacheInfo: hidden}).URL, Options{})
		room := mustIdentify(t, c).KVTokens
		for range 2 {
			if _, err := c.fetch(t.Context(), http.MethodPost, "/v1/completions", []byte(`{"max_tokens":2,"prompt":"`+strings.Repeat(" river", 100)+`"}`)); err != nil {
				t.Fatal(err)
			}
		}
		load, err := c.Load(t.Context())
		if got, want := [3]int64{int64(room), load.PromptTokens, load.CachedTokens}, map[bool][3]int64{false: {4096, 200, 96}}[hidden]; err != nil || got != want {
			t.Errorf("hidden %t: room, prompt tokens and hits are %v (%v), want %v", hidden, got, err, want)
		}
	}
}
