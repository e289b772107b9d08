package main

import (
	"context"
	"fmt"
	"log"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"muster/bench/rig"
)

const (
	// Each round has one kill and one drain, and ends with a sample.
	rounds       = 10
	clients      = 64
	prompts      = 1000
	answerTokens = 8
	// rest outlasts the idle connections on both sides of the router, which last up to 8 s.
	rest = 9 * time.Second

	// Flat means that the router at rest ends within mostLeft of the goroutines and
	// descriptors that it began with, and that its memory ends within mostGrowth
	// of the second round's.
	mostLeft   = 8
	mostGrowth = 1.25
)

type sample struct{ goroutines, descriptors, resident float64 }

type soaking struct {
	router    *rig.Router
	questions []rig.Question
	tally     rig.Tally
	table     rig.Table
	samples   []sample
}

func soak(ctx context.Context, g *rig.Rig, streams int) (err error) {
	s := soaking{table: rig.Table{{"After", "Goroutines", "Descriptors", "Resident memory"}}}
	if s.questions, err = rig.Questions(ctx, prompts, answerTokens); err != nil {
		return err
	}
	command, err := g.SimCommand("--speed", "2")
	if err != nil {
		return err
	}
	if s.router, err = g.StartRouter(ctx, rig.Setup{Name: rig.Muster, Children: replicas, Command: command}); err != nil {
		return err
	}
	defer s.router.Close()
	if err := s.sample(ctx, "Starting, at rest", 2*time.Second); err != nil {
		return err
	}
	start := time.Now()
	for round := range rounds {
		if err := s.round(ctx, round, streams*(round+1)/rounds-s.tally.Sent); err != nil {
			return err
		}
		log.Printf("%d streams in %s", s.tally.Sent, rig.Time(time.Since(start)))
		if err := s.sample(ctx, fmt.Sprint(s.tally.Sent, " streams"), 0); err != nil {
			return err
		}
	}
	if err := s.sample(ctx, "The end, at rest", rest); err != nil {
		return err
	}
	return s.report(ctx, g)
}

// round sends n streams. It kills one replica a tenth of the way in, and drains
// another at the half. It returns once all serve again.
func (s *soaking) round(ctx context.Context, round, n int) error {
	status, err := s.router.Status(ctx)
	if err != nil {
		return err
	}
	killed, drained := status.Replicas[round%replicas], status.Replicas[(round+1)%replicas]
	if killed.PID <= 1 {
		return fmt.Errorf("%s has no process to kill: it is %s", killed.Name, killed.State)
	}
	var sent atomic.Int64
	group, running := errgroup.WithContext(ctx)
	for range clients {
		group.Go(func() error {
			for i := int(sent.Add(1)); i <= n && running.Err() == nil; i = int(sent.Add(1)) {
				switch i {
				case n / 10:
					group.Go(func() error { return syscall.Kill(killed.PID, syscall.SIGKILL) })
				case n / 2:
					group.Go(func() error { return s.drainAndResume(running, drained.Name) })
				}
				limited, cancel := context.WithTimeout(running, time.Minute)
				s.tally.Stream(limited, s.router.URL(), s.questions[i%prompts])
				cancel()
			}
			return running.Err()
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return s.router.AwaitServing(ctx)
}

func (s *soaking) drainAndResume(ctx context.Context, name string) error {
	if err := s.router.Do(ctx, "drain", name); err != nil {
		return err
	}
	return s.router.Do(ctx, "resume", name)
}

func (s *soaking) sample(ctx context.Context, label string, after time.Duration) error {
	if err := rig.Sleep(ctx, after); err != nil {
		return err
	}
	gauges, err := s.router.Gauges(ctx)
	if err != nil {
		return err
	}
	usage, err := s.router.Usage()
	if err != nil {
		return err
	}
	now := sample{gauges["go_goroutines"], gauges["process_open_fds"], usage.Resident}
	if now.goroutines == 0 || now.descriptors == 0 {
		return fmt.Errorf("muster's metrics lack go_goroutines or process_open_fds: %+v", now)
	}
	s.samples = append(s.samples, now)
	s.table.Add(label, strconv.Itoa(int(now.goroutines)), strconv.Itoa(int(now.descriptors)), rig.MB(now.resident))
	return nil
}

func (s *soaking) report(ctx context.Context, g *rig.Rig) error {
	status, err := s.router.Status(ctx)
	if err != nil {
		return err
	}
	s.table.Print()
	t, pool := &s.tally, status.Pools[0]
	fmt.Printf("%s streams were whole, through %d kills and %[2]d drains, with %d continuations and %d retries. The longest pause was %s.\n\n",
		rig.Of(t.Whole, t.Sent), rounds, pool.Counts.Continuations, pool.Counts.Retries, rig.Time(t.LongestPause))
	g.Judge(t.Wrong+t.Cut == 0, "%d had wrong text, %d were cut silently, and %d got an explicit error %s", t.Wrong, t.Cut, t.Failed, t.Example)
	g.Judge(pool.InFlight+pool.Waiting == 0, "%d requests are still counted", pool.InFlight+pool.Waiting)
	first, last := s.samples[0], s.samples[len(s.samples)-1]
	g.Judge(last.goroutines <= first.goroutines+mostLeft && last.descriptors <= first.descriptors+mostLeft,
		"at rest, %+.0f goroutines and %+.0f descriptors (at most %d more)", last.goroutines-first.goroutines, last.descriptors-first.descriptors, mostLeft)
	growth := s.samples[rounds].resident / s.samples[2].resident
	g.Judge(growth <= mostGrowth, "memory ends at %.2f times the second round's (at most %v)", growth, mostGrowth)
	return nil
}
