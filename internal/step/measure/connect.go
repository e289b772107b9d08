package measure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/pause"
	"muster/internal/base/unit"
	"muster/internal/replica/engine"
	"muster/internal/traffic/wire"
)

const (
	defaultStartTimeout = 15 * time.Minute
	// absentAfter is how long a URL may refuse connections. The wait lets a
	// script start an engine and measure it at once.
	absentAfter = 3 * time.Second
	retryPause  = 100 * time.Millisecond
	waitNotice  = 10 * time.Second
)

// awaitReady waits until the engine says what it is and generates. An engine
// that muster started is waited for even while its port is closed.
func (j *Job) awaitReady(ctx context.Context, client *engine.Client) (engine.Identity, error) {
	limit := cmp.Or(j.StartTimeout, defaultStartTimeout)
	start, noticed := time.Now(), time.Now()
	waiting, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for {
		identity, err := client.Identify(waiting)
		if err == nil {
			if err = client.Generate(waiting); err == nil {
				return identity, nil
			}
		}
		switch {
		case ctx.Err() != nil:
			return identity, context.Cause(ctx)
		case invalid.Is(err):
			return identity, err
		case waiting.Err() != nil:
			return identity, fmt.Errorf("the engine was not ready after %s: %w; raise --start-timeout if it needs longer", unit.Seconds(limit), err)
		case time.Since(start) > absentAfter && !j.mayYetStart(err):
			return identity, fmt.Errorf("cannot measure %s: %w; check that an OpenAI-compatible engine runs there", j.subject(), err)
		case time.Since(noticed) > waitNotice:
			noticed = time.Now()
			j.say("waiting for the engine (%s so far): %v", unit.Seconds(time.Since(start).Round(time.Second)), err)
		}
		pause.For(waiting, retryPause)
	}
}

// mayYetStart tells an engine that is loading from one that is absent or broken.
func (j *Job) mayYetStart(err error) bool {
	reply, answered := errors.AsType[*wire.Error](err)
	if answered && (reply.Status == http.StatusServiceUnavailable || reply.Status == http.StatusTooManyRequests) {
		return true
	}
	return j.URL == "" && (!answered || reply.Status == http.StatusBadGateway)
}

// watchTraffic compares the engine's own count of its requests with ours until
// ctx ends, and returns the most that were someone else's. An engine's gauges
// lag, so they are held against our recent peak, and one reading is not believed.
func watchTraffic(ctx context.Context, client *engine.Client, subject *sockets) (strangers int) {
	interval := max(client.Identity().Kind.ScrapeInterval(), time.Second)
	var peaks [3]int
	var excesses []int
	for i := 0; ctx.Err() == nil; i++ {
		reading, err := client.Load(ctx)
		if errors.Is(err, engine.ErrNoMetrics) {
			break
		}
		ours, settled := subject.takePeak()
		peaks[i%len(peaks)] = ours
		if excess := reading.Running + reading.Waiting - slices.Max(peaks[:]); err == nil && settled && excess > 0 {
			excesses = append(excesses, excess)
		}
		pause.For(ctx, interval)
	}
	if len(excesses) < 2 {
		return 0
	}
	return slices.Max(excesses)
}
