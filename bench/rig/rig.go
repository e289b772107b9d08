// Package rig is what the live benchmarks share: it starts replicas, muster and
// its peers as processes on loopback, checks answers, and prints tables.
package rig

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Rig is one run of a benchmark: its scratch folder and its score.
type Rig struct {
	// Dir is removed when the run ends.
	Dir string
	// Binary is the path of muster, built on first use unless -muster gave one.
	Binary func() (string, error)
	// Patience bounds each wait for a process that is started from now on.
	Patience time.Duration

	missed int
}

// Main parses the flags, runs a benchmark until it ends or is interrupted, and
// exits non-zero if it failed or missed a bar.
func Main(benchmark func(context.Context, *Rig) error) {
	log.SetFlags(0)
	binary := flag.String("muster", "", "the muster `binary` (default: built from this module)")
	flag.Parse()
	if err := run(*binary, benchmark); err != nil {
		log.Fatal(err)
	}
}

func run(binary string, benchmark func(context.Context, *Rig) error) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	dir, err := os.MkdirTemp("", "muster-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	g := &Rig{Dir: dir, Patience: 2 * time.Minute, Binary: sync.OnceValues(func() (string, error) {
		if binary != "" {
			return exec.LookPath(binary)
		}
		built := filepath.Join(dir, "muster")
		if out, err := exec.CommandContext(ctx, "go", "build", "-o", built, "muster/cmd/muster").CombinedOutput(); err != nil {
			return "", fmt.Errorf("build muster: %w\n%s", err, out)
		}
		return built, nil
	})}
	if err := benchmark(ctx, g); ctx.Err() != nil {
		return errors.New("interrupted")
	} else if err != nil {
		return err
	}
	if g.missed > 0 {
		return fmt.Errorf("bars missed: %d", g.missed)
	}
	return nil
}

// Judge prints one figure beside its bar.
func (g *Rig) Judge(met bool, format string, a ...any) {
	verdict := "ok    "
	if !met {
		verdict = "MISSED"
		g.missed++
	}
	fmt.Println(verdict, fmt.Sprintf(format, a...))
}

// Chosen reports whether a list with commas between names the name, or is empty.
func Chosen(list, name string) bool {
	return list == "" || strings.Contains(","+list+",", ","+name+",")
}

// Sleep waits for the time to pass, or for ctx to end.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}
