// Command sizing checks the size step against the figures in docs/sizing.md,
// docs/files.md and docs/autoscaling.md. It exits non-zero if a bar is missed.
//
//	go run ./bench/sizing traces FOLDER   the public traces' peaks, and the autoscaling bars
//	go run ./bench/sizing rows            10 million rows: time, memory and growth
//	go run ./bench/sizing live            a pool sized by replay, under its trace, with a spare killed
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
)

func main() {
	log.SetFlags(0)
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	binary := flag.String("muster", "", "the muster `binary` (default: built from this module)")
	rows := flag.Int("rows", 10_000_000, "for rows: the larger `count`; the smaller is a tenth of it")
	trace := flag.String("trace", "", "for live: a trace `file`, of which the first -length is sent (default: generated bursts)")
	var live liveOptions
	flag.DurationVar(&live.length, "length", defaultLength, "for live: how long the trace is")
	flag.DurationVar(&live.budget, "budget", defaultBudget, "for live: how long to measure")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	dir, err := os.MkdirTemp("", "muster-sizing")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	b := &bench{binary: *binary, dir: dir}
	var part func() error
	switch {
	case flag.Arg(0) == "traces" && flag.NArg() == 2:
		part = func() error { return b.traces(ctx, flag.Arg(1)) }
	case flag.Arg(0) == "rows" && flag.NArg() == 1:
		part = func() error { return b.rows(ctx, *rows) }
	case flag.Arg(0) == "live" && flag.NArg() == 1:
		part = func() error { return b.live(ctx, *trace, live) }
	default:
		return errors.New("usage: sizing [flags] (traces FOLDER | rows | live)")
	}
	if b.binary == "" {
		b.binary = filepath.Join(dir, "muster")
		if out, err := exec.CommandContext(ctx, "go", "build", "-o", b.binary, "muster/cmd/muster").CombinedOutput(); err != nil {
			return fmt.Errorf("build muster: %w\n%s", err, out)
		}
	}
	if err := part(); err != nil {
		return err
	}
	if b.missed > 0 {
		return fmt.Errorf("bars missed: %d", b.missed)
	}
	return nil
}

// bench runs the real binary in a scratch folder, and keeps the score.
type bench struct {
	binary, dir string
	missed      int
}

func (b *bench) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, b.binary, append([]string{"--dir", filepath.Join(b.dir, "state")}, args...)...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	return cmd
}

// ask runs a muster command to its end, and decodes what it prints.
func ask[T any](ctx context.Context, b *bench, args ...string) (result T, _ *os.ProcessState, _ error) {
	cmd := b.command(ctx, append([]string{"--json"}, args...)...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return result, nil, fmt.Errorf("muster %s: %w\n%s", strings.Join(args, " "), err, &stderr)
	}
	err = json.Unmarshal(out, &result)
	return result, cmd.ProcessState, err
}

// judge prints one figure beside its bar.
func (b *bench) judge(met bool, format string, a ...any) {
	verdict := "ok    "
	if !met {
		verdict = "MISSED"
		b.missed++
	}
	fmt.Println(verdict, fmt.Sprintf(format, a...))
}
