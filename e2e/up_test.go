package e2e

import (
	"net/http"
	"net/http/cookiejar"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"muster/internal/testkit"
)

// fiveSteps is the keys that `up` and `demo` promise.
type fiveSteps struct {
	Measurement struct {
		Rate      float64 `json:"rate_per_s"`
		Simulated bool    `json:"simulated"`
	} `json:"measurement"`
	Sizing struct {
		Replicas int     `json:"replicas"`
		Peak     float64 `json:"peak_per_s"`
	} `json:"sizing"`
	Drill struct {
		Passed    bool `json:"passed"`
		Scenarios []struct {
			Name   string `json:"name"`
			Passed bool   `json:"passed"`
		} `json:"scenarios"`
	} `json:"drill"`
}

func TestUpRunsTheFiveStepsOnLlamaServer(t *testing.T) {
	t.Run("a model that answers at once", func(t *testing.T) { upOnce(t, testkit.LlamaCommand(t)) })
	t.Run("a model that reasons first", func(t *testing.T) { upOnce(t, testkit.LlamaThinkerCommand(t)) })
}

func upOnce(t *testing.T, command []string) {
	o := testkit.NewOperator(t)
	var got fiveSteps
	flags := strings.Fields("--once --peak 30/min --target ttft=5s,tpot=200ms --budget 1m --max-requests 50 --input-tokens 64 --output-tokens 32 --")
	o.JSON(&got, slices.Concat([]string{"up"}, testkit.AnyPorts, flags, command)...)
	if got.Measurement.Rate < 0.5 || got.Measurement.Simulated || got.Sizing.Replicas != 2 || got.Sizing.Peak != 0.5 {
		t.Errorf("got %+v", got)
	}
	t.Logf("one replica carries %.2f/s", got.Measurement.Rate)
	if !got.Drill.Passed || len(got.Drill.Scenarios) != 2 || !got.Drill.Scenarios[0].Passed || !got.Drill.Scenarios[1].Passed {
		t.Errorf("drill: %+v", got.Drill)
	}
	expectIn(t, o.Run("log", "--json"), `"measurement"`, `"sizing"`, `"configuration"`, `"drain"`, `"drill"`)
	o.Run("verify")
}

func TestTheDemoEndsWithACurlLineAndALinkThatWork(t *testing.T) {
	o := testkit.NewOperator(t)
	server := o.StartServer("demo", "--budget", "5s", "--peak", "2/s", "--target", "ttft=2s")
	server.AwaitOutput(`http\S+/thread\n`)
	if strings.Contains(server.Output(), "sign-in=") {
		t.Error("output that is no terminal holds the owner's link")
	}
	link := strings.TrimSpace(o.Run("link"))
	expectIn(t, server.Output(), "simulated", "1/5", "2/5", "3/5", "4/5", "5/5")
	if strings.Contains(server.Output(), "not proved") {
		t.Error("the demo's drill failed")
	}

	if status, _ := call(t, http.MethodGet, server.Admin+"/thread", "", ""); status != http.StatusUnauthorized {
		t.Errorf("with no credential the thread gave %d", status)
	}
	jar, _ := cookiejar.New(nil) // it has no way to fail
	expectIn(t, read(t, &http.Client{Jar: jar}, link), "One replica carries", "A peak of")

	expectIn(t, o.Run("checklist"), "[x] **Drain", "[x] **Drill", "| kill | passed |", "drill-max-detection")

	testkit.Need(t, "curl")
	reply, err := exec.CommandContext(t.Context(), "sh", "-c", server.AwaitOutput(`curl .*`)).Output()
	if err != nil {
		t.Fatal(err)
	}
	expectIn(t, string(reply), `"content"`, "[DONE]")
	server.Stop()
}

func TestTheOpenAISDKStreamsThroughThePool(t *testing.T) {
	_, server, _ := servePool(t, 2, testkit.LlamaCommand(t))
	client := openai.NewClient(option.WithBaseURL(server.URL+"/v1"), option.WithAPIKey("unused"), option.WithMaxRetries(0))
	request := openai.ChatCompletionNewParams{
		Model: "tiny", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("tell of the river")},
		MaxTokens: openai.Int(24), Temperature: openai.Float(0),
	}
	whole, err := client.Chat.Completions.New(t.Context(), request)
	if err != nil {
		t.Fatal(err)
	}
	var streamed openai.ChatCompletionAccumulator
	stream := client.Chat.Completions.NewStreaming(t.Context(), request)
	for stream.Next() {
		streamed.AddChunk(stream.Current())
	}
	if want := whole.Choices[0].Message.Content; stream.Err() != nil || want == "" || streamed.Choices[0].Message.Content != want {
		t.Errorf("streamed %+v (%v), want %q", streamed.Choices, stream.Err(), want)
	}
	for _, path := range []string{"/slots", "/props", "/metrics", "/lora-adapters"} {
		if status, _ := call(t, http.MethodGet, server.URL+path, "", ""); status != http.StatusNotFound {
			t.Errorf("the engine's %s gave %d through the router", path, status)
		}
	}
}
