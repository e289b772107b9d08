package gate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/replica/sim"
	"muster/internal/step/route"
	"muster/internal/testkit"
)

// The gate reaps every child of its process, so tests run it as a process of
// its own: this binary, which also plays the engine.
func TestMain(m *testing.M) {
	if len(os.Args) < 3 {
		os.Exit(m.Run())
	}
	switch os.Args[1] {
	case "as-gate":
		ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
		timeout, _ := time.ParseDuration(os.Args[3])
		status, err := Run(ctx, Options{
			Listen: os.Args[2], DrainTimeout: timeout, StopGrace: 2 * time.Second, Command: os.Args[4:],
			Say: func(format string, a ...any) { fmt.Printf(format+"\n", a...) },
		})
		stop()
		if err != nil {
			panic(err)
		}
		os.Exit(status)
	case "as-engine":
		listener, err := net.Listen("tcp", "127.0.0.1:"+os.Args[2])
		if err != nil {
			panic(err)
		}
		panic(sim.New(sim.Options{Speed: 4}).Serve(context.Background(), listener))
	}
	os.Exit(m.Run())
}

// startGate does not use testkit.StartServer, which would fill in the engine's {port}.
func startGate(t *testing.T, timeout string, engine ...string) *testkit.Process {
	port := strconv.Itoa(testkit.FreePort(t))
	p := testkit.Start(t, append([]string{os.Args[0], "as-gate", port, timeout}, engine...), "GORACE=atexit_sleep_ms=0")
	p.URL = "http://127.0.0.1:" + port
	awaitOutput(t, p, "listening on")
	return p
}

func startGatedSim(t *testing.T, timeout string) *testkit.Process {
	p := startGate(t, timeout, os.Args[0], "as-engine", "{port}")
	testkit.Eventually(t, "the engine to be ready", func() bool { return call(t, "GET", p.URL+"/health", "").status == http.StatusOK })
	return p
}

func awaitOutput(t *testing.T, p *testkit.Process, text string) {
	t.Helper()
	testkit.Eventually(t, "the output to hold "+text, func() bool { return strings.Contains(p.Output(), text) })
}

type reply struct {
	status int
	header http.Header
	body   string
}

func call(t *testing.T, method, url, body string) reply {
	t.Helper()
	request, _ := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return reply{response.StatusCode, response.Header, string(text)}
}

func statusOf(t *testing.T, p *testkit.Process) int {
	t.Helper()
	if exit, ok := errors.AsType[*exec.ExitError](p.Wait()); ok {
		return exit.ExitCode()
	}
	return 0
}

func send(t *testing.T, p *testkit.Process, sig syscall.Signal) {
	t.Helper()
	if err := p.Signal(sig); err != nil {
		t.Fatal(err)
	}
}

// holdStream opens a stream that outlasts any test, until it is cancelled.
func holdStream(t *testing.T, url string) (cancel func(), ended <-chan testkit.Answer) {
	ctx, cancel := context.WithCancel(t.Context())
	started, answer := make(chan struct{}), make(chan testkit.Answer, 1)
	go func() {
		answer <- testkit.Chat{URL: url, Prompt: "hold", Tokens: 100_000, Started: func() { close(started) }}.Stream(ctx)
	}()
	select {
	case <-started:
	case a := <-answer:
		t.Fatalf("the stream did not start: %v", a.Err)
	}
	return cancel, answer
}

func TestSIGTERMRefusesNewRequestsAndLetsOpenOnesFinish(t *testing.T) {
	t.Parallel()
	p := startGatedSim(t, "10m")
	release, _ := holdStream(t, p.URL)
	var started, finished sync.WaitGroup
	for range 6 {
		started.Add(1)
		finished.Go(func() {
			once := sync.OnceFunc(started.Done)
			defer once()
			if a := (testkit.Chat{URL: p.URL, Prompt: "river", Tokens: 200, Started: once}).Stream(t.Context()); a.Err != nil || a.CompletionTokens != 200 {
				t.Errorf("a stream got %d of 200 tokens: %v", a.CompletionTokens, a.Err)
			}
		})
	}
	started.Wait()
	send(t, p, syscall.SIGTERM)
	awaitOutput(t, p, "draining:")
	send(t, p, syscall.SIGTERM) // A kubelet may repeat itself.
	finished.Wait()

	for _, late := range []reply{
		call(t, "GET", p.URL+"/health", ""),
		call(t, "POST", p.URL+"/v1/chat/completions", strings.Repeat(" ", 4<<20)),
	} {
		if late.status != http.StatusServiceUnavailable || late.header.Get(route.DrainingHeader) != "1" {
			t.Errorf("a late request got %d with headers %v", late.status, late.header)
		}
	}
	if metrics := call(t, "GET", p.URL+"/metrics", ""); metrics.status != http.StatusOK {
		t.Errorf("/metrics gave %d during the drain", metrics.status)
	}
	release()
	if status := statusOf(t, p); status != 128+int(syscall.SIGTERM) || !strings.Contains(p.Output(), "drained in") {
		t.Errorf("the gate exited with %d:\n%s", status, p.Output())
	}
}

