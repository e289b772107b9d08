package sim_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/replica/sim"
	"muster/internal/testkit"
)

var short = fields{"messages": turns("hi"), "max_tokens": 3}

// durations sends n requests at once in virtual time, and returns how long
// each took, shortest first.
func durations(t *testing.T, options sim.Options, n int, body fields) []time.Duration {
	took := make([]time.Duration, n)
	synctest.Test(t, func(t *testing.T) {
		server := sim.New(options)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go server.Run(ctx) //nolint:errcheck // it fails only on a poison prompt
		start := time.Now()
		var clients sync.WaitGroup
		for i := range n {
			clients.Go(func() {
				server.ServeHTTP(httptest.NewRecorder(), newRequest(ctx, chatPath, body))
				took[i] = time.Since(start).Round(time.Millisecond)
			})
		}
		clients.Wait()
	})
	slices.Sort(took)
	return took
}

func TestPace(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		options sim.Options
		tokens  int
		want    []time.Duration
	}{
		"step model":          {sim.Options{}, 100, []time.Duration{661 * ms}},
		"twice as fast":       {sim.Options{Speed: 2}, 100, []time.Duration{331 * ms}},
		"slowed by a fault":   {sim.Options{Faults: sim.Faults{Slowdown: 5}}, 100, []time.Duration{3306 * ms}},
		"one slot":            {sim.Options{Slots: 1}, 100, []time.Duration{661 * ms, 1323 * ms}},
		"service time":        {sim.Options{Slots: 2, ServiceTime: 200 * ms}, 30, []time.Duration{200 * ms, 200 * ms, 400 * ms}},
		"service time, short": {sim.Options{Slots: 1, ServiceTime: 200 * ms}, 1, []time.Duration{200 * ms, 400 * ms}},
		"full queue":          {sim.Options{Slots: 1, MaxQueue: 1, ServiceTime: 200 * ms}, 5, []time.Duration{0, 200 * ms, 400 * ms}},
	} {
		if got := durations(t, c.options, len(c.want), with(short, fields{"max_tokens": c.tokens})); !slices.Equal(got, c.want) {
			t.Errorf("%s: took %v, want %v", name, got, c.want)
		}
	}
}

func TestItLoadsBeforeItAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := sim.New(sim.Options{StartupDelay: time.Minute})
		for _, want := range []int{503, 503, 200} {
			reply := httptest.NewRecorder()
			if server.ServeHTTP(reply, newRequest(t.Context(), "/health", nil)); reply.Code != want {
				t.Errorf("/health is %d, want %d", reply.Code, want)
			}
			time.Sleep(30 * time.Second)
		}
	})
}

func TestAClientThatLeavesFreesItsSlot(t *testing.T) {
	for _, serviceTime := range []time.Duration{0, time.Hour} {
		r := sim.Start(t, sim.Options{Slots: 1, EarlyRole: true, ServiceTime: serviceTime})
		first, leave := open(t, r.URL, 100_000)
		if !reaches(first, `"delta":{"content"`) {
			t.Fatal("no first token")
		}
		second, leaveToo := open(t, r.URL, 100_000)
		if !reaches(second, `"role"`) {
			t.Fatal("no role chunk while queued")
		}
		testkit.Eventually(t, "one running and one waiting", func() bool {
			metrics := ask(t, r.URL+"/metrics", nil).Raw
			return strings.Contains(metrics, `running{engine="0",model_name="sim"} 1`) && strings.Contains(metrics, `waiting{engine="0",model_name="sim"} 1`)
		})
		leave()
		if !reaches(second, `"delta":{"content"`) {
			t.Fatal("the second request never started")
		}
		leaveToo()
		testkit.Eventually(t, "both to be released", func() bool { return r.Stats() == sim.Stats{Seen: 2, MostHeld: 2, Abandoned: 2} })
	}
}

func TestSomeFaultsSpareProbes(t *testing.T) {
	r := sim.Start(t, sim.Options{Speed: fast})
	for want, faults := range map[int]sim.Faults{500: {FailRequests: true}, 503: {QueueFull: true}, 200: {}} {
		r.SetFaults(faults)
		client, _ := call(t, r.URL+chatPath, short)
		probe, _ := call(t, r.URL+chatPath, short, "User-Agent", sim.ProbeAgent)
		if client != want || probe != http.StatusOK {
			t.Errorf("%+v: a client got %d and a probe %d, want %d and 200", faults, client, probe, want)
		}
	}
	if got := r.Stats(); got.Seen != 3 || got.Probes != 3 {
		t.Errorf("want 3 seen and 3 probes: %+v", got)
	}
}

func TestAPoisonPromptCrashesIt(t *testing.T) {
	r := sim.Start(t, sim.Options{Poison: "hemlock"})
	bystander, _ := open(t, r.URL, 100_000)
	if response, err := http.DefaultClient.Do(newRequest(t.Context(), r.URL+chatPath, fields{"messages": turns("a cup of hemlock")})); err == nil {
		response.Body.Close()
		t.Errorf("the poison prompt got %s", response.Status)
	}
	<-r.Stopped()
	if reaches(bystander, "[DONE]") || bystander.Err() == nil {
		t.Error("the other stream was not cut")
	}
}

func TestTheCommandHangsOnRequestAndDropsStreamsAtSIGTERM(t *testing.T) {
	p := testkit.StartSim(t, "--keep-alive", "10ms")
	ask(t, p.URL+"/sim/faults", fields{"hang": true})
	lines, _ := open(t, p.URL, 100_000)
	for range 20 {
		if !lines.Scan() || strings.HasPrefix(lines.Text(), "data:") {
			t.Fatalf("want only comments from a hung replica, got %q (%v)", lines.Text(), lines.Err())
		}
	}
	ask(t, p.URL+"/health", nil)
	if stats := ask(t, p.URL+"/sim/stats", nil); stats.Get("held").Int() != 1 || stats.Get("admin").Int() != 1 {
		t.Errorf("want one request held and one admin call: %s", stats.Raw)
	}
	ask(t, p.URL+"/sim/faults", fields{})
	if !reaches(lines, `"system_fingerprint":"simulated"`) {
		t.Fatal("no token after the hang")
	}

	if err := p.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	if reaches(lines, "[DONE]") || lines.Err() == nil {
		t.Error("the stream was not cut")
	}
	if err := p.Wait(); err != nil {
		t.Errorf("exit: %v\n%s", err, p.Output())
	}
}

func TestTheCommandRefusesBadFlags(t *testing.T) {
	for flags, want := range map[string]string{
		"":                          "--port is missing",
		"--port 70000":              "--port",
		"--port 0 --speed 0":        "--speed is 0",
		"--port 0 --slots 0":        "--slots is 0",
		"--port 0 --keep-alive -1s": "--keep-alive is -1s",
	} {
		p := testkit.Start(t, append([]string{testkit.Binary(t), "sim"}, strings.Fields(flags)...))
		if err := p.Wait(); err == nil || err.Error() != "exit status 2" || !strings.Contains(p.Output(), want) {
			t.Errorf("sim %s: %v, %q; want exit status 2 and %q", flags, err, p.Output(), want)
		}
	}
}
