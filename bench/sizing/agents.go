package main

import (
	"context"
	"fmt"
	"math"
	"path/filepath"
	"strconv"

	"muster/bench/rig"
	"muster/internal/base/slo"
	"muster/internal/replica/schedule"
	"muster/internal/replica/sim"
	"muster/internal/step/measure"
	"muster/internal/step/measure/sessions"
	"muster/internal/step/size"
	"muster/internal/traffic/workload"
)

const (
	agentsFile   = "agent-sessions.jsonl.gz"
	agentsTarget = "ttft=10s,tpot=100ms"
	// mostLarger is how much larger than the smallest that holds a pool may be.
	mostLarger = 1.25
)

// agents measures a simulated replica through sockets on the public sessions, and
// sizes pools from that. It then plays all the sessions on the replica's true
// costs, with other seeds and no margin, to find the smallest pool that holds.
func (b *bench) agents(ctx context.Context, folder string, o liveOptions) error {
	path := filepath.Join(folder, agentsFile)
	trace, err := workload.ReadSessions(path)
	if err != nil {
		return err
	}
	args := []string{"measure", "--target", agentsTarget, "--trace", path, "--budget", o.budget.String(), "--", b.binary, "sim", "--port", "{port}"}
	if b.measured != "" {
		args = []string{"measure", "show"}
	}
	m, _, err := ask[measure.Measurement](ctx, b, args...)
	if err != nil {
		return err
	}
	fmt.Printf("%s It took %s.\n\n", m.Summary(), m.Took)
	all := workload.FitSessions(trace.Sessions, m.Engine.ContextLength)
	table := rig.Table{{"Target", "Sessions", "Sized", "Smallest that holds", "Ratio", "Turns inside the target, spare killed"}}
	met := true
	for _, text := range []string{m.Target.String(), "ttft=20s,tpot=100ms"} {
		target, err := slo.ParseTarget(text)
		if err != nil {
			return err
		}
		truth := sessions.Load{Replica: sim.H100(), Sessions: all, Config: m.Routing(schedule.Work), Allowance: 1, Misses: 300, Seed: 7}
		if target != m.Target {
			truth.Config.Target, truth.Config.Concurrency, text = target, 0, text+" (what-if)"
		}
		player := truth.Player()
		for _, peak := range []int{16, 40, 100} {
			s, _, err := ask[size.Sizing](ctx, b, "size", "--dry-run", "--peak-sessions", strconv.Itoa(peak), "--target", target.String())
			if err != nil {
				return err
			}
			sized := player.Play(ctx, peak, s.Replicas, 1)
			smallest, _ := player.Needed(ctx, peak, 1, s.Replicas-1, 2, 4*s.Replicas)
			ratio := float64(s.Replicas) / float64(smallest)
			met = met && 1-sized.Overall() <= target.MissShare() && ratio <= mostLarger
			table.Add(text, strconv.Itoa(peak), strconv.Itoa(s.Replicas), strconv.Itoa(smallest), fmt.Sprintf("%.2f", ratio),
				fmt.Sprintf("%.2f%%", math.Floor(1e4*sized.Overall())/100))
		}
	}
	table.Print()
	b.Judge(met, "every pool holds its target with its spare killed, and is at most %g times the smallest that does (simulated)", mostLarger)
	return ctx.Err()
}
