package engine

import (
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

// routes is a fake engine: replies by method and path. A reply may open with a
// status ("503 ...") and then with the fields its request must hold
// ("needs model,prompt ..."). vLLM's has the shapes of a real one's replies; the
// others follow each engine's source.
type routes map[string]string

const chatReply = `needs model,messages,max_tokens {"choices":[{"index":0,"message":{"role":"assistant","content":"Hi"},"finish_reason":"length"}]}`

var vllmRoutes = routes{
	"GET /health":  "",
	"GET /version": `{"version":"0.18.0"}`,
	"GET /v1/models": `{"object":"list","data":[
		{"id":"chat","object":"model","created":1798177179,"owned_by":"vllm","root":"/mnt/a/Llama-3-8B","parent":null,"max_model_len":8192},
		{"id":"sql","object":"model","created":1798177179,"owned_by":"vllm","root":"/mnt/a/sql","parent":"chat","max_model_len":null}]}`,
	// A reasoning model's first token is its marker, which shows as neither text nor reasoning.
	"POST /v1/chat/completions": `needs model,messages,max_tokens {"choices":[{"index":0,"message":{"role":"assistant","content":null,"reasoning":null},
		"logprobs":null,"finish_reason":"length","stop_reason":null}],"usage":{"prompt_tokens":15,"completion_tokens":1,"prompt_tokens_details":null}}`,
	"POST /tokenize": `needs model,prompt,add_special_tokens {"count":2,"max_model_len":8192,"tokens":[9906,1917],"token_strs":null}`,
	"GET /metrics": `# HELP vllm:num_requests_running Number of requests in model execution batches.
# TYPE vllm:num_requests_running gauge
vllm:num_requests_running{engine="0",model_name="chat"} 3.0
vllm:num_requests_running{engine="1",model_name="chat"} 4.0
vllm:num_requests_waiting{engine="0",model_name="chat"} 2.0
vllm:num_requests_waiting{engine="1",model_name="chat"} 0.0
vllm:num_requests_waiting_by_reason{engine="0",model_name="chat",reason="capacity"} 2.0
vllm:kv_cache_usage_perc{engine="0",model_name="chat"} 0.25
vllm:kv_cache_usage_perc{engine="1",model_name="chat"} 0.5
vllm:cache_config_info{block_size="128",cache_dtype="auto",engine="0",mamba_ssm_cache_dtype="float32",num_cpu_blocks="None",num_gpu_blocks="4096"} 1.0
vllm:time_to_first_token_seconds_bucket{engine="0",le="+Inf",model_name="chat"} 140.0
`,
}

var sglangRoutes = routes{
	"GET /health":               "",
	"GET /v1/models":            `{"object":"list","data":[{"id":"Qwen/Qwen3-8B","object":"model","owned_by":"sglang","root":"Qwen/Qwen3-8B","parent":null,"max_model_len":40960}]}`,
	"GET /get_model_info":       `{"model_path":"Qwen/Qwen3-8B","tokenizer_path":"Qwen/Qwen3-8B","is_generation":true,"weight_version":"default"}`,
	"GET /get_server_info":      `{"version":"0.5.5","max_running_requests":48,"revision":null,"quantization":"fp8","random_seed":811,"port":30000}`,
	"GET /api/tags":             `{"models":[{"name":"Qwen/Qwen3-8B"}]}`,
	"POST /v1/chat/completions": chatReply,
	"POST /tokenize":            `needs model,prompt,add_special_tokens {"tokens":[9707,1879],"count":2,"max_model_len":40960}`,
	"GET /metrics": `sglang:num_running_reqs{dp_rank="0",tp_rank="0"} 3.0
sglang:num_running_reqs{dp_rank="0",tp_rank="1"} 3.0
sglang:num_running_reqs{dp_rank="1",tp_rank="0"} 4.0
sglang_num_queue_reqs{dp_rank="1",tp_rank="0"} 2.0
sglang:token_usage{dp_rank="0",tp_rank="0"} 0.5
sglang:token_usage{dp_rank="1",tp_rank="0"} NaN`,
}

var tgiRoutes = routes{
	"GET /health":    "",
	"GET /v1/models": `{"object":"list","data":[{"id":"org/model","object":"model","created":0,"owned_by":"org/model"}]}`,
	"GET /info": `{"model_id":"org/model","model_sha":"e985a63cdc139290c5f700ff1929f0b5942cced2","max_concurrent_requests":128,
		"max_input_tokens":4095,"max_total_tokens":4096,"router":"text-generation-router","version":"3.3.6","sha":null}`,
	"POST /v1/chat/completions": chatReply,
	"POST /tokenize": `needs inputs [{"id":1,"text":"","start":0,"stop":0},
		{"id":15043,"text":"Hello","start":0,"stop":5},{"id":3186,"text":" world","start":5,"stop":11}]`,
	"GET /metrics": "# TYPE tgi_queue_size gauge\ntgi_queue_size 2\n\ntgi_batch_current_size 7\n\ntgi_batch_current_max_tokens 9000\n",
}

var plainRoutes = routes{
	"GET /v1/models":            `{"object":"list","data":[{"id":"m","object":"model","owned_by":"somebody"}]}`,
	"GET /info":                 "<html>Welcome</html>",
	"GET /api/version":          "401 ",
	"POST /v1/chat/completions": chatReply,
}

// with returns the routes with some replies replaced.
func (r routes) with(changes routes) routes {
	changed := maps.Clone(r)
	maps.Copy(changed, changes)
	return changed
}

// edited returns the routes with text replaced in every reply.
func (r routes) edited(oldNew ...string) routes {
	changed := routes{}
	for call, reply := range r {
		changed[call] = strings.NewReplacer(oldNew...).Replace(reply)
	}
	return changed
}

func (r routes) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	reply, ok := r[request.Method+" "+request.URL.Path]
	if !ok {
		reply = `404 {"detail":"Not Found"}`
	}
	first, rest, _ := strings.Cut(reply, " ")
	if status, err := strconv.Atoi(first); err == nil {
		w.WriteHeader(status)
		reply = rest
	} else if first == "needs" {
		var fields string
		fields, reply, _ = strings.Cut(rest, " ")
		body, _ := io.ReadAll(request.Body)
		for field := range strings.SplitSeq(fields, ",") {
			if !json.Valid(body) || !gjson.GetBytes(body, field).Exists() || request.Header.Get("Content-Type") != "application/json" {
				http.Error(w, field+" is required", http.StatusBadRequest)
				return
			}
		}
	}
	_, _ = io.WriteString(w, reply)
}

func (r routes) client(t *testing.T, options Options) *Client {
	server := httptest.NewServer(r)
	t.Cleanup(server.Close)
	return clientFor(t, server.URL, options)
}

func clientFor(t *testing.T, url string, options Options) *Client {
	c := NewClient(url, options)
	t.Cleanup(c.Close)
	return c
}

func mustIdentify(t *testing.T, c *Client) Identity {
	t.Helper()
	id, err := c.Identify(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return id
}
