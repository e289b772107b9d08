package engine

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"muster/internal/replica/sim"
	"muster/internal/testkit"
	"muster/internal/traffic/wire"
)

// A quirkyEngine is a chat engine whose text is a function of its prompt, with
// the ways in which real templates and GPUs differ.
type quirkyEngine struct {
	needsFlags, trims, closesTurn, noUsage bool
	// noisyAfter changes the answer that follows a prefix of so many tokens.
	noisyAfter int
	// repeats makes it say one word whatever the prompt.
	repeats bool
	// status, if set, answers every continuation.
	status int
}

var quirkyToken = regexp.MustCompile(`\n| ?[^ \n]+| `)

func (e quirkyEngine) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/v1/models" {
		fmt.Fprint(w, `{"data":[{"id":"m"}]}`)
		return
	}
	var request struct {
		Messages  []struct{ Content string }
		Stream    bool
		MaxTokens int  `json:"max_tokens"`
		Continue  bool `json:"continue_final_message"`
	}
	if json.NewDecoder(r.Body).Decode(&request) != nil || len(request.Messages) == 0 {
		http.NotFound(w, r)
		return
	}
	text := "Q"
	if len(request.Messages) > 1 {
		if e.status != 0 {
			w.WriteHeader(e.status)
			return
		}
		text = e.extend(text, request.Messages[1].Content, request.Continue)
	}
	tokens := len(quirkyToken.FindAllString(text, -1))
	if !request.Stream {
		fmt.Fprintf(w, `{"usage":{"prompt_tokens":%d}}`, map[bool]int{false: tokens}[e.noUsage])
		return
	}
	for i := range request.MaxTokens {
		piece := fmt.Sprint(" w", crc32.ChecksumIEEE([]byte(text))%1000)
		if e.repeats {
			piece = " w"
		} else if (tokens+i)%5 == 4 {
			piece = "\n"
		}
		text += piece
		fmt.Fprintf(w, "data: {\"choices\":[{\"delta\":{\"content\":%q}}]}\n\n", piece)
	}
	fmt.Fprint(w, "data: {\"choices\":[{\"finish_reason\":\"length\"}]}\n\n")
}

func (e quirkyEngine) extend(prompt, prefix string, flagged bool) string {
	switch {
	case e.closesTurn || (e.needsFlags && !flagged):
		return prompt + prefix + " <end>\n <assistant>\n"
	case len(quirkyToken.FindAllString(prefix, -1)) == e.noisyAfter:
		return "N" + prefix
	case e.trims:
		return prompt + strings.TrimRight(prefix, " \n")
	}
	return prompt + prefix
}

func proveOn(t *testing.T, url string) (wire.Continuation, error) {
	t.Helper()
	client := NewClient(url, Options{})
	defer client.Close()
	return client.ProbeContinuation(t.Context(), wire.Continuation{}, 0)
}

// ofText leaves what a proof says of plain text, without its words.
func ofText(c wire.Continuation) wire.Continuation {
	for kind := range wire.AllKinds.Each() {
		*c.Proof(kind) = wire.Proof{}
	}
	c.Reason, c.Fix, c.HidesReasoning = "", "", false
	return c
}

func TestTheProbeFindsHowAnEngineContinues(t *testing.T) {
	for name, c := range map[string]struct {
		engine quirkyEngine
		want   wire.Continuation
		reason string
	}{
		"plainly":               {quirkyEngine{}, wire.Continuation{Chat: true, Count: wire.ByPrompt}, "404"},
		"with flags, trimming":  {quirkyEngine{needsFlags: true, trims: true}, wire.Continuation{Chat: true, Count: wire.ByPrompt, Flags: true, Trims: true}, "404"},
		"despite noise":         {quirkyEngine{noisyAfter: 3}, wire.Continuation{Chat: true, Count: wire.ByPrompt}, "404"},
		"by its text alone":     {quirkyEngine{noUsage: true}, wire.Continuation{Chat: true, Trims: true}, "404"},
		"not by noisy text":     {quirkyEngine{noUsage: true, noisyAfter: 3}, wire.Continuation{}, "went on differently"},
		"not in a new turn":     {quirkyEngine{closesTurn: true}, wire.Continuation{}, "starts a new turn"},
		"not by a lucky repeat": {quirkyEngine{closesTurn: true, repeats: true}, wire.Continuation{}, "too plain"},
		"not if it refuses":     {quirkyEngine{status: 400}, wire.Continuation{}, "answered 400"},
	} {
		server := httptest.NewServer(c.engine)
		got, err := proveOn(t, server.URL)
		server.Close()
		if err != nil || !strings.Contains(got.Reason, c.reason) {
			t.Errorf("%s: reason %q, error %v; want %q", name, got.Reason, err, c.reason)
		}
		if got = ofText(got); got != c.want {
			t.Errorf("%s: %s", name, cmp.Diff(c.want, got))
		}
	}
}

func TestABusyEngineLeavesContinuationUndecided(t *testing.T) {
	server := httptest.NewServer(quirkyEngine{status: http.StatusServiceUnavailable})
	defer server.Close()
	if got, err := proveOn(t, server.URL); err == nil {
		t.Errorf("decided %v", got)
	}
}

func TestContinuationIsProvedOnTheSimulator(t *testing.T) {
	got, err := proveOn(t, sim.Start(t, sim.Options{Speed: 100}).URL)
	if want := (wire.Continuation{Chat: true, Completions: true, Messages: true, Usage: wire.RunningUsage, Count: wire.ByTokenizer}); err != nil || ofText(got) != want {
		t.Errorf("%v\n%s", err, cmp.Diff(want, got))
	}
}

func TestRetokenizationDoesNotFoolTheProbe(t *testing.T) {
	model := filepath.Join(t.TempDir(), "ragged.gguf")
	if err := testkit.WriteTinyModel(model, testkit.ModelOptions{Ragged: true}); err != nil {
		t.Fatal(err)
	}
	got, err := proveOn(t, testkit.StartLlama(t, "-m", model, "--no-prefill-assistant").URL)
	if err != nil || !got.Chat || !got.Flags || got.Usage != wire.TimingsUsage {
		t.Errorf("got %#v, %v", got, err)
	}
}
