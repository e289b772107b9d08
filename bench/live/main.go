// Command live compares routing through real sockets: muster beside HAProxy's
// leastconn and the gateways smg and vllm-router, each in two policies. It plays
// bursts of a public trace to simulated replicas, and conversations to real
// llama-server replicas. On request it plays agents' sessions in a closed loop, to
// simulated replicas or to real vLLM. It exits non-zero if muster misses a bar.
//
//	go run ./bench/live [-only bursts|conversations|agents|vllm] [-model FILE.gguf] TRACES_FOLDER
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"slices"
	"time"

	"muster/bench/rig"
	"muster/internal/base/slo"
	"muster/internal/traffic/load"
)

var target = slo.Target{TTFT: time.Second, TPOT: 100 * time.Millisecond}

var contenders = append([]rig.Setup{{Name: rig.Muster, Flags: []string{"--target", target.String()}}, {Name: rig.HAProxy}}, rig.Gateways...)

type settings struct {
	only, routers, model string
	bursts, parallel     int
	vllmPorts            string
	speed                float64
	length               time.Duration
	seed                 uint64
}

func main() {
	var s settings
	flag.StringVar(&s.only, "only", "", "run one `part`: bursts, conversations, agents or vllm (default: the first two)")
	flag.StringVar(&s.routers, "routers", "", "`routers` to run, with commas between (default: all)")
	flag.IntVar(&s.bursts, "bursts", 4, "`count` of bursts, taken evenly from the trace")
	flag.IntVar(&s.parallel, "parallel", 2, "`routers` that play a burst or agents at once, each on its own replicas")
	flag.StringVar(&s.model, "model", "", "GGUF `file` for the conversations (default: a tiny random model)")
	flag.Float64Var(&s.speed, "speed", 20, "`factor` by which the agents' time runs faster")
	flag.DurationVar(&s.length, "length", 80*time.Second, "how long each router has the agents")
	flag.StringVar(&s.vllmPorts, "vllm-ports", "", "`ports` on loopback of vLLM replicas that already run, with commas between (default: start two)")
	flag.Uint64Var(&s.seed, "seed", 1, "`number` that picks the agents' sessions")
	rig.Main(s.run)
}

func (s *settings) run(ctx context.Context, g *rig.Rig) error {
	agents := map[string]func(context.Context, *rig.Rig, string) error{"agents": s.playAgents, "vllm": s.crowdVLLM}[s.only]
	if agents != nil && flag.NArg() == 1 && s.speed > 0 && s.length > 0 && s.parallel > 0 {
		return agents(ctx, g, flag.Arg(0))
	}
	bursts, talks := rig.Chosen(s.only, "bursts"), rig.Chosen(s.only, "conversations")
	if bursts && flag.NArg() != 1 || !bursts && !talks || s.bursts < 1 || s.parallel < 1 || len(s.entrants()) == 0 {
		return errors.New("usage: live [flags] TRACES_FOLDER; -h lists the flags")
	}
	if bursts {
		if err := s.playBursts(ctx, g, flag.Arg(0)); err != nil {
			return err
		}
	}
	if talks {
		return s.holdConversations(ctx, g)
	}
	return nil
}

// An entrant is a router with what its clients saw, or why it could not be run.
type entrant struct {
	rig.Setup
	results []load.Result
	err     error
}

func (s *settings) entrants() (entrants []*entrant) {
	for _, setup := range contenders {
		if rig.Chosen(s.routers, setup.Name) {
			entrants = append(entrants, &entrant{Setup: setup})
		}
	}
	return entrants
}

// play starts cold replicas and a cold router, and hands work a sender to it.
func (e *entrant) play(ctx context.Context, g *rig.Rig, replicas int, command []string, options load.Options, work func(*load.Sender)) error {
	engines, err := g.StartReplicas(ctx, replicas, command)
	if err != nil {
		return err
	}
	defer engines.Kill()
	e.Replicas = engines.Addresses()
	router, err := g.StartRouter(ctx, e.Setup)
	if err != nil {
		return err
	}
	defer router.Close()
	options.URL, options.Timeout = router.URL(), 2*time.Minute
	sender := load.New(options)
	defer sender.Close()
	work(sender)
	return ctx.Err()
}

func (e *entrant) count(counts func(load.Result) bool) (n int) {
	for _, r := range e.results {
		if counts(r) {
			n++
		}
	}
	return n
}

func missed(r load.Result) bool { return !target.Met(r.Sample) }

func broken(r load.Result) bool { return r.Outcome != slo.Whole }

// ran reports whether the entrant has figures, and adds its row if it has none.
// It logs what went wrong.
func (e *entrant) ran(table *rig.Table) bool {
	if e.err != nil {
		log.Printf("%s: %v", e.Label(), e.err)
		table.AddFailure(e.Label(), e.err)
	} else if i := slices.IndexFunc(e.results, broken); i >= 0 {
		log.Printf("%s: the first answer that was not whole: %s", e.Label(), e.results[i].Error)
	}
	return e.err == nil
}

// ttft is a percentile over the whole answers.
func (e *entrant) ttft(percent float64) string {
	var times []time.Duration
	for _, r := range e.results {
		if !broken(r) {
			times = append(times, r.TTFT)
		}
	}
	return rig.Time(slo.Percentile(times, percent))
}