func TestTheDeadlineOrASecondCtrlCStopsTheEngine(t *testing.T) {
	t.Parallel()
	for timeout, signals := range map[string]int{"100ms": 1, "10m": 2} {
		p := startGatedSim(t, timeout)
		_, ended := holdStream(t, p.URL)
		send(t, p, syscall.SIGINT)
		if awaitOutput(t, p, "draining: "); signals == 2 {
			send(t, p, syscall.SIGINT)
		}
		if a := <-ended; !errors.Is(a.Err, io.ErrUnexpectedEOF) {
			t.Errorf("a stream that the engine dropped ended with %v, and not as a broken connection", a.Err)
		}
		if statusOf(t, p); !strings.Contains(p.Output(), "1 still in flight") {
			t.Errorf("the gate did not say what it cut:\n%s", p.Output())
		}
	}
}

func TestShortStreamsAreNeverCut(t *testing.T) {
	t.Parallel()
	p := startGatedSim(t, "10m")
	if tokens := call(t, "POST", p.URL+"/tokenize", `{"prompt":"a b c","content":"a b c"}`); tokens.status != http.StatusOK {
		t.Errorf("/tokenize gave %d: %s", tokens.status, tokens.body)
	}
	streamMany(t, p.URL, 200)
}

func streamMany(t testing.TB, url string, streams int) {
	const clients = 20
	var wg sync.WaitGroup
	for range clients {
		wg.Go(func() {
			for range streams / clients {
				if a := (testkit.Chat{URL: url, Prompt: "hi", Tokens: 2}).Stream(t.Context()); a.Err != nil {
					t.Errorf("a stream broke: %v", a.Err)
				}
			}
		})
	}
	wg.Wait()
}

// BenchmarkShortStreams fails if any stream breaks. Run it with -benchtime 45000x.
func BenchmarkShortStreams(b *testing.B) {
	port := strconv.Itoa(testkit.FreePort(b))
	testkit.Start(b, []string{os.Args[0], "as-gate", port, "1m", os.Args[0], "as-engine", "{port}"})
	url := "http://127.0.0.1:" + port
	testkit.Eventually(b, "the engine to be ready", func() bool {
		return testkit.Chat{URL: url, Prompt: "hi", Tokens: 1}.Stream(b.Context()).Err == nil
	})
	b.ResetTimer()
	streamMany(b, url, b.N)
}

func TestLlamaServerIsDrainedBeforeItIsStopped(t *testing.T) {
	t.Parallel()
	p := startGate(t, "10m", testkit.LlamaCommand(t)...)
	testkit.Eventually(t, "the engine to be ready", func() bool { return call(t, "GET", p.URL+"/health", "").status == http.StatusOK })
	answer := testkit.Chat{URL: p.URL, Prompt: "river", Tokens: 200, Started: func() { send(t, p, syscall.SIGTERM) }}.Stream(t.Context())
	if answer.Err != nil || answer.Finish == "" {
		t.Errorf("the stream broke: %v", answer.Err)
	}
	if statusOf(t, p); !strings.Contains(p.Output(), "drained in") {
		t.Errorf("the gate did not drain:\n%s", p.Output())
	}
}

func TestItDoesAnInitsDuties(t *testing.T) {
	t.Parallel()
	pids := filepath.Join(t.TempDir(), "pid")
	const script = `trap 'exit 7' HUP
		(sh -c 'echo $$ >$0.orphan' $1 &)
		(trap '' TERM; exec sleep 120) & echo $! >$1.worker
		echo engine up on $0; wait`
	p := startGate(t, "10m", "sh", "-c", script, "{port}", pids)
	awaitOutput(t, p, "engine up on ")
	if loading := call(t, "GET", p.URL+"/health", ""); loading.status != http.StatusServiceUnavailable || loading.header.Get(route.DrainingHeader) != "" {
		t.Errorf("before the engine listened, /health gave %d with headers %v", loading.status, loading.header)
	}
	gone := func(suffix string) func() bool {
		return func() bool {
			text, _ := os.ReadFile(pids + suffix)
			pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
			return err == nil && syscall.Kill(pid, 0) != nil // A zombie would still answer.
		}
	}
	testkit.Eventually(t, "the orphan to be reaped", gone(".orphan"))
	send(t, p, syscall.SIGHUP)
	if status := statusOf(t, p); status != 7 {
		t.Errorf("the gate exited with %d, and its engine with 7", status)
	}
	if !gone(".worker")() {
		t.Error("the engine's worker outlived the gate")
	}
}

func TestAnEngineThatIgnoresSIGTERMIsKilled(t *testing.T) {
	t.Parallel()
	p := startGate(t, "10m", "sh", "-c", `trap '' TERM; echo engine up; exec sleep 120`, "{port}")
	awaitOutput(t, p, "engine up")
	send(t, p, syscall.SIGTERM)
	if status := statusOf(t, p); status != 128+int(syscall.SIGKILL) {
		t.Errorf("the gate exited with %d:\n%s", status, p.Output())
	}
}

func TestBadOptionsNameTheFix(t *testing.T) {
	for want, opt := range map[string]Options{
		"--engine-port":    {Listen: ":0", Command: []string{"sleep", "1"}},
		"is missing":       {Listen: ":0", EnginePort: 9},
		"was not found":    {Listen: ":0", Command: []string{"no-such-engine"}, EnginePort: 9},
		"write it like":    {Listen: "http://localhost", Command: []string{"sleep", "{port}"}},
		"cannot both have": {Listen: "127.0.0.1:9", Command: []string{"sleep", "1"}, EnginePort: 9},
	} {
		if _, err := Run(t.Context(), opt); !invalid.Is(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an invalid-input error holding %q", err, want)
		}
	}
}
