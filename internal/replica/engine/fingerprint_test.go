package engine

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidwall/gjson"

	"muster/internal/testkit"
)

func rendering(engine routes, prompt string) routes {
	return engine.with(routes{
		"POST /tokenize":   `needs messages {"tokens":[1,2]}`,
		"POST /detokenize": fmt.Sprintf(`needs tokens {"prompt":%s}`, quoted(prompt)),
	})
}

func fieldsOf(differences []Difference) (fields []string) {
	for _, d := range differences {
		fields = append(fields, d.Field)
	}
	return fields
}

func TestTemplateDefaultsAndParsersAreDrift(t *testing.T) {
	for _, c := range []struct {
		a, b routes
		want string
	}{
		{rendering(vllmRoutes, "assistant\n"), rendering(vllmRoutes, "assistant\n<think>\n\n</think>"), "rendered prompt"},
		{rendering(vllmRoutes, "Thinking budget: 512"), rendering(vllmRoutes, "Thinking budget: 1024"), "rendered prompt"},
		{vllmRoutes.with(routes{"POST /tokenize": `{"tokens":[1]}`}), vllmRoutes.with(routes{"POST /tokenize": `{"tokens":[1,2]}`}), "rendered prompt"},
		{sglangRoutes, sglangRoutes.edited(`"port"`, `"tool_call_parser":"qwen25","port"`), "set-up"},
		{sglangRoutes, sglangRoutes.edited(`"port"`, `"reasoning_parser":"qwen3","port"`), "set-up"},
		{sglangRoutes, sglangRoutes.edited("fp8", "awq"), "weights"},
	} {
		a, b := mustIdentify(t, c.a.client(t, Options{})), mustIdentify(t, c.b.client(t, Options{}))
		if got := fieldsOf(a.Differences(b)); !slices.Equal(got, []string{c.want}) || a.Fingerprint() == b.Fingerprint() {
			t.Errorf("%+v and %+v differ in %v, want %s", a, b, got, c.want)
		}
	}
}

func TestTheDateInATemplateIsNoDrift(t *testing.T) {
	for _, layout := range []string{
		"02 Jan 2006", "2006-01-02", "January 2, 2006", "Monday, January 02, 2006", "02 January 2006", "01/02/2006", "2006年1月2日",
		"2006-01-02 15:04:05", time.RFC3339, time.RFC1123, time.UnixDate, "3:04 PM", "January 2006",
	} {
		seen := map[string]bool{}
		zones := []*time.Location{time.UTC, time.FixedZone("CEST", 2*3600), time.FixedZone("PST", -8*3600)}
		for i := range 400 {
			now := time.Date(2026, 9, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(i) * 1517 * time.Minute).In(zones[i%len(zones)])
			seen[maskDates("Today Date: "+now.Format(layout)+"\n\nHi")] = true
		}
		if len(seen) != 1 {
			t.Errorf("%s leaves %d texts: %.200s", layout, len(seen), fmt.Sprint(seen))
		}
	}
	pieces := func(text string) routes {
		return vllmRoutes.with(routes{"POST /tokenize": `{"tokens":[` + fmt.Sprint(len(text)) + `],"token_strs":["Date:",` + text + `]}`})
	}
	for _, days := range [][2]routes{
		{rendering(vllmRoutes, "Date: 31 Dec 2026"), rendering(vllmRoutes, "Date: 01 Jan 2027")},
		{pieces(`"Ġ31","ĠDec","Ġ2026"`), pieces(`"Ġ","01","ĠJan","Ġ2027"`)},
	} {
		if a, b := mustIdentify(t, days[0].client(t, Options{})), mustIdentify(t, days[1].client(t, Options{})); a.Prompt == unset || a.Fingerprint() != b.Fingerprint() {
			t.Errorf("%+v, and the next day %+v", a, b)
		}
	}
}

func TestAFailedRenderingIsNoDrift(t *testing.T) {
	var status atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if code := int(status.Load()); code != 0 && r.URL.Path == "/tokenize" {
			w.WriteHeader(code)
			return
		}
		rendering(vllmRoutes, "text").ServeHTTP(w, r)
	}))
	defer server.Close()
	c := clientFor(t, server.URL, Options{})
	want := mustIdentify(t, c)
	for _, code := range []int32{408, 429, 500, 503, 504} {
		status.Store(code)
		if got, err := c.Identify(t.Context()); err == nil && got.Fingerprint() != want.Fingerprint() {
			t.Errorf("a %d gave %v", code, want.Differences(got))
		}
	}
	status.Store(500)
	if id := mustIdentify(t, clientFor(t, server.URL, Options{})); id.Prompt != unset {
		t.Errorf("an engine that never renders is %+v", id)
	}
}

