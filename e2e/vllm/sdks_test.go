package vllm

import (
	"bytes"
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"muster/internal/testkit"
)

// job and result are what the scripts in ../clients read and write.
type job struct {
	Call   string `json:"call"`
	URL    string `json:"url"`
	Key    string `json:"key"`
	Model  string `json:"model"`
	Stream bool   `json:"stream"`
	Tokens int    `json:"tokens"`
	Cut    string `json:"cut"`
}

type result struct {
	Text         string `json:"text"`
	Finish       string `json:"finish"`
	InputTokens  int    `json:"input_tokens"`
	OutputTokens int    `json:"output_tokens"`
	Status       int    `json:"status"`
	Error        string `json:"error"`
}

// absent lists the calls that vLLM refuses for a model that generates. muster's
// words for that are its own, so only the status is compared.
var absent = []string{"embeddings", "score", "rerank", "transcription"}

func (g *rig) sdks(t *testing.T) {
	const common = "chat completions responses second_turn models embeddings"
	t.Run("OpenAI in Node", func(t *testing.T) { g.compare(t, "node-with-sdks", "../clients/sdk.cjs", common) })
	t.Run("OpenAI and Anthropic in Python", func(t *testing.T) {
		g.compare(t, "python-with-sdks", "../clients/sdks.py", common+" messages count_tokens tokenize score rerank transcription chat_tools responses_tools messages_tools")
	})
}

// compare makes each call through muster and to an engine, streamed and not.
func (g *rig) compare(t *testing.T, interpreter, script, calls string) {
	var jobs []job
	for call := range strings.FieldsSeq(calls) {
		for _, stream := range []bool{false, true} {
			through := job{Call: call, URL: g.server.URL, Key: "none", Model: "thinker", Stream: stream, Tokens: 12}
			if strings.HasSuffix(call, "_tools") {
				through.Tokens = 200
			}
			own := through
			// The engine stores no Responses, so it needs the history.
			own.URL, own.Stream = g.replicas[0].URL, stream && call != "second_turn"
			jobs = append(jobs, through, own)
		}
	}
	input, err := json.Marshal(jobs)
	if err != nil {
		t.Fatal(err)
	}
	var complaints bytes.Buffer
	var results []result
	cmd := exec.CommandContext(t.Context(), testkit.Need(t, interpreter), script)
	cmd.Stdin, cmd.Stderr, cmd.Env = bytes.NewReader(input), &complaints, append(os.Environ(), "no_proxy=*", "NO_PROXY=*")
	output, err := cmd.Output()
	if err != nil || json.Unmarshal(output, &results) != nil || len(results) != len(jobs) {
		t.Fatalf("%s: %v\n%s%s", script, err, &complaints, output)
	}
	for i := 0; i < len(jobs); i += 2 {
		got, own := results[i], results[i+1]
		alike := got == own && own.Text != ""
		if slices.Contains(absent, jobs[i].Call) {
			alike = got.Status == http.StatusNotFound && own.Status == http.StatusNotFound
		}
		if !alike {
			t.Errorf("%s, stream %t:\nthrough muster   %+v\nthe engine's own %+v", jobs[i].Call, jobs[i].Stream, got, own)
		}
		if strings.HasSuffix(jobs[i].Call, "_tools") && (strings.Count(got.Text, "Okay") != 2 || strings.Count(got.Text, "get_weather") != 2) {
			t.Errorf("%s: want reasoning in both answers, and two calls: %q", jobs[i].Call, got.Text)
		}
	}
}
