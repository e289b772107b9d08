package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"muster/internal/testkit"
)

// A job is one call for an SDK to make.
type job struct {
	Call   string `json:"call"`
	URL    string `json:"url"`
	Key    string `json:"key"`
	Model  string `json:"model"`
	Stream bool   `json:"stream"`
	Tokens int64  `json:"tokens"`
	Cut    string `json:"cut"`
}

// A result is what an SDK returned, or else what it raised.
type result struct {
	Text         string `json:"text"`
	Finish       string `json:"finish"`
	InputTokens  int64  `json:"input_tokens"`
	OutputTokens int64  `json:"output_tokens"`
	Status       int    `json:"status"`
	Error        string `json:"error"`
}

// A trial is a job through muster. It must give what own does, which goes to the
// engine itself, or else raise an error that says raises.
type trial struct {
	job, own job
	raises   string
	status   int
}

// A clientRig is one muster with a key, before llama-server and Ollama: each by
// itself, and each behind replicas that cut answers.
type clientRig struct {
	url, key      string
	llama, ollama job // to the engines themselves
	cutters       []*cutter
}

func startClientRig(t *testing.T) *clientRig {
	llama, ollama := testkit.StartLlama(t), testkit.StartOllama(t)
	testkit.AddBriefOllamaModel(t, ollama)
	g := &clientRig{
		llama:   job{URL: llama.URL, Key: "none", Model: "tiny", Tokens: 7},
		ollama:  job{URL: ollama.URL, Key: "none", Model: "open:latest", Tokens: 7},
		cutters: []*cutter{newCutter(llama), newCutter(ollama)},
	}
	pools, serving := "policy: round-robin\npools:\n", 0
	add := func(name, setting string, urls ...string) {
		pools += fmt.Sprintf("  %s:\n    replica: [%s]\n    %s\n", name, strings.Join(urls, ", "), setting)
		serving += len(urls)
	}
	add("llama", "", llama.URL)
	add("ollama", "model: open", ollama.URL)
	add("cut-llama", "", g.cutters[0].replicas(t, 16)...)
	add("cut-ollama", "model: open:latest", g.cutters[1].replicas(t, 6)...)
	add("cut-off", "continuation: off", g.cutters[0].replicas(t, 1)...)
	file := filepath.Join(t.TempDir(), "muster.yaml")
	if err := os.WriteFile(file, []byte(pools), 0o600); err != nil {
		t.Fatal(err)
	}
	o := testkit.NewOperator(t)
	o.Env = []string{"MUSTER_CONFIG=" + file}
	g.url = o.Serve().URL
	o.AwaitServing(serving)
	o.AwaitKinds()
	var key struct{ Token string }
	o.JSON(&key, "token", "create", "app", "--scope", "infer")
	g.key = key.Token
	return g
}

// trial asks model through muster, and the engine itself, for the same.
func (g *clientRig) trial(own job, model, call string, stream bool, cut string) trial {
	own.Call, own.Stream = call, stream
	through := own
	through.URL, through.Key, through.Model, through.Cut = g.url, g.key, model, cut
	if cut == inACall && call != "messages" { // it is held back, but on an engine's own Messages route
		return trial{job: through, own: own}
	}
	return trial{job: through, own: own, raises: cuts[cut].raises}
}

// everyday is the calls of an application that nothing happens to.
func (g *clientRig) everyday() (trials []trial) {
	for _, own := range []job{g.llama, g.ollama} {
		for _, stream := range []bool{false, true} {
			for _, call := range []string{"chat", "completions", "responses", "messages"} {
				trials = append(trials, g.trial(own, own.Model, call, stream, ""))
			}
		}
		byID := g.trial(own, own.Model, "second_turn", true, "")
		byID.own.Stream = false // the engine itself needs the history
		trials = append(trials, byID, g.trial(own, own.Model, "models", false, ""))
	}
	for _, call := range []string{"ollama_chat", "ollama_generate"} {
		trials = append(trials, g.trial(g.ollama, "open", call, false, ""), g.trial(g.ollama, "open", call, true, ""))
	}
	for _, call := range []string{"embeddings", "ollama_embed", "ollama_listings"} {
		trials = append(trials, g.trial(g.ollama, "open", call, false, ""))
	}
	brief := g.ollama
	brief.Model = "brief"
	return append(trials, g.trial(brief, "brief", "transcription", false, ""), g.trial(g.llama, "tiny", "count_tokens", false, ""))
}