// The fingerprints and records here are what the first release made of the same fakes.
func TestStoredFingerprintsAndRecordsStillApply(t *testing.T) {
	llama := routes{
		"GET /v1/models":       `{"data":[{"id":"/m/tiny.gguf","owned_by":"llamacpp","meta":{"n_params":3824384,"size":15297536}}]}`,
		"GET /props":           `{"default_generation_settings":{"params":{"temperature":0.800000011920929,"top_k":40},"n_ctx":4096},"total_slots":2,"chat_template":"{{ x }}","build_info":"b1-3c585b3"}`,
		"POST /apply-template": `{"prompt":"text"}`,
	}
	for _, c := range []struct {
		engine              routes
		fingerprint, record string
	}{
		{rendering(vllmRoutes, "text"), "4175e4b22be2", `{"kind":"vllm","version":"0.18.0","model":"chat","models":["chat","sql"],"adapters":["sql"],"context_length":8192,"weights":"Llama-3-8B"}`},
		{rendering(sglangRoutes, "text").edited(`"port"`, `"dtype":"auto","port"`), "23cc695a1a1c", `{"kind":"sglang","version":"0.5.5","model":"Qwen/Qwen3-8B","models":["Qwen/Qwen3-8B"],"context_length":40960,"slots":48,"weights":"Qwen3-8B default fp8"}`},
		{tgiRoutes.with(routes{"POST /chat_tokenize": `{"templated_text":"text"}`}), "99b592370dde", `{"kind":"tgi","version":"3.3.6","model":"org/model","models":["org/model"],"context_length":4096,"slots":128,"weights":"e985a63cdc13"}`},
		{plainRoutes, "e569a79625e3", `{"kind":"openai","model":"m","models":["m"]}`},
		{llama, "1181b8fc291a", `{"kind":"llama.cpp","version":"b1-3c585b3","model":"/m/tiny.gguf","models":["/m/tiny.gguf"],"context_length":4096,"slots":2,"template":"e52c737297f7","weights":"3824384 parameters in 15297536 bytes"}`},
	} {
		var measured Identity
		if err := json.Unmarshal([]byte(c.record), &measured); err != nil {
			t.Fatal(err)
		}
		now, accepted := mustIdentify(t, c.engine.client(t, Options{})), []string{c.fingerprint}
		pool, otherTemplate := now, now
		pool.Version, otherTemplate.Prompt = "other", "other"
		if d := measured.Differences(now); d != nil || !now.Accepted(pool, accepted) {
			t.Errorf("%s: differs from its record in %v; accepted: %v", now.Kind, d, now.Accepted(pool, accepted))
		}
		if otherTemplate.Accepted(now, accepted) {
			t.Errorf("%s: what was accepted excuses a template that nobody has seen", now.Kind)
		}
	}
}

// withOdds serves a variant from testdata/odds.json, which holds the ten likeliest
// tokens after each opening, from SmolLM2-135M-Instruct under transformers on a
// CPU: in two number formats, with two attention kernels, with its projections
// rounded to fp8, int8 and int4 in groups of 32, and as the base model.
func withOdds(t *testing.T, variant, build string, refuses ...string) Behaviour {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", "odds.json"))
	if err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		switch i := slices.Index(openings, gjson.GetBytes(body, "prompt").Str); {
		case slices.ContainsFunc(refuses, func(field string) bool { return gjson.GetBytes(body, field).Exists() }):
			w.WriteHeader(http.StatusBadRequest)
		case i >= 0:
			fmt.Fprintf(w, `{"system_fingerprint":%q,"choices":[{"logprobs":{"top_logprobs":[%s]}}]}`, build, gjson.GetBytes(data, fmt.Sprint(variant, ".", i)).Raw)
		default:
			r.Body = io.NopCloser(strings.NewReader(string(body)))
			vllmRoutes.ServeHTTP(w, r)
		}
	}))
	defer server.Close()
	return mustObserve(t, server.URL)
}

