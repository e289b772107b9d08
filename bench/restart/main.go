// Command restart replaces muster three times in a row under streams, and prints the
// table of docs/evidence.md. It exits non-zero if muster misses a bar.
//
//	go run ./bench/restart [-store postgres://...]
package main

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"muster/bench/rig"
	"muster/internal/serve/api"
)

const (
	replicas     = 3
	restarts     = 3
	answerTokens = 64
	// simSpeed makes an answer take about answerTime.
	simSpeed   = "0.25"
	answerTime = 2 * time.Second
	// knockEvery paces the requests that each come on a new connection.
	knockEvery = 10 * time.Millisecond
	mostWait   = 500 * time.Millisecond
)

// A trial is what happens while the clients ask.
type trial struct {
	title    string
	restarts int
	kill     bool
}

var trials = []trial{{"No restart", 0, false}, {"Three restarts", restarts, false}, {"Three restarts, with a replica killed in the second", restarts, true}}

type result struct {
	streams, knocks rig.Tally
	longestRestart  time.Duration
	// restarted counts the replicas that ended with another process than they began with.
	restarted int
}

func main() {
	clients := flag.Int("clients", 60, "`number` of streams kept open")
	postgres := flag.String("store", "", "`URL` of an empty PostgreSQL database, to run every trial there too")
	rig.Main(func(ctx context.Context, g *rig.Rig) error {
		streams, err := rig.Questions(ctx, *clients, answerTokens)
		if err != nil {
			return err
		}
		knock, err := rig.Questions(ctx, 1, 1)
		if err != nil {
			return err
		}
		table := rig.Table{{"Store", "Trial", "Streams whole", "New connections answered", "Longest wait for a first token", "Longest pause", "Slowest restart", "Replicas restarted"}}
		var verdicts []func()
		for _, store := range slices.Compact([]string{"", *postgres}) {
			name := map[bool]string{true: "SQLite", false: "PostgreSQL"}[store == ""]
			for _, t := range trials {
				r, err := t.run(ctx, g, store, streams, knock[0])
				if err != nil {
					return fmt.Errorf("%s on %s: %w", t.title, name, err)
				}
				wait, took := max(r.streams.Slowest, r.knocks.Slowest), ""
				if t.restarts > 0 {
					took = rig.Time(r.longestRestart)
				}
				table.Add(name, t.title, rig.Of(r.streams.Whole, r.streams.Sent), rig.Of(r.knocks.Whole, r.knocks.Sent),
					rig.Time(wait), rig.Time(r.streams.LongestPause), took, fmt.Sprint(r.restarted))
				verdicts = append(verdicts, func() {
					whole := r.streams.Whole == r.streams.Sent && r.knocks.Whole == r.knocks.Sent
					g.Judge(whole && (r.restarted == 0 || t.kill && r.restarted == 1), "%s, %s: every answer is whole, and only a killed replica restarts %s%s",
						name, strings.ToLower(t.title), r.streams.Example, r.knocks.Example)
					g.Judge(wait < mostWait, "%s, %s: the longest wait is %s (under %s)", name, strings.ToLower(t.title), rig.Time(wait), rig.Time(mostWait))
				})
			}
		}
		table.Print()
		for _, judge := range verdicts {
			judge()
		}
		return nil
	})
}

func (t trial) run(ctx context.Context, g *rig.Rig, store string, streams []rig.Question, knock rig.Question) (*result, error) {
	binary, err := g.Binary()
	if err != nil {
		return nil, err
	}
	setup := rig.Setup{Name: rig.Muster, Children: replicas, Command: []string{binary, "sim", "--port", "{port}", "--speed", simSpeed}}
	if store != "" {
		setup.Flags = []string{"--store", store}
	}
	router, err := g.StartRouter(ctx, setup)
	if err != nil {
		return nil, err
	}
	defer router.Close()
	before, err := router.Status(ctx)
	if err != nil {
		return nil, err
	}

	r := new(result)
	var asking sync.WaitGroup
	sending, stop := context.WithCancel(ctx)
	defer asking.Wait()
	defer stop()
	for i, q := range streams {
		asking.Go(func() {
			// Spread out, so that a restart finds answers at every stage.
			for pause := answerTime * time.Duration(i) / time.Duration(len(streams)); rig.Sleep(sending, pause) == nil; pause = time.Millisecond {
				r.streams.Stream(ctx, router.URL(), q)
			}
		})
	}
	knock.Client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	asking.Go(func() {
		for rig.Sleep(sending, knockEvery) == nil {
			asking.Go(func() { r.knocks.Stream(ctx, router.URL(), knock) })
		}
	})
	if err := t.disturb(ctx, router, before, r); err != nil {
		return nil, err
	}
	stop()
	asking.Wait()
	after, err := router.Status(ctx)
	for _, was := range before.Replicas {
		if !slices.ContainsFunc(after.Replicas, func(now api.Replica) bool { return now.PID == was.PID }) {
			r.restarted++
		}
	}
	return r, err
}

func (t trial) disturb(ctx context.Context, router *rig.Router, before api.Status, r *result) error {
	if err := rig.Sleep(ctx, answerTime); err != nil {
		return err
	}
	for i := range t.restarts {
		if t.kill && i == 1 {
			defer time.AfterFunc(r.longestRestart/2, func() { _ = syscall.Kill(before.Replicas[0].PID, syscall.SIGKILL) }).Stop()
		}
		began := time.Now()
		if err := router.Do(ctx, "restart"); err != nil {
			return err
		}
		r.longestRestart = max(r.longestRestart, time.Since(began))
	}
	return rig.Sleep(ctx, 2*answerTime)
}
