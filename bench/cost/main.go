// Command cost measures what a router itself costs: CPU for a small call, a
// large call and a streamed chunk, added latency, and memory for open streams.
// It runs muster and its peers in turn before the same stand-in engine, all on
// loopback, with continuation and health checks on.
//
//	go run ./bench/cost
//
// The peers are haproxy, nginx, smg and vllm-router, where they are on PATH.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"slices"
	"time"

	"muster/bench/rig"
	"muster/internal/base/slo"
)

type settings struct {
	only    string
	period  time.Duration
	rounds  int
	streams int
	target  string
	tls     bool
}

// A result is one router's figures. CPU is in microseconds.
type result struct {
	rig.Setup
	small, large, chunk []float64 // one for each round
	p50, p99            time.Duration
	streamKB            float64
	err                 error
}

func main() {
	var s settings
	flag.StringVar(&s.only, "only", "", "`routers` to run, with commas between (default: all)")
	flag.DurationVar(&s.period, "period", 1500*time.Millisecond, "length of each load")
	flag.IntVar(&s.rounds, "rounds", 5, "turns of each router; CPU figures are their medians")
	flag.IntVar(&s.streams, "streams", 5000, "open streams for the memory figure")
	flag.StringVar(&s.target, "target", "", "latency `limits` for muster to route by, such as ttft=2s,tpot=80ms")
	flag.BoolVar(&s.tls, "tls", false, "serve clients over TLS; only muster, haproxy and nginx then run, and no bar applies")
	rig.Main(s.run)
}

func (s *settings) run(ctx context.Context, g *rig.Rig) error {
	var results []*result
	for _, setup := range append([]rig.Setup{{Name: rig.HAProxy, Lean: true}, {Name: rig.Muster}, {Name: rig.Nginx}}, rig.Gateways...) {
		if setup.Policy == "power_of_two" {
			setup.Policy = "round_robin" // the other will not start with one replica
		}
		if setup.TLS = s.tls; setup.Name == rig.Muster && s.target != "" {
			setup.Flags = []string{"--target", s.target}
		}
		if rig.Chosen(s.only, setup.Name) && (!s.tls || setup.Policy == "") {
			results = append(results, &result{Setup: setup})
		}
	}
	if s.rounds < 1 || s.streams < 1 || s.period <= 0 || len(results) == 0 {
		return errors.New("-rounds, -streams and -period must be positive, and -only must name a router")
	}
	turns := slices.Repeat([]func(context.Context, *rig.Rig, *engine, *result) error{s.price}, s.rounds)
	engine, err := startEngine()
	if err != nil {
		return err
	}
	defer engine.close()
	for i, turn := range append(turns, s.weigh) {
		for _, r := range results {
			if r.err != nil {
				continue
			}
			log.Printf("turn %s: %s", rig.Of(i+1, s.rounds+1), r.Label())
			if r.err = turn(ctx, g, engine, r); ctx.Err() != nil {
				return ctx.Err()
			} else if r.err != nil {
				log.Print(r.err)
			}
		}
	}
	s.report(g, results)
	return nil
}

// start returns the router after a short warm-up.
func (r *result) start(ctx context.Context, g *rig.Rig, engine *engine) (*rig.Router, error) {
	r.Replicas = []string{engine.address}
	p, err := g.StartRouter(ctx, r.Setup)
	if err != nil {
		return nil, err
	}
	if _, err := smallCall.drive(ctx, p.Clients, 200*time.Millisecond); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// weigh measures latency and memory. It has a process to itself, so that no load
// has grown the heap, and closing the streams adds to no CPU figure.
func (s *settings) weigh(ctx context.Context, g *rig.Rig, engine *engine, into *result) error {
	p, err := into.start(ctx, g, engine)
	if err != nil {
		return err
	}
	defer p.Close()
	if into.p50, into.p99, err = addedLatency(ctx, p.Clients, engine.address, s.period); err != nil {
		return err
	}
	into.streamKB, err = memoryPerStream(ctx, p, s.streams)
	return err
}

// price measures each load's CPU once, in a new process.
func (s *settings) price(ctx context.Context, g *rig.Rig, engine *engine, into *result) error {
	p, err := into.start(ctx, g, engine)
	if err != nil {
		return err
	}
	defer p.Close()
	withIDs := engine.withIDs.Load()
	for _, load := range []struct {
		work work
		into *[]float64
	}{{smallCall, &into.small}, {largeCall, &into.large}, {stream, &into.chunk}} {
		cost, err := cpuPerUnit(ctx, p, load.work, s.period)
		if err != nil {
			return err
		}
		*load.into = append(*load.into, cost)
	}
	if into.Name == rig.Muster && engine.withIDs.Load() == withIDs {
		return errors.New("muster did not collect token ids, so the chunk's figure would flatter it")
	}
	return nil
}

var (
	loadNames = [3]string{"2 KB call", "400 KB call", "chunk"}
	// mostOverHAProxy is muster's bar for each load's CPU.
	mostOverHAProxy = [3]float64{1.5, 2, 1.5}
)

const mostStreamKB = 100

func measured(results []*result, name string) *result {
	if i := slices.IndexFunc(results, func(r *result) bool { return r.Name == name && r.err == nil }); i >= 0 {
		return results[i]
	}
	return nil
}

func (s *settings) report(g *rig.Rig, results []*result) {
	base := measured(results, rig.HAProxy)
	table := rig.Table{{"Router", "CPU, " + loadNames[0], loadNames[1], loadNames[2], "Added latency, p50", "p99", fmt.Sprintf("Memory a stream, of %d", s.streams)}}
	for _, r := range results {
		if r.err != nil {
			table.AddFailure(r.Label(), r.err)
			continue
		}
		row := []string{r.Label()}
		for i, cost := range r.medians() {
			cell := fmt.Sprintf("%.1f µs", cost)
			if base != nil {
				cell += fmt.Sprintf(" (%.2f×)", cost/base.medians()[i])
			}
			row = append(row, cell)
		}
		table.Add(append(row, fmt.Sprintf("%d µs", r.p50.Microseconds()), fmt.Sprintf("%d µs", r.p99.Microseconds()), fmt.Sprintf("%.0f KB", r.streamKB))...)
	}
	table.Print()
	if ours := measured(results, rig.Muster); ours != nil && !s.tls {
		judge(g, ours, results)
	} else if ours == nil && rig.Chosen(s.only, rig.Muster) {
		g.Judge(false, "muster was not measured")
	}
}

func judge(g *rig.Rig, ours *result, results []*result) {
	for i, cost := range ours.medians() {
		if base := measured(results, rig.HAProxy); base != nil {
			ratio := cost / base.medians()[i]
			g.Judge(ratio <= mostOverHAProxy[i], "%s: %.2f times HAProxy's CPU (at most %v)", loadNames[i], ratio, mostOverHAProxy[i])
		}
		for _, peer := range results {
			if peer.Policy != "" && peer.err == nil {
				g.Judge(cost < peer.medians()[i], "%s: %.2f times the CPU of %s (under 1)", loadNames[i], cost/peer.medians()[i], peer.Label())
			}
		}
	}
	g.Judge(ours.streamKB < mostStreamKB, "%.0f KB a stream (under %d)", ours.streamKB, mostStreamKB)
}

func (r *result) medians() [3]float64 {
	return [3]float64{slo.Percentile(r.small, 50), slo.Percentile(r.large, 50), slo.Percentile(r.chunk, 50)}
}