func mustObserve(t *testing.T, url string) Behaviour {
	t.Helper()
	b, err := clientFor(t, url, Options{}).Observe(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return b
}

func TestBehaviourTellsOtherWeightsAndParsersFromNoise(t *testing.T) {
	const weights = "model behind the name"
	pool := withOdds(t, "bfloat16", "vllm-a")
	for name, c := range map[string]struct {
		got  Behaviour
		want string
	}{
		"another kernel":                {withOdds(t, "bfloat16-eager", "vllm-a"), ""},
		"another GPU and folder":        {withOdds(t, "float32", "vllm-b"), ""},
		"another fine-tune":             {withOdds(t, "base", "vllm-a"), weights},
		"four bits":                     {withOdds(t, "int4", "vllm-b"), weights},
		"no tool parser":                {withOdds(t, "bfloat16", "vllm-a", "tools"), "set-up"},
		"no reasoning parser":           {withOdds(t, "bfloat16", "vllm-a", "thinking_token_budget"), "set-up"},
		"no logprobs":                   {withOdds(t, "bfloat16", "vllm-a", "logprobs"), ""},
		"no logprobs, and other config": {withOdds(t, "fp8", "vllm-b", "logprobs"), "system_fingerprint"},
		"unknown":                       {Behaviour{}, ""},
	} {
		if got := strings.Join(fieldsOf(pool.Differences(c.got)), ", "); got != c.want {
			t.Errorf("%s differs in %q, want %q", name, got, c.want)
		}
	}

	accepted := []string{"abc" + pool.Mark()}
	if mark, ok := withOdds(t, "float32", "vllm-b").AcceptedMark("abc", accepted); !ok || mark != pool.Mark() {
		t.Errorf("after noise, the accepted mark is %q", mark)
	}
	if _, ok := withOdds(t, "base", "vllm-a").AcceptedMark("abc", accepted); ok {
		t.Error("accepting one fine-tune accepts another")
	}
}

func TestRealLlamaServerShowsOtherWeightsAndTemplateDefaults(t *testing.T) {
	other := filepath.Join(t.TempDir(), "tiny.gguf")
	if err := testkit.WriteTinyModel(other, testkit.ModelOptions{Seed: 1}); err != nil {
		t.Fatal(err)
	}
	url := testkit.StartLlama(t).URL
	idle, c := mustObserve(t, url), clientFor(t, url, Options{})
	var load sync.WaitGroup
	for range 3 {
		load.Go(func() {
			_, _ = c.fetch(t.Context(), http.MethodPost, "/v1/completions", []byte(`{"prompt":"a","max_tokens":200}`))
		})
	}
	busy := mustObserve(t, url)
	load.Wait()
	if tuned := mustObserve(t, testkit.StartLlama(t, "-m", other).URL); idle.Differences(busy) != nil || idle.Differences(tuned) == nil {
		t.Errorf("idle %x, busy %x, other weights %x", idle.Odds, busy.Odds, tuned.Odds)
	}

	identity := func(args ...string) Identity {
		return mustIdentify(t, clientFor(t, testkit.StartLlamaThinker(t, args...).URL, Options{}))
	}
	if got := fieldsOf(identity().Differences(identity("--reasoning", "off", "--temp", "0.1"))); !slices.Equal(got, []string{"rendered prompt", "set-up"}) {
		t.Errorf("they differ in %v", got)
	}
}

func TestSlotsAreReadWhereNoFlagShowsThem(t *testing.T) {
	ranks := sglangRoutes.edited(`"max_running_requests":48`,
		`"max_running_requests":null,"internal_states":[{"effective_max_running_requests_per_dp":128},{"effective_max_running_requests_per_dp":128}]`)
	if id := mustIdentify(t, ranks.client(t, Options{})); id.Slots != 256 {
		t.Errorf("SGLang has %d slots", id.Slots)
	}
	for command, want := range map[string]int{
		"vllm serve m --max-num-seqs 8": 8, "sh -c 'vllm serve m --max_num_seqs=4 -dp 2'": 8, "vllm serve m --max-num-seqs 8 --max-num-seqs 3": 3, "vllm serve m": 0,
	} {
		if id := mustIdentify(t, vllmRoutes.client(t, Options{Command: func() []string { return strings.Fields(command) }})); id.Slots != want {
			t.Errorf("%s has %d slots, want %d", command, id.Slots, want)
		}
	}
}

func TestVLLMsSlotsAreLearnedOnlyFromAnEngineThatIsFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for name, c := range map[string]struct {
			scrape func(i int) (Load, float64)
			want   int
		}{
			"full":           {func(i int) (Load, float64) { return Load{Running: 8, Waiting: 3, KV: 0.1}, float64(i) }, 8},
			"nobody waits":   {func(i int) (Load, float64) { return Load{Running: 8, Waiting: 0, KV: 0.1}, float64(i) }, 0},
			"a long prefill": {func(int) (Load, float64) { return Load{Running: 2, Waiting: 9, KV: 0.1}, 5 }, 0},
			"many prefills":  {func(i int) (Load, float64) { return Load{Running: 2 + i%3, Waiting: 9, KV: 0.1}, float64(i) }, 0},
			"a full cache":   {func(i int) (Load, float64) { return Load{Running: 8, Waiting: 3, KV: 0.95}, float64(i) }, 0},
			"later, more":    {func(i int) (Load, float64) { return Load{Running: 8 + i/29, Waiting: 3, KV: 0.1}, float64(i) }, 0},
		} {
			var client Client
			for i := range 30 {
				client.slots.note(c.scrape(i))
			}
			if got := client.shownSlots(); got != c.want {
				t.Errorf("%s: %d slots, want %d", name, got, c.want)
			}
			if time.Sleep(slotsKept + time.Second); client.shownSlots() != 0 {
				t.Errorf("%s: the count is kept for ever", name)
			}
		}
	})
}
