package drill

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"muster/internal/base/pause"
	"muster/internal/base/slo"
	"muster/internal/replica/pool"
	"muster/internal/step/drain"
	"muster/internal/traffic/load"
	"muster/internal/traffic/workload"
)

const (
	streamsPerReplica = 2
	// assumedConcurrency stands in where neither a measurement nor the engine gives one.
	assumedConcurrency = 8

	// A long stream asks for about longStreamTime of output after a short prompt.
	longStreamTime   = 2 * time.Second
	longStreamPrompt = 48
	longStreamTokens = 2048
	mostLongStreams  = 8
	// aimPatience bounds the wait for a long stream to start.
	aimPatience = 30 * time.Second
)

// streams is how many are kept open in place of a rate; zero if there is a rate.
func (d *drill) streams() int {
	if d.Peak > 0 {
		return 0
	}
	return d.strength * min(streamsPerReplica, max(cmp.Or(d.Concurrency, assumedConcurrency)/2, 1))
}

// startLoad tops real traffic up to the peak, or else keeps streams open.
func (t *trial) startLoad() {
	plan := load.Plan{Streams: t.streams(), Stop: t.enough}
	if t.Peak > 0 {
		plan.RateNow = func() float64 { rate, _ := t.topUp(); return rate }
		t.clients.Go(t.sendPaced)
	}
	t.clients.Go(func() { t.sender.Run(t.ctx, plan, t.seen.request) })
}

// longStreams is how many long streams fit beside the load without deciding its
// attainment: half of the room that is left while that many replicas serve.
func (t *trial) longStreams(serving int) int {
	inFlight := float64(t.streams()) + float64(t.Peak)*t.seen.usual().E2E.Seconds()
	room := float64(max(serving, 1)*cmp.Or(t.Concurrency, assumedConcurrency)) - 2*inFlight
	return min(max(int(room/2), 1), t.strength+1, mostLongStreams)
}

// longMix is the workload with a short prompt and a long answer. Half of the
// context stays free, since a continuation's text may count as more tokens.
func (t *trial) longMix() workload.Mix {
	mix := t.Traffic.Mix
	if mix.Embeddings() {
		return mix
	}
	tokens := min(int((longStreamTime+t.grace)/max(t.seen.usual().TPOT, time.Microsecond)), longStreamTokens)
	if length := t.sample.Identity.ContextLength; length > 0 {
		tokens = min(tokens, length/2-longStreamPrompt)
	}
	return workload.Mix{Path: mix.Path, Dialect: mix.Dialect, InputTokens: longStreamPrompt, OutputTokens: max(tokens, 16)}
}

// keepLong keeps n long streams open, so that a fault meets some at any load.
// It tells, without waiting, which replica each has started on. After stop, the
// open ones run to their end. They take the pool's kinds in turn.
func (t *trial) keepLong(n int) (started <-chan string, stop func()) {
	return t.keep(n, len(t.kinds) > 0)
}

func (t *trial) keep(n int, withKinds bool) (started <-chan string, stop func()) {
	replicas, mix := make(chan string, 1), t.longMix()
	keeping, stop := context.WithCancel(t.ctx)
	tell := func(soFar load.Result) {
		select {
		case replicas <- soFar.Replica:
		default:
		}
	}
	for range n {
		prompts := workload.NewPrompts(mix, t.Traffic.Model, rand.Uint64())
		t.clients.Go(func() {
			for keeping.Err() == nil {
				var result load.Result
				taken := false
				if withKinds {
					result, taken = t.sendKind(t.sender, t.nextKind(), tell)
				}
				if !taken {
					result = t.sender.Follow(t.ctx, prompts.Next(), time.Now(), tell)
				}
				if t.seen.longStream(result); result.Outcome != slo.Whole {
					pause.For(t.ctx, 5*lookEvery)
				}
			}
		})
	}
	return replicas, sync.OnceFunc(stop)
}

// aim chooses as the victim a replica that has just begun a long stream, or for
// calls that do not stream, one that holds a request. With managed set, it must
// be one that muster starts.
func (t *trial) aim(managed bool) (string, error) {
	eligible := func(name string) bool {
		now, _ := t.Pool.Status().Replica(name)
		return now.State == pool.Serving && now.InFlight > 0 &&
			(!managed || !slices.ContainsFunc(t.Fleet.Replicas, func(r drain.ReplicaStatus) bool { return r.Name == name && !r.Managed }))
	}
	started, stop := t.keep(min(t.longStreams(t.strength-1), 2), false)
	defer stop()
	var look <-chan time.Time
	if t.Traffic.Mix.Embeddings() {
		look = time.Tick(time.Millisecond)
	}
	giveUp := time.After(aimPatience + requestsPerPhase*t.seen.usual().E2E)
	for {
		var name string
		select {
		case name = <-started:
		case <-look:
			if replicas := t.Pool.Status().Replicas; len(replicas) > 0 {
				name = slices.MaxFunc(replicas, func(a, b pool.ReplicaStatus) int { return a.InFlight - b.InFlight }).Name
			}
		case <-giveUp:
			return "", unproved("no replica held a request for the fault to hit")
		case <-t.ctx.Done():
			return "", t.ctx.Err()
		}
		if eligible(name) {
			t.result.Replica = name
			t.loadKinds(name)
			return name, nil
		}
	}
}

// aimToLose is aim for a fault that takes the victim's streams off it. Where the
// engine cannot continue them, an error event is the promised end.
func (t *trial) aimToLose(managed bool) (string, error) {
	victim, err := t.aim(managed)
	r, _ := t.Pool.Status().Replica(victim)
	t.cutsStreams = !t.Traffic.Mix.Embeddings()
	if err == nil {
		t.seen.expect(lossOn(r, t.Traffic.Mix.Path))
	}
	return victim, err
}