func (g *clientRig) refusals() (trials []trial) {
	for _, call := range []string{"chat", "messages", "ollama_chat"} {
		wrongKey, wrongModel := g.trial(g.ollama, "open", call, true, ""), g.trial(g.ollama, "absent", call, false, "")
		wrongKey.job.Key, wrongKey.status, wrongKey.raises = "wrong", http.StatusUnauthorized, "not known"
		wrongModel.status, wrongModel.raises = http.StatusNotFound, "choose from"
		trials = append(trials, wrongKey, wrongModel)
	}
	for _, absent := range []trial{g.trial(g.llama, "tiny", "ollama_chat", true, ""), g.trial(g.llama, "tiny", "ollama_embed", false, "")} {
		absent.status, absent.raises = http.StatusNotFound, "does not serve"
		trials = append(trials, absent)
	}
	return trials
}

func (g *clientRig) failures() (trials []trial) {
	for name := range cuts {
		trials = append(trials, g.trial(g.llama, "cut-llama", "chat", true, name), g.trial(g.llama, "cut-llama", "messages", true, name),
			g.trial(g.ollama, "cut-ollama", "ollama_chat", true, name))
	}
	for _, name := range []string{"before any word", midAnswer, "a clean end", "an error event"} {
		trials = append(trials, g.trial(g.llama, "cut-llama", "responses", true, name))
	}
	for _, call := range []string{"chat", "responses", "messages"} {
		off := g.trial(g.llama, "cut-off", call, true, midAnswer)
		off.raises = "turned off"
		trials = append(trials, off, g.trial(g.llama, "cut-llama", call, false, midAnswer))
	}
	generate := g.trial(g.ollama, "cut-ollama", "ollama_generate", true, midAnswer)
	generate.raises = "chat template"
	return append(trials, generate, g.trial(g.ollama, "cut-ollama", "ollama_chat", false, midAnswer), g.trial(g.ollama, "cut-ollama", "messages", true, midAnswer))
}

func (g *clientRig) cutsMade() int { return g.cutters[0].count() + g.cutters[1].count() }

// judge runs the trials whose call an SDK has, all in one process.
func (g *clientRig) judge(t *testing.T, run func(*testing.T, []job) []result, has func(call string) bool) {
	trials := slices.DeleteFunc(slices.Concat(g.everyday(), g.refusals(), g.failures()), func(c trial) bool { return !has(c.job.Call) })
	var jobs []job
	cutsDue := g.cutsMade()
	for _, c := range trials {
		if c.raises == "" && !slices.Contains(jobs, c.own) {
			jobs = append(jobs, c.own)
		}
		if jobs = append(jobs, c.job); c.job.Cut != "" {
			cutsDue++
		}
	}
	results := run(t, jobs)
	for _, c := range trials {
		got := results[slices.Index(jobs, c.job)]
		name := fmt.Sprintf("%s on %s, stream %t, cut %q", c.job.Call, c.job.Model, c.job.Stream, c.job.Cut)
		if c.raises != "" {
			if !strings.Contains(got.Error, c.raises) || (c.status != 0 && got.Status != c.status) {
				t.Errorf("%s: got %+v, want it to raise %d %q", name, got, c.status, c.raises)
			}
		} else if own := results[slices.Index(jobs, c.own)]; got != own || own.Text == "" {
			t.Errorf("%s:\nthrough muster   %+v\nthe engine's own %+v", name, got, own)
		}
	}
	if made := g.cutsMade(); made != cutsDue {
		t.Errorf("%d answers were cut, not %d", made, cutsDue)
	}
}

// runScript runs jobs with an interpreter that .ci/install has given the SDKs.
func runScript(interpreter, script string) func(*testing.T, []job) []result {
	return func(t *testing.T, jobs []job) (results []result) {
		input, err := json.Marshal(jobs)
		if err != nil {
			t.Fatal(err)
		}
		var complaints bytes.Buffer
		cmd := exec.CommandContext(t.Context(), testkit.Need(t, interpreter), script)
		cmd.Stdin, cmd.Stderr, cmd.Env = bytes.NewReader(input), &complaints, append(os.Environ(), "no_proxy=*", "NO_PROXY=*")
		output, err := cmd.Output()
		if err != nil || json.Unmarshal(output, &results) != nil || len(results) != len(jobs) {
			t.Fatalf("%s: %v\n%s%s", script, err, &complaints, output)
		}
		return results
	}
}

// Each client gets what the engine itself gives it, and after a cut gets that
// still or raises.
func TestOfficialClients(t *testing.T) {
	g := startClientRig(t)
	t.Run("OpenAI in Go", func(t *testing.T) {
		g.judge(t, runInGo, func(call string) bool { return goCalls[call] != nil })
	})
	t.Run("OpenAI in Node", func(t *testing.T) {
		g.judge(t, runScript("node-with-sdks", "clients/sdk.cjs"), func(call string) bool {
			return goCalls[call] != nil || call == "responses" || call == "second_turn"
		})
	})
	t.Run("OpenAI, Anthropic and Ollama in Python", func(t *testing.T) {
		g.judge(t, runScript("python-with-sdks", "clients/sdks.py"), func(string) bool { return true })
	})
}
