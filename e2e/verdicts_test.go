package e2e

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"

	"muster/internal/serve/api"
	"muster/internal/testkit"
)

func TestRequestsThatHangCountAgainstThePool(t *testing.T) {
	t.Parallel()
	o, _, replicas := servePool(t, 2, testkit.SimCommand(t), "--target", "ttft=3s", "--per-replica", "50/s", "--concurrency", "2", "--stall-timeout", "1h")
	var status api.Status
	look := func() api.Pool {
		status = api.Status{}
		o.JSON(&status, "status")
		return status.Pools[0]
	}
	if p := look(); p.InsideTarget != nil || !*p.CanLoseOne {
		t.Fatalf("before any request: %+v", p)
	}
	for _, r := range replicas {
		send(t, syscall.SIGSTOP, r.PID)
		defer send(t, syscall.SIGCONT, r.PID)
	}
	var clients sync.WaitGroup
	defer clients.Wait()
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	const sent = 12
	for range sent {
		hold(ctx, t, &clients, status.ListenURL)
	}
	testkit.Eventually(t, "every request to be late", func() bool { return look().Recent.Judged() == sent })
	if p := look(); p.InsideTarget == nil || *p.InsideTarget || *p.CanLoseOne || p.Headroom != nil && *p.Headroom > 0 {
		t.Errorf("with every replica hung: %+v", p)
	}
	said := o.Run("status")
	t.Log(said)
	expectIn(t, said, "MISSED", "could not lose a replica")
	leave()
	testkit.Eventually(t, "the clients that gave up to stay misses", func() bool { r := look().Recent; return r.Ended == sent && r.Met == 0 })
}

func TestADrainDoesNotCallAFailedRequestFinished(t *testing.T) {
	t.Parallel()
	o, _, replicas := servePool(t, 1, testkit.SimCommand(t), "--stall-timeout", "1h", "--drain-timeout", "10m")
	var status api.Status
	o.JSON(&status, "status")
	var client sync.WaitGroup
	defer client.Wait()
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	send(t, syscall.SIGSTOP, replicas[0].PID)
	hold(ctx, t, &client, status.ListenURL)
	testkit.Eventually(t, "the request to be in flight", func() bool { o.JSON(&status, "status"); return status.Pools[0].InFlight == 1 })
	draining := o.Start("drain", replicas[0].Name)
	testkit.Eventually(t, "the drain to wait", func() bool { return strings.Contains(draining.Output(), "waiting for 1") })
	send(t, syscall.SIGKILL, replicas[0].PID)
	_ = draining.Wait() // its entry is what counts
	expectIn(t, o.Run("log", "--kind", "drain"), "0 of 1 request finished, 1 failed there")
}

// hold keeps one stream open until ctx ends.
func hold(ctx context.Context, t *testing.T, clients *sync.WaitGroup, url string) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url+"/v1/completions", strings.NewReader(`{"model":"sim","prompt":"a","stream":true}`))
	if err != nil {
		t.Fatal(err)
	}
	clients.Go(func() {
		if response, err := http.DefaultClient.Do(request); err == nil {
			defer response.Body.Close()
			<-ctx.Done()
		}
	})
}

// The new version passes the leader's probes, and rejects the long prompts that only the follower gets.
func routersJudgeACanary(t *testing.T, store string) {
	m := startMachines(t, 3)
	routers := serveRouters(t, store, 2, m.urls, m.flags()...)
	traffic := testkit.KeepStreaming(t, 3, testkit.Chat{URL: routers[1].server.URL, Prompt: strings.Repeat("word ", 600), Tokens: 8})
	ran := routers[0].Try(append([]string{"deploy", "--canary", "1m", "--"}, m.start("2 --context-length=512")...)...)
	traffic.Stop()
	expectIn(t, ran.Stderr, "rolled back", "seen by router")
	m.expectVersion(t, "1", routers...)
}
