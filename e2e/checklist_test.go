package e2e

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"muster/internal/serve/checklist"
	"muster/internal/testkit"
)

func TestAChecklistFromTheDemoRunsOnLlamaServer(t *testing.T) {
	engine := testkit.LlamaCommand(t)
	first, shared := testkit.NewOperator(t), t.TempDir()
	flags := "--as Ada --budget 1m --max-requests 50 --peak 4/s --target ttft=5s,tpot=200ms --lengths 64/32,32/24,96/16 --prefix-share 20%"
	// The demo's own test sits through its drill.
	demo := first.StartServer("demo", strings.Fields(flags)...)
	demo.AwaitOutput("routed by")
	first.Run("checklist", shared)
	if err := demo.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	_ = demo.Wait() // it fails, since it was cut short
	page := readFile(t, filepath.Join(shared, "checklist.md"))
	expectIn(t, page, "simulated", "[x] **Measure", "[x] **Size", "[x] **Route")
	for _, private := range []string{"Ada", "127.0.0.1", first.Dir, testkit.Binary(t)} {
		if strings.Contains(page, private) {
			t.Errorf("%q is in:\n%s", private, page)
		}
	}

	// The other team has only the file, which muster finds by its name.
	file, second := readFile(t, filepath.Join(shared, "muster.yaml")), testkit.NewOperator(t)
	t.Chdir(t.TempDir())
	if err := os.WriteFile("muster.yaml", []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	var got struct {
		fiveSteps
		Checklist []checklist.Pair `json:"checklist"`
	}
	second.JSON(&got, slices.Concat([]string{"up", "--once", "--peak", "30/min", "--max-requests", "50"}, testkit.AnyPorts, []string{"--"}, engine)...)
	if got.Measurement.Simulated || got.Sizing.Peak != 0.5 || !got.Drill.Passed {
		t.Errorf("got %+v", got)
	}
	pairs := map[string]checklist.Pair{}
	for _, pair := range got.Checklist {
		pairs[pair.Figure] = pair
	}
	for _, same := range []string{"target", "workload"} {
		if p := pairs[same]; p.Original == "" || p.Original != p.Yours {
			t.Errorf("%s: %+v", same, p)
		}
	}
	if rate := pairs["one replica"]; !strings.Contains(rate.Original, "simulated") || strings.Contains(rate.Yours, "simulated") || pairs["peak"].Yours != "30/min" {
		t.Errorf("got %+v", got.Checklist)
	}
}

func TestUpRefusesAChecklistThatSomeoneAddedTo(t *testing.T) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("muster sent %s", r.URL) }))
	defer elsewhere.Close()
	o, engine := testkit.NewOperator(t), append([]string{"--"}, testkit.SimCommand(t)...)
	t.Chdir(t.TempDir())
	up := slices.Concat([]string{"up", "--once", "--peak", "1/s"}, testkit.AnyPorts)
	const rules, mark = "target: ttft=2s\nbudget: 1s\n", "checklist: {peak: 2/s}\n"
	for _, added := range []string{
		"command: touch ran {port}",
		"pools: {other: {command: 'touch ran {port}'}}",
		"replica: " + elsewhere.URL + "\nengine-key-env: PATH",
		"otlp-endpoint: " + elsewhere.URL,
		"access-log: ran",
	} {
		for _, c := range []struct {
			mark string
			args []string
			want string
		}{
			{mark, nil, "a shared checklist cannot set"},
			{mark, engine, "a shared checklist cannot set"},
			{"", []string{"--checklist", "muster.yaml"}, "not what `muster checklist` wrote"},
		} {
			if err := os.WriteFile("muster.yaml", []byte(rules+c.mark+added), 0o600); err != nil {
				t.Fatal(err)
			}
			if ran := o.Try(slices.Concat(up, c.args)...); ran.Code != 2 || !strings.Contains(ran.Stderr, c.want) {
				t.Errorf("with %q and %v: %+v", added, c.args, ran)
			}
		}
	}
	if _, err := os.Stat("ran"); err == nil {
		t.Error("something that was added took effect")
	}
}
