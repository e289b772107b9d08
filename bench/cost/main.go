// Command cost measures what a router itself costs: CPU for a small call, a
// large call and a streamed chunk, added latency, and memory for open streams.
// It runs muster and its peers in turn before the same stand-in engine, all on
// loopback, with continuation and health checks on.
//
//	go build -o /tmp/muster ./cmd/muster && go run ./bench/cost -muster /tmp/muster
//
// The peers are haproxy, nginx, smg and vllm-router, where they are on PATH.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"muster/internal/slo"
)

type settings struct {
	muster  string
	only    string
	period  time.Duration
	rounds  int
	streams int
}

// A result is one router's figures. CPU is in microseconds.
type result struct {
	name                string
	small, large, chunk []float64 // one for each round
	p50, p99            time.Duration
	streamKB            float64
}

func main() {
	var s settings
	flag.StringVar(&s.muster, "muster", "muster", "the built muster")
	flag.StringVar(&s.only, "only", "", "routers to run, with commas between; default all that are installed")
	flag.DurationVar(&s.period, "period", 5*time.Second, "length of each load")
	flag.IntVar(&s.rounds, "rounds", 3, "turns of each router; CPU figures are their medians")
	flag.IntVar(&s.streams, "streams", 5000, "open streams for the memory figure")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, s)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "cost:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, s settings) error {
	if s.rounds < 1 || s.streams < 1 || s.period <= 0 {
		return errors.New("-rounds, -streams and -period must be positive")
	}
	engine, err := startEngine()
	if err != nil {
		return err
	}
	defer engine.close()
	var results []*result
	for round := range s.rounds {
		for _, r := range routers(s.muster) {
			if s.only != "" && !slices.Contains(strings.Split(s.only, ","), r.name) {
				continue
			}
			if round == 0 {
				results = append(results, &result{name: r.name})
			}
			i := slices.IndexFunc(results, func(got *result) bool { return got.name == r.name })
			if i < 0 {
				continue
			}
			fmt.Fprintf(os.Stderr, "round %d: %s\n", round+1, r.name)
			if err := turn(ctx, s, r, engine, results[i], round == 0); ctx.Err() != nil {
				return ctx.Err()
			} else if err != nil {
				fmt.Printf("%s was not measured: %v\n", r.name, err)
				results = slices.Delete(results, i, i+1)
			}
		}
	}
	return report(results, s)
}

// turn measures one router in a process of its own.
func turn(ctx context.Context, s settings, r router, engine *engine, into *result, first bool) error {
	p, err := r.start(ctx, engine.address)
	if err != nil {
		return err
	}
	defer p.stop()
	if first { // before other loads have grown its heap
		if into.streamKB, err = p.memoryPerStream(ctx, s.streams); err != nil {
			return err
		}
		if into.p50, into.p99, err = addedLatency(ctx, p.address, engine.address, s.period); err != nil {
			return err
		}
	}
	for _, load := range []struct {
		work work
		into *[]float64
	}{{smallCall, &into.small}, {largeCall, &into.large}, {stream, &into.chunk}} {
		cost, err := p.cpuPerUnit(ctx, load.work, s.period)
		if err != nil {
			return err
		}
		*load.into = append(*load.into, cost)
	}
	return nil
}

func report(results []*result, s settings) error {
	base := slices.IndexFunc(results, func(r *result) bool { return r.name == "haproxy" })
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintf(table, "router\tCPU, 2 KB call\tCPU, 400 KB call\tCPU, chunk\tadded p50\tadded p99\tmemory a stream, of %d\n", s.streams)
	for _, r := range results {
		fmt.Fprint(table, r.name)
		for i, cost := range r.medians() {
			fmt.Fprintf(table, "\t%.1f µs", cost)
			if base >= 0 {
				fmt.Fprintf(table, " (%.2f×)", cost/results[base].medians()[i])
			}
		}
		fmt.Fprintf(table, "\t%v\t%v\t%.0f KB\n", r.p50.Round(time.Microsecond), r.p99.Round(time.Microsecond), r.streamKB)
	}
	return table.Flush()
}

func (r *result) medians() [3]float64 {
	return [3]float64{slo.Percentile(r.small, 50), slo.Percentile(r.large, 50), slo.Percentile(r.chunk, 50)}
}
