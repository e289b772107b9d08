package sim

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
)

func (s *Server) newRoutes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/chat/completions", s.inference(s.chat))
	mux.HandleFunc("POST /v1/completions", s.inference(s.completions))
	mux.HandleFunc("POST /v1/embeddings", s.inference(s.embeddings))
	mux.HandleFunc("GET /v1/models", s.models)
	mux.HandleFunc("GET /health", s.health)
	mux.HandleFunc("GET /version", func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, http.StatusOK, map[string]string{"version": s.options.Version})
	})
	if !s.options.NoMessages {
		mux.HandleFunc("POST "+messagesPath, s.inference(s.messages))
		mux.HandleFunc("POST "+messagesPath+"/count_tokens", s.countTokens)
	}
	if !s.options.NoTokenizer {
		mux.HandleFunc("POST /tokenize", s.tokenize)
		mux.HandleFunc("POST /detokenize", detokenize)
	}
	if !s.options.NoMetrics {
		mux.HandleFunc("GET /metrics", s.metrics)
	}
	mux.HandleFunc("GET /sim/stats", func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, http.StatusOK, s.Stats())
	})
	mux.HandleFunc("POST /sim/faults", s.changeFaults)
	// Two of vLLM's admin routes, one of them under /v1/. They are only counted.
	mux.HandleFunc("/reset_prefix_cache", s.admin)
	mux.HandleFunc("/v1/load_lora_adapter", s.admin)
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		writeError(w, r, http.StatusNotFound, fmt.Sprintf("no route %s %s", r.Method, r.URL.Path))
	})
	return mux
}

func (s *Server) health(w http.ResponseWriter, r *http.Request) {
	if faults, _ := s.currentFaults(); faults.Unhealthy {
		writeError(w, r, http.StatusServiceUnavailable, "simulated ill health")
		return
	}
	writeJSON(w, http.StatusOK, map[string]string{"status": "ok"})
}

func (s *Server) models(w http.ResponseWriter, _ *http.Request) {
	type model struct {
		ID            string `json:"id"`
		Object        string `json:"object"`
		Created       int64  `json:"created"`
		OwnedBy       string `json:"owned_by"`
		ContextLength int    `json:"max_model_len"`
		Slots         int    `json:"slots"`
		Weights       string `json:"weights"`
	}
	o := s.options
	weights := fmt.Sprintf("%016x", emptyDigest.add(o.Weights).mixed())
	writeJSON(w, http.StatusOK, struct {
		Object string  `json:"object"`
		Data   []model `json:"data"`
	}{"list", []model{{o.Model, "model", s.readyAt.Unix(), Owner, o.ContextLength, o.Slots, weights}}})
}

// tokenize takes vLLM's "prompt" or "messages", or llama.cpp's "content".
func (s *Server) tokenize(w http.ResponseWriter, r *http.Request) {
	var body struct {
		Prompt   string    `json:"prompt"`
		Content  string    `json:"content"`
		Messages []message `json:"messages"`
	}
	if !readBody(w, r, &body) {
		return
	}
	if len(body.Messages) > 0 {
		body.Prompt = s.prompted(&request{chat: true, Messages: body.Messages})
	}
	ids := tokenIDs(body.Prompt + body.Content)
	writeJSON(w, http.StatusOK, struct {
		Count         int      `json:"count"`
		ContextLength int      `json:"max_model_len"`
		Tokens        []uint32 `json:"tokens"`
	}{len(ids), s.options.ContextLength, ids})
}

// detokenize knows only the model's own vocabulary, since any other word's id is a hash.
func detokenize(w http.ResponseWriter, r *http.Request) {
	var body struct {
		Tokens []uint32 `json:"tokens"`
	}
	if !readBody(w, r, &body) {
		return
	}
	var text strings.Builder
	for _, id := range body.Tokens {
		text.WriteString(cmp.Or(spelled[id], "\uFFFD"))
	}
	writeJSON(w, http.StatusOK, map[string]string{"prompt": text.String()})
}

// metrics uses vLLM's names, so that any router can read the load.
func (s *Server) metrics(w http.ResponseWriter, _ *http.Request) {
	running, waiting, kv := s.pacer.load()
	w.Header().Set("Content-Type", "text/plain; version=0.0.4")
	gauge := func(name string, value float64) {
		fmt.Fprintf(w, "# TYPE %s gauge\n%[1]s{engine=\"0\",model_name=%q} %g\n", name, s.options.Model, value)
	}
	gauge("vllm:num_requests_running", float64(running))
	gauge("vllm:num_requests_waiting", float64(waiting))
	gauge("vllm:kv_cache_usage_perc", kv)
	if s.options.NoCacheInfo {
		return
	}
	for name, total := range map[string]int64{"vllm:prefix_cache_hits_total": s.cachedTokens.Load(), "vllm:prefix_cache_queries_total": s.promptTokens.Load()} {
		fmt.Fprintf(w, "# TYPE %s counter\n%[1]s{engine=\"0\",model_name=%q} %d\n", name, s.options.Model, total)
	}
	block := max(s.options.Costs.BlockTokens, 1)
	fmt.Fprintf(w, "# TYPE vllm:cache_config_info gauge\nvllm:cache_config_info{block_size=\"%d\",engine=\"0\",num_gpu_blocks=\"%d\"} 1\n",
		block, s.options.Costs.KVTokens/block)
}

func (s *Server) changeFaults(w http.ResponseWriter, r *http.Request) {
	var faults Faults
	if readBody(w, r, &faults) {
		s.SetFaults(faults)
		s.admin(w, r)
	}
}

func (s *Server) admin(w http.ResponseWriter, _ *http.Request) {
	s.mu.Lock()
	s.stats.Admin++
	s.mu.Unlock()
	writeJSON(w, http.StatusOK, map[string]string{"status": "ok"})
}
