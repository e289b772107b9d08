// Command sizing checks the size step against the figures in docs/evidence.md.
// It exits non-zero if a bar is missed.
//
//	go run ./bench/sizing traces FOLDER   the public traces' peaks, and the autoscaling bars
//	go run ./bench/sizing rows            10 million rows: time, memory and growth
//	go run ./bench/sizing live            a pool sized by replay, under its trace, with a spare killed
//	go run ./bench/sizing agents FOLDER   pools sized for the public agent sessions, against the smallest that hold
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"muster/bench/rig"
)

func main() {
	rows := flag.Int("rows", 10_000_000, "for rows: the larger `count`; the smaller is a tenth of it")
	trace := flag.String("trace", "", "for live: a trace `file`, of which the first -length is sent (default: generated bursts)")
	var live liveOptions
	flag.DurationVar(&live.length, "length", defaultLength, "for live: how long the trace is")
	flag.DurationVar(&live.budget, "budget", defaultBudget, "for live and agents: how long to measure")
	measured := flag.String("measured", "", "for agents: a state `folder` that has the measurement already")
	rig.Main(func(ctx context.Context, g *rig.Rig) (err error) {
		b := &bench{Rig: g, measured: *measured}
		var part func() error
		switch {
		case flag.Arg(0) == "traces" && flag.NArg() == 2:
			part = func() error { return b.traces(ctx, flag.Arg(1)) }
		case flag.Arg(0) == "rows" && flag.NArg() == 1:
			part = func() error { return b.rows(ctx, *rows) }
		case flag.Arg(0) == "live" && flag.NArg() == 1:
			part = func() error { return b.live(ctx, *trace, live) }
		case flag.Arg(0) == "agents" && flag.NArg() == 2:
			part = func() error { return b.agents(ctx, flag.Arg(1), live) }
		default:
			return errors.New("usage: sizing [flags] (traces FOLDER | rows | live | agents FOLDER)")
		}
		if b.binary, err = g.Binary(); err != nil {
			return err
		}
		return part()
	})
}

// bench runs the real binary in one state folder.
type bench struct {
	*rig.Rig
	binary, measured string
}

func (b *bench) state() string { return cmp.Or(b.measured, filepath.Join(b.Dir, "state")) }

// ask runs a muster command to its end, and decodes what it prints.
func ask[T any](ctx context.Context, b *bench, args ...string) (result T, _ *os.ProcessState, _ error) {
	cmd := exec.CommandContext(ctx, b.binary, append([]string{"--dir", b.state(), "--json"}, args...)...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return result, nil, fmt.Errorf("muster %s: %w\n%s", strings.Join(args, " "), err, &stderr)
	}
	err = json.Unmarshal(out, &result)
	return result, cmd.ProcessState, err
}
