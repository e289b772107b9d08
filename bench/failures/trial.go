package main

import (
	"context"
	"sync"
	"time"

	"muster/bench/rig"
	"muster/internal/testkit"
)

const (
	replicas     = 3
	clients      = 60
	answerTokens = 64
	// simSpeed makes an answer take about answerTime.
	simSpeed   = "0.25"
	answerTime = 2 * time.Second
	// peerTimeout is muster's own bar for a hang. The peers have no other way to
	// notice one, and in service it would also end every call that takes longer.
	peerTimeout = 10 * time.Second
	// clientTimeout leaves a peer the time to retry after its timeout.
	clientTimeout = 30 * time.Second
)

// A trial is one router under one fault. It has no tally if it was not tried.
type trial struct {
	tally *rig.Tally
	err   error
}

// tryAll returns a trial for each of routers.
func (f fault) tryAll(ctx context.Context, g *rig.Rig, questions []rig.Question) []trial {
	trials := make([]trial, len(routers))
	var running sync.WaitGroup
	for i, name := range routers {
		if f.musterOnly && name != rig.Muster {
			continue
		}
		running.Go(func() { trials[i].tally, trials[i].err = f.try(ctx, g, name, questions) })
		if !f.stalls {
			running.Wait()
		}
	}
	running.Wait()
	return trials
}

// try injects the fault once every client is under way. The clients go on asking
// for a second after it, and then wait for what they have open.
func (f fault) try(ctx context.Context, g *rig.Rig, name string, questions []rig.Question) (*rig.Tally, error) {
	flags := []string{"--speed", simSpeed}
	if f.kinds != nil {
		flags = append(flags, testkit.AgentSim...)
	}
	sims, err := g.StartSims(ctx, replicas, flags...)
	if err != nil {
		return nil, err
	}
	defer sims.Kill()
	router, err := g.StartRouter(ctx, rig.Setup{Name: name, Replicas: sims.Addresses(), Timeout: peerTimeout})
	if err != nil {
		return nil, err
	}
	defer router.Close()

	tally := new(rig.Tally)
	ask := tally.Stream
	if f.calls {
		ask = tally.Call
	}
	var asking sync.WaitGroup
	defer asking.Wait()
	sending, stop := context.WithCancel(ctx)
	defer stop()
	for i, q := range questions {
		asking.Go(func() {
			// Spread out, so that the fault finds answers at every stage.
			for pause := answerTime * time.Duration(i) / clients; rig.Sleep(sending, pause) == nil; pause = time.Millisecond {
				limited, cancel := context.WithTimeout(ctx, clientTimeout)
				ask(limited, router.URL(), q)
				cancel()
			}
		})
	}
	if err := rig.Sleep(ctx, answerTime); err != nil {
		return nil, err
	}
	if err := f.inject(ctx, router, sims); err != nil {
		return nil, err
	}
	return tally, rig.Sleep(ctx, answerTime/2)
}
