package schedule

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"
)

var policies = []Policy{Work, LeastInFlight, RoundRobin}

func TestParsePolicyNamesTheChoices(t *testing.T) {
	if p, err := ParsePolicy(""); p != Work || err != nil {
		t.Errorf("the default is %q, %v", p, err)
	}
	if _, err := ParsePolicy("fastest"); err == nil || !strings.Contains(err.Error(), "least-in-flight") {
		t.Errorf("an unknown policy gave %v", err)
	}
}

func TestNoCapIsGuessedWithoutAMeasurement(t *testing.T) {
	for _, policy := range policies {
		r := newRig(t, Config{Policy: policy, Target: oneSecond.Target}, 2)
		for range 2000 {
			r.submit(taking(100 * ms))
		}
		if got := r.inFlight(); !slices.Equal(got, []int{1000, 1000}) {
			t.Errorf("%s put %v in flight", policy, got)
		}
	}
}

func TestQueueIsBoundedInCountBytesAndTime(t *testing.T) {
	for _, policy := range policies {
		r := newRig(t, Config{Policy: policy, Concurrency: 1, MaxQueue: 2, MaxQueueBytes: 100, MaxWait: 5 * time.Second}, 1)
		huge := r.submit(&Ticket{BodyBytes: 500}) // needs no room in the queue
		first, tooBig := r.submit(&Ticket{BodyBytes: 60}), r.submit(&Ticket{BodyBytes: 60})
		r.pass(time.Second)
		second, tooMany := r.submit(&Ticket{}), r.submit(&Ticket{})
		if !slices.Equal(r.refused, []*Ticket{tooBig, tooMany}) || !errors.Is(tooBig.Err, ErrQueueFull) {
			t.Fatalf("%s refused %d, the one past the bytes with %v", policy, len(r.refused), tooBig.Err)
		}
		r.pass(4 * time.Second)
		if !errors.Is(first.Err, ErrWaitedTooLong) || r.Waiting() != 1 || r.RetryAfter(r.now) != 4*time.Second {
			t.Fatalf("%s after 5 s: %v, %d waiting, retry after %v", policy, first.Err, r.Waiting(), r.RetryAfter(r.now))
		}
		if r.finish(huge); !slices.Equal(r.bound, []*Ticket{huge, second}) {
			t.Errorf("%s did not give the freed place to the waiting request", policy)
		}
	}
}

func TestTicketsWaitForARoutableReplica(t *testing.T) {
	r := newRig(t, Config{}, 0)
	waiting, cancelled := r.submit(&Ticket{}), r.submit(&Ticket{})
	r.Cancel(cancelled)
	r.Add(7)
	if r.dispatch(); len(r.bound) > 0 {
		t.Fatal("bound to a replica that is not routable")
	}
	r.Set(7, true, 1)
	if r.dispatch(); !slices.Equal(r.bound, []*Ticket{waiting}) || waiting.Replica != 7 {
		t.Errorf("bound %d, the waiting one to %d", len(r.bound), waiting.Replica)
	}
}

func TestRetryGoesFirstAndContinuationIgnoresTheCap(t *testing.T) {
	r := newRig(t, Config{Concurrency: 1, MaxQueue: 2}, 1)
	running := r.submit(&Ticket{})
	r.submit(&Ticket{Priority: 9})
	r.submit(&Ticket{Priority: 9})
	retry, resumed := r.submit(&Ticket{Retry: true}), r.submit(&Ticket{Resumed: true})
	if len(r.refused) > 0 {
		t.Error("a retry pushed a request out of the queue, or was refused")
	}
	r.finish(running)
	r.finish(resumed)
	if !slices.Equal(r.bound, []*Ticket{running, resumed, retry}) {
		t.Errorf("bound %d tickets, or in the wrong order", len(r.bound))
	}
}

func TestPinnedTicketDoesNotBlockThoseBehindIt(t *testing.T) {
	r := newRig(t, Config{Concurrency: 1}, 2)
	r.submit(&Ticket{Allow: only(0)})
	r.submit(&Ticket{Allow: only(0)})
	if free := r.submit(&Ticket{}); r.Waiting() != 1 || free.Replica != 1 {
		t.Errorf("%d waiting, and the free request went to %d", r.Waiting(), free.Replica)
	}
}

func from(caller string, priority int, d time.Duration) *Ticket {
	t := taking(d)
	t.Caller, t.Priority = caller, priority
	return t
}

func TestFloodDoesNotStarveAnotherCaller(t *testing.T) {
	for name, config := range map[string]Config{
		"a target":       oneSecond,
		"a cap":          {Concurrency: 1, Policy: LeastInFlight},
		"nothing to use": {PrefillPerS: oneSecond.PrefillPerS},
	} {
		config.MaxQueue = 50
		r := newRig(t, config, 1)
		r.answer(from("quiet", 0, 100*ms), 100*ms)
		r.bound = nil
		for range 100 {
			r.submit(from("flood", 0, 100*ms))
		}
		quiet := []*Ticket{r.submit(from("quiet", 0, 100*ms)), r.submit(from("quiet", 0, 100*ms))}
		ttft := r.drain()
		for _, q := range quiet {
			if q.Err != nil || ttft[q] > 500*ms {
				t.Errorf("with %s the quiet caller got %v after %v", name, q.Err, ttft[q])
			}
		}
	}
}

func TestCallersShareByWorkNotByCount(t *testing.T) {
	r := newRig(t, Config{Concurrency: 1, PrefillPerS: oneSecond.PrefillPerS}, 1)
	for range 100 {
		r.submit(from("long", 0, 400*ms))
		r.submit(from("short", 0, 100*ms))
	}
	r.drain()
	short := 0
	for _, ticket := range r.bound[:50] {
		if ticket.Caller == "short" {
			short++
		}
	}
	if short < 37 || short > 42 {
		t.Errorf("of the first 50 requests %d were the short ones; want four in five", short)
	}
}

func TestSteadySingleRequestsDoNotStarveABacklog(t *testing.T) {
	r := newRig(t, Config{Concurrency: 1}, 1)
	for _, caller := range []string{"a", "b", "c", "batch", "batch", "batch", "batch", "batch"} {
		r.submit(&Ticket{Caller: caller})
	}
	batch := 0
	for i := range 24 {
		done := r.bound[i]
		if r.finish(done); done.Caller == "batch" {
			batch++
		} else {
			r.submit(&Ticket{Caller: done.Caller})
		}
	}
	if batch < 4 {
		t.Errorf("one of four callers got %d of 24 turns", batch)
	}
}

func TestPriorityGoesFirstButLeavesATurn(t *testing.T) {
	r := newRig(t, Config{Concurrency: 1, MaxQueue: 3}, 1)
	r.submit(&Ticket{Priority: 1})
	low, pushedOut := r.submit(&Ticket{}), r.submit(&Ticket{})
	r.submit(&Ticket{Priority: 1})
	r.submit(&Ticket{Priority: 1})
	if !slices.Equal(r.refused, []*Ticket{pushedOut}) {
		t.Fatal("a full queue did not refuse the newest request of the lowest priority")
	}
	for i := 0; low.on == nil && low.Err == nil; i++ {
		r.pass(time.Second)
		r.finish(r.bound[i])
		r.submit(&Ticket{Priority: 1})
	}
	if low.Err != nil || r.now != DefaultMaxWait/2 {
		t.Errorf("the low priority got %v at %v; want a turn at half the longest wait", low.Err, r.now)
	}
}
