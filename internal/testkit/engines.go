package testkit

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"testing"
)

// LlamaCommand starts llama-server on TinyModel, with {port} left to fill in.
// It lists the model "tiny", and has 4 slots of 2,048 tokens. An argument
// appended to it overrides an earlier one.
func LlamaCommand(t testing.TB) []string {
	t.Helper()
	return []string{
		Need(t, "llama-server"), "-m", TinyModel(t), "--alias", "tiny",
		"--host", "127.0.0.1", "--port", "{port}", "--metrics",
		"-c", "8192", "-np", "4", "-t", "1", "--threads-http", "32", "--cache-ram", "0",
		// Full precision keeps greedy text the same however requests are batched.
		"-ctk", "f32", "-ctv", "f32", "-fa", "off",
	}
}

// StartLlama runs LlamaCommand with more arguments, and returns once the model
// has loaded.
func StartLlama(t testing.TB, extraArgs ...string) *Process {
	t.Helper()
	return StartServer(t, append(LlamaCommand(t), extraArgs...), "/health")
}

// LlamaThinkerCommand is LlamaCommand for Thinker, which it lists as "thinker",
// with 4 slots of ThinkerContext tokens. `--reasoning off` turns thinking off.
func LlamaThinkerCommand(t testing.TB) []string {
	t.Helper()
	return []string{
		Need(t, "llama-server"), "-m", filepath.Join(Thinker(t), "thinker.gguf"), "--alias", "thinker",
		"--host", "127.0.0.1", "--port", "{port}", "--metrics",
		"-c", strconv.Itoa(4 * ThinkerContext), "-np", "4", "-t", "1", "--threads-http", "32", "--cache-ram", "0",
	}
}

// StartLlamaThinker runs LlamaThinkerCommand with more arguments, and returns
// once the model has loaded.
func StartLlamaThinker(t testing.TB, extraArgs ...string) *Process {
	t.Helper()
	return StartServer(t, append(LlamaThinkerCommand(t), extraArgs...), "/health")
}

// VLLMCommand starts vLLM on the CPU with Thinker, which it lists as "thinker",
// with {port} left to fill in. It needs VLLMEnv, and takes most of a minute.
func VLLMCommand(t testing.TB) []string {
	t.Helper()
	return []string{
		Need(t, "vllm"), "serve", Thinker(t), "--served-model-name", "thinker", "--host", "127.0.0.1", "--port", "{port}",
		"--dtype", "float32", "--enforce-eager", "--max-num-seqs", "8", "--kv-cache-memory-bytes", "128M",
		"--reasoning-parser", "qwen3", "--enable-auto-tool-choice", "--tool-call-parser", "hermes",
	}
}

// VLLMEnv keeps vLLM to one thread and to loopback, and gives it empty caches
// of compiled kernels.
func VLLMEnv(t testing.TB) []string {
	t.Helper()
	cache := t.TempDir()
	return []string{
		"VLLM_NO_USAGE_STATS=1", "HF_HUB_OFFLINE=1", "VLLM_HOST_IP=127.0.0.1", "GLOO_SOCKET_IFNAME=lo",
		"VLLM_CPU_OMP_THREADS_BIND=nobind", "OMP_NUM_THREADS=1", "VLLM_ENABLE_V1_MULTIPROCESSING=0",
		"VLLM_CACHE_ROOT=" + cache, "TORCHINDUCTOR_CACHE_DIR=" + filepath.Join(cache, "inductor"),
	}
}

// openTemplate is ChatML that leaves a last assistant message open.
const openTemplate = `{{- range $i, $m := .Messages }}{{- $last := eq (len (slice $.Messages $i)) 1 }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if not (and $last (eq .Role "assistant")) }}<|im_end|>
{{ if $last }}<|im_start|>assistant
{{ end }}{{ end }}{{- end }}`

// StartOllama runs an Ollama of its own with TinyModel under two names. The
// template of "open" can continue an answer. "tiny" has the one that Ollama
// picks on import, which starts a new turn instead.
func StartOllama(t testing.TB, env ...string) *Process {
	t.Helper()
	program, home := Need(t, "ollama"), t.TempDir()
	p := StartServer(t, []string{program, "serve"}, "/api/version", append([]string{
		"HOME=" + home, "OLLAMA_MODELS=" + home + "/models", "OLLAMA_HOST=127.0.0.1:{port}", "OLLAMA_NO_CLOUD=1",
	}, env...)...)

	AddOllamaModel(t, p, "open", TinyModel(t), openTemplate)
	AddOllamaModel(t, p, "tiny", TinyModel(t), "")
	return p
}

// thinkingTemplate is the thinker's for Ollama, which finds the marks of reasoning
// and of calls in it. It leaves the last assistant message open, in its thinking if it has no text.
const thinkingTemplate = `{{- if .Tools }}<|im_start|>system
{{ range .Tools }}{{ .Function.Name }}{{ end }}<|im_end|>
{{ end }}{{- range $i, $m := .Messages }}{{- $last := eq (len (slice $.Messages $i)) 1 }}<|im_start|>{{ .Role }}
{{ if eq .Role "assistant" }}{{ if and $last .Thinking (not .Content) }}<think>
{{ .Thinking }}{{ else }}<think>
{{ .Thinking }}
</think>

{{ end }}{{ end }}{{ .Content }}{{ if .ToolCalls }}<tool_call>
{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}{{ end }}
</tool_call>{{ end }}{{ if not (and $last (eq .Role "assistant")) }}<|im_end|>
{{ if $last }}<|im_start|>assistant
{{ if and $.IsThinkSet (not $.Think) }}<think>

</think>

{{ end }}{{ end }}{{ end }}{{- end }}`

// StartOllamaThinker is StartOllama with Thinker too, as "thinker".
func StartOllamaThinker(t testing.TB) *Process {
	t.Helper()
	p := StartOllama(t)
	AddOllamaModel(t, p, "thinker", filepath.Join(Thinker(t), "thinker.gguf"), thinkingTemplate)
	return p
}

// AddOllamaModel imports a GGUF file. With no template, Ollama picks one.
func AddOllamaModel(t testing.TB, ollama *Process, name, path, template string) {
	t.Helper()
	weights, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	digest := fmt.Sprintf("sha256:%x", sha256.Sum256(weights))
	// Ollama hangs up on an upload of a blob that it already has.
	blob := ollama.URL + "/api/blobs/" + digest
	response, err := client.Head(blob)
	if err != nil {
		t.Fatal(err)
	}
	if response.Body.Close(); response.StatusCode != http.StatusOK {
		mustPost(t, blob, weights)
	}
	mustPost(t, ollama.URL+"/api/create", fmt.Appendf(nil,
		`{"model":%q,"files":{"model.gguf":%q},"template":%q,"parameters":{"num_thread":1},"stream":false}`, name, digest, template))
}

// AddBriefOllamaModel adds "brief", which is "open" but greedy and ends after 4
// tokens, for requests that can set no limit of their own.
func AddBriefOllamaModel(t testing.TB, ollama *Process) {
	t.Helper()
	mustPost(t, ollama.URL+"/api/create", []byte(`{"model":"brief","from":"open","parameters":{"num_predict":4,"temperature":0},"stream":false}`))
}

func mustPost(t testing.TB, url string, body []byte) {
	t.Helper()
	response, err := client.Post(url, "application/json", bytes.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if reply, err := io.ReadAll(response.Body); err != nil || response.StatusCode/100 != 2 {
		t.Fatalf("POST %s: %s %s (%v)", url, response.Status, reply, err)
	}
}
