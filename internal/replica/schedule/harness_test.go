package schedule

import (
	"strings"
	"testing"
	"time"

	"muster/internal/base/slo"
)

const ms = time.Millisecond

// rig drives a scheduler by hand, with the test playing the engines.
type rig struct {
	*Scheduler
	t   testing.TB
	now time.Duration
	// bound and refused are in the order in which Dispatch returned them.
	bound, refused []*Ticket
}

// oneSecond is a pool whose replicas prefill 4 bytes a token at 10,000
// tokens/s, so that each 40 bytes take a millisecond, under a 1 s TTFT.
var oneSecond = Config{Target: slo.Target{TTFT: time.Second}, PrefillPerS: 10_000}

func newRig(t testing.TB, config Config, replicas int) *rig {
	r := &rig{Scheduler: New(config), t: t}
	for id := range ReplicaID(replicas) {
		r.Add(id)
		r.Set(id, true, 1)
	}
	return r
}

// taking is a stream whose prefill takes d in the oneSecond pool.
func taking(d time.Duration) *Ticket {
	return &Ticket{Stream: true, Prompt: Prompt{Bytes: int(40 * d / ms)}}
}

// saying is a stream whose prompt is 4,000 bytes for each word.
func saying(words ...string) *Ticket {
	var text []byte
	for _, word := range words {
		text = append(text, strings.Repeat(word, 4000)[:4000]...)
	}
	return &Ticket{Stream: true, Prompt: HashPrompt(nil, text)}
}

func (r *rig) dispatch() {
	for _, t := range r.Dispatch(r.now) {
		if t.Err != nil {
			r.refused = append(r.refused, t)
		} else {
			r.bound = append(r.bound, t)
		}
	}
}

func (r *rig) submit(t *Ticket) *Ticket {
	t.Arrived = r.now
	r.Submit(r.now, t)
	r.dispatch()
	return t
}

// pass moves time on, dispatching whenever the scheduler asks to be woken.
func (r *rig) pass(d time.Duration) {
	end := r.now + d
	for at, ok := r.NextWake(r.now); ok && at <= end; at, ok = r.NextWake(r.now) {
		if at <= r.now {
			r.t.Fatalf("asked at %v to be woken at %v, which would spin", r.now, at)
		}
		r.now = at
		r.dispatch()
	}
	r.now = end
}

func (r *rig) firstToken(t *Ticket) {
	r.FirstToken(r.now, t)
	r.dispatch()
}

func (r *rig) finish(t *Ticket) {
	r.Finish(r.now, t, Usage{Whole: true})
	r.dispatch()
}

// answer runs one request from start to end, with a prefill of the given length.
func (r *rig) answer(t *Ticket, prefill time.Duration) ReplicaID {
	r.submit(t)
	r.pass(prefill)
	r.firstToken(t)
	r.finish(t)
	return t.Replica
}

// drain plays a pool of one replica of the oneSecond kind until nothing waits,
// and returns each ticket's time to its first token.
func (r *rig) drain() map[*Ticket]time.Duration {
	ttft := map[*Ticket]time.Duration{}
	for i := 0; i < len(r.bound); i++ {
		t := r.bound[i]
		r.pass(time.Duration(t.Prompt.Bytes) * ms / 40)
		ttft[t] = r.now - t.Arrived
		r.firstToken(t)
		r.finish(t)
	}
	return ttft
}

func (r *rig) inFlight() []int {
	counts := make([]int, len(r.replicas))
	for i, replica := range r.replicas {
		counts[i] = r.InFlight(replica.id)
	}
	return counts
}

func only(id ReplicaID) func(ReplicaID) bool { return func(got ReplicaID) bool { return got == id } }
