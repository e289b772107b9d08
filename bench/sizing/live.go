package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"muster/bench/rig"
	"muster/internal/base/slo"
	"muster/internal/step/measure"
	"muster/internal/step/size"
	"muster/internal/traffic/load"
	"muster/internal/traffic/workload"
)

const (
	defaultLength = 3 * time.Minute
	defaultBudget = 2 * time.Minute
	liveTarget    = "ttft=1s,tpot=200ms"
	mostReplicas  = 40
)

// simFlags make a replica slow enough that a small machine can host a pool of them.
var simFlags = []string{"--speed", "0.25", "--slots", "16"}

type liveOptions struct{ length, budget time.Duration }

// live measures one simulated replica through sockets, sizes a pool by replay,
// and sends it the trace. The plain sum's pool gets the same, for comparison.
func (b *bench) live(ctx context.Context, source string, o liveOptions) error {
	path := filepath.Join(b.Dir, "trace.csv")
	trace, err := writeTrace(path, source, o.length)
	if err != nil {
		return err
	}
	m, _, err := ask[measure.Measurement](ctx, b, slices.Concat(
		[]string{"measure", "--target", liveTarget, "--trace", path, "--budget", o.budget.String(), "--", b.binary, "sim", "--port", "{port}"}, simFlags)...)
	if err != nil {
		return err
	}
	fmt.Println(m.Summary())
	s, _, err := ask[size.Sizing](ctx, b, "size", "--demand", path, "--use-replay")
	if err != nil {
		return err
	}
	fmt.Printf("%s. The fit's error is %s.\n", s.Sum, size.Percent(s.Replay.Fit.Error))
	for _, warning := range s.Warnings {
		fmt.Println("warning:", warning)
	}
	if s.Replicas > mostReplicas {
		return fmt.Errorf("%d replicas are more than the %d that this benchmark starts; give a lighter trace", s.Replicas, mostReplicas)
	}
	const line = "%s, %d + 1 spare, killed: %s of %d requests met the target live, and %d got no whole answer (the replay said %s)"
	met, broken, err := b.send(ctx, s.Replicas, trace, &m)
	if err != nil {
		return err
	}
	b.Judge(1-met <= m.Target.MissShare(), line, "by replay", s.Base, size.Percent(met), len(trace.Requests), broken, size.Percent(s.Replay.Attainment))
	if plain := s.Replay.PlainBase; plain != s.Base {
		if met, broken, err = b.send(ctx, plain+1, trace, &m); err != nil {
			return err
		}
		fmt.Printf("       "+line+"\n", "by the sum", plain, size.Percent(met), len(trace.Requests), broken, size.Percent(s.Replay.PlainAttainment))
	}
	return nil
}

// writeTrace saves the start of a trace's times and lengths, or generated bursts.
func writeTrace(path, source string, length time.Duration) (*workload.Trace, error) {
	trace := burstyTrace(length)
	if source != "" {
		var err error
		if trace, err = workload.ReadTrace(source, workload.ReadOptions{}); err != nil {
			return nil, err
		}
	}
	var text strings.Builder
	text.WriteString("time_s,input_tokens,output_tokens\n")
	for _, r := range trace.Requests {
		if r.At < length {
			fmt.Fprintf(&text, "%.6f,%d,%d\n", r.At.Seconds(), r.InputTokens, r.OutputTokens)
		}
	}
	if err := os.WriteFile(path, []byte(text.String()), 0o600); err != nil {
		return nil, err
	}
	return workload.ReadTrace(path, workload.ReadOptions{})
}

// burstyTrace has 5 requests a second, and 25 for six seconds of each minute.
func burstyTrace(length time.Duration) *workload.Trace {
	trace, random := &workload.Trace{}, rand.New(rand.NewPCG(1, 1))
	for at := time.Duration(0); at < length; {
		trace.Requests = append(trace.Requests, workload.Request{At: at, InputTokens: 500 + random.IntN(2000), OutputTokens: 8 + random.IntN(32)})
		rate := 5.0
		if second := at % time.Minute / time.Second; second >= 24 && second < 30 {
			rate = 25
		}
		at += time.Duration(random.ExpFloat64() / rate * float64(time.Second))
	}
	return trace
}

// send plays the trace to a new pool, and kills one replica a tenth of the way
// in. The replicas are given by URL, so that muster does not replace it.
func (b *bench) send(ctx context.Context, replicas int, trace *workload.Trace, m *measure.Measurement) (met float64, broken int, err error) {
	sims, err := b.StartSims(ctx, replicas, simFlags...)
	if err != nil {
		return 0, 0, err
	}
	defer sims.Kill()
	router, err := b.StartRouter(ctx, rig.Setup{Name: rig.Muster, Replicas: sims.Addresses(), State: b.state()})
	if err != nil {
		return 0, 0, err
	}
	defer router.Close()
	killed := make(chan error, 1)
	defer time.AfterFunc(trace.Duration()/10, func() { killed <- sims[0].Signal(syscall.SIGKILL) }).Stop()
	sender := load.New(load.Options{URL: router.URL(), Model: m.Engine.Model, Mix: m.Mix})
	defer sender.Close()
	sender.Replay(ctx, trace, func(r load.Result) {
		if m.Target.Met(r.Sample) {
			met++
		} else if r.Outcome != slo.Whole {
			broken++
		}
	})
	if ctx.Err() != nil {
		return 0, 0, ctx.Err()
	}
	return met / float64(len(trace.Requests)), broken, <-killed
}
