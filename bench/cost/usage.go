package main

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"muster/bench/rig"
)

// cpuPerUnit is the router's user and system time, in microseconds, for each
// unit of the work.
func cpuPerUnit(ctx context.Context, p *rig.Router, w work, period time.Duration) (float64, error) {
	before, err := p.Usage()
	if err != nil {
		return 0, err
	}
	units, err := w.drive(ctx, p.Clients, period)
	if err != nil {
		return 0, err
	}
	after, err := p.Usage()
	if err != nil {
		return 0, err
	}
	return (after.CPU - before.CPU).Seconds() * 1e6 / float64(units), nil
}

// memoryPerStream is the growth of the router's resident memory, in KB, for each
// of n open streams.
func memoryPerStream(ctx context.Context, p *rig.Router, n int) (float64, error) {
	before, err := p.Usage()
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	opening, ctx := errgroup.WithContext(ctx)
	opening.SetLimit(128)
	clients := make([]*client, n)
	defer func() {
		for _, c := range clients {
			if c != nil {
				_ = c.conn.Close()
			}
		}
	}()
	for i := range clients {
		opening.Go(func() (err error) {
			if err = ctx.Err(); err == nil {
				clients[i], err = hold(p.Clients)
			}
			return err
		})
	}
	if err := opening.Wait(); err != nil {
		return 0, fmt.Errorf("open %d streams: %w", n, err)
	}
	after, err := p.Usage()
	if err != nil {
		return 0, err
	}
	return (after.Resident - before.Resident) / 1024 / float64(n), nil
}
