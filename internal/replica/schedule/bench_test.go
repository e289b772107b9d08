package schedule

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"muster/internal/base/slo"
)

// BenchmarkQueue times all that the scheduler does for one request (Submit,
// FirstToken and Finish, each followed by Dispatch and NextWake) while others
// wait. Prompts are 2 to 30 KB, share a system prompt, and half repeat an
// earlier one. Every replica is busy, so triage runs throughout.
func BenchmarkQueue(b *testing.B) {
	for _, c := range []struct{ replicas, waiting, callers int }{{26, 100, 1}, {256, 1000, 1}, {256, 1000, 100}, {256, 0, 1}} {
		b.Run(fmt.Sprintf("replicas=%d/waiting=%d/callers=%d", c.replicas, c.waiting, c.callers), func(b *testing.B) {
			q := newBusyPool(b, c.replicas, c.callers)
			for range 20 * c.replicas {
				q.turn(c.waiting)
			}
			waiting := 0
			b.ReportAllocs()
			for b.Loop() {
				q.turn(c.waiting)
				waiting += q.Waiting()
			}
			b.ReportMetric(float64(waiting)/float64(b.N), "waiting")
		})
	}
}

// busyPool plays engines that prefill 40 bytes a millisecond, one prompt at a time.
type busyPool struct {
	*rig
	random  *rand.Rand
	callers []string
	spare   []*Ticket
	// Each bound ticket's Owner is the time of its first token, and running is in that order.
	running []*Ticket
	freeAt  []time.Duration
	serial  uint64
}

func newBusyPool(b *testing.B, replicas, callers int) *busyPool {
	config := Config{Target: slo.Target{TTFT: 2 * time.Second}, PrefillPerS: 10_000, MaxQueue: 2000}
	q := &busyPool{rig: newRig(b, config, replicas), random: rand.New(rand.NewPCG(1, 2)), freeAt: make([]time.Duration, replicas)}
	for i := range callers {
		q.callers = append(q.callers, fmt.Sprint("caller-", i))
	}
	return q
}

func (q *busyPool) turn(waiting int) {
	for q.Waiting() < waiting || len(q.running) == 0 {
		q.arrive()
	}
	t := q.running[0]
	q.running = q.running[:copy(q.running, q.running[1:])]
	q.now = max(q.now, time.Duration(t.Owner))
	q.FirstToken(q.now, t)
	q.settle()
	q.Finish(q.now, t, Usage{Whole: true})
	q.settle()
	q.spare = append(q.spare, t)
}

func (q *busyPool) arrive() {
	if len(q.spare) == 0 {
		q.spare = append(q.spare, &Ticket{})
	}
	t := q.spare[len(q.spare)-1]
	q.spare = q.spare[:len(q.spare)-1]
	q.serial++
	conversation := q.serial - uint64(q.random.IntN(2)*q.random.IntN(2000))
	blocks := t.Prompt.Blocks[:0]
	for i := range uint64(4 + q.random.IntN(57)) {
		blocks = append(blocks, min(i/2, 1)*conversation<<8|i)
	}
	*t = Ticket{
		Caller: q.callers[q.random.IntN(len(q.callers))], Stream: true, Arrived: q.now,
		Prompt: Prompt{Bytes: len(blocks) * BlockBytes, Blocks: blocks},
	}
	q.Submit(q.now, t)
	q.settle()
}

func (q *busyPool) settle() {
	for _, t := range q.Dispatch(q.now) {
		if t.Err != nil {
			q.t.Fatal(t.Err)
		}
		q.freeAt[t.Replica] = max(q.freeAt[t.Replica], q.now) + time.Duration(t.match.size(t.Prompt, t.on).fresh)*ms/40
		t.Owner, q.running = int64(q.freeAt[t.Replica]), append(q.running, t)
		for i := len(q.running) - 1; i > 0 && q.running[i-1].Owner > t.Owner; i-- {
			q.running[i], q.running[i-1] = q.running[i-1], t
		}
	}
	q.NextWake(q.now)
}

// BenchmarkSmallPool times the same on 4 idle replicas, for a prompt that is
// new each time and for one that repeats.
func BenchmarkSmallPool(b *testing.B) {
	for _, kb := range []int{2, 400} {
		for _, step := range []uint64{1, 0} {
			b.Run(fmt.Sprintf("prompt=%dKB/repeats=%v", kb, step == 0), func(b *testing.B) {
				r := newRig(b, oneSecond, 4)
				prompt := HashPrompt(nil, randomText(1, kb<<10))
				var t Ticket
				b.ReportAllocs()
				for b.Loop() {
					for i := 0; i < len(prompt.Blocks); i = nextCheckpoint(i) {
						prompt.Blocks[i] += step
					}
					t = Ticket{Prompt: prompt, Stream: true, Arrived: r.now}
					r.Submit(r.now, &t)
					r.Dispatch(r.now)
					r.now += ms
					r.FirstToken(r.now, &t)
					r.Dispatch(r.now)
					r.Finish(r.now, &t, Usage{Whole: true})
					r.Dispatch(r.now)
				}
			})
		}
	}
}

func BenchmarkHashPrompt(b *testing.B) {
	for _, kb := range []int{2, 400} {
		b.Run(fmt.Sprintf("prompt=%dKB", kb), func(b *testing.B) {
			text := randomText(1, kb<<10)
			blocks := HashPrompt(nil, text).Blocks
			b.SetBytes(int64(len(text)))
			b.ReportAllocs()
			for b.Loop() {
				HashPrompt(blocks, text)
			}
		})
	}
}
