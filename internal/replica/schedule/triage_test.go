package schedule

import (
	"slices"
	"testing"
	"time"

	"muster/internal/base/slo"
)

func TestIdlePoolAddsNoWait(t *testing.T) {
	r := newRig(t, oneSecond, 3)
	for _, d := range []time.Duration{time.Minute, 10 * ms, 900 * ms} {
		if r.submit(taking(d)); r.Waiting() > 0 {
			t.Errorf("a prefill of %v waited beside an idle replica", d)
		}
	}
}

func TestHeldRequestGoesToTheReplicaThatComesFreeFirst(t *testing.T) {
	r := newRig(t, oneSecond, 2)
	r.submit(taking(400 * ms))
	early := r.submit(taking(800 * ms))
	held := r.submit(taking(100 * ms))
	if r.pass(100 * ms); r.Waiting() != 1 {
		t.Fatal("bound while both replicas were busy")
	}
	if r.firstToken(early); r.Waiting() != 0 || held.Replica != early.Replica {
		t.Errorf("%d waiting; it went to %d", r.Waiting(), held.Replica)
	}
}

func TestArrivalOrderIsKeptWhileAllCanMakeIt(t *testing.T) {
	r := newRig(t, oneSecond, 1)
	var sent []*Ticket
	for _, d := range []time.Duration{200 * ms, 400 * ms, 20 * ms, 150 * ms, 10 * ms} {
		sent = append(sent, r.submit(taking(d)))
	}
	if r.drain(); !slices.Equal(r.bound, sent) {
		t.Error("requests were reordered for nothing")
	}
}

func TestCostliestYieldsSoThatTheRestMakeIt(t *testing.T) {
	r := newRig(t, oneSecond, 1)
	r.submit(taking(100 * ms))
	long := r.submit(taking(700 * ms))
	for range 7 {
		r.submit(taking(100 * ms))
	}
	ttft := r.drain()
	for ticket, took := range ttft {
		if missed := took > time.Second; missed != (ticket == long) {
			t.Errorf("a prompt of %d bytes had its first token after %v", ticket.Prompt.Bytes, took)
		}
	}
	if len(ttft) != 9 {
		t.Errorf("%d of 9 were answered", len(ttft))
	}
}

func TestYieldingEndsAtHalfTheLongestWait(t *testing.T) {
	r := newRig(t, oneSecond, 1)
	for range 4 {
		r.submit(taking(100 * ms))
	}
	long := r.submit(taking(900 * ms))
	for i := 0; long.on == nil && long.Err == nil; i++ {
		r.submit(taking(100 * ms))
		r.pass(100 * ms)
		r.firstToken(r.bound[i])
		r.finish(r.bound[i])
	}
	if bound := DefaultMaxWait / 2; long.Err != nil || r.now < bound || r.now > bound+200*ms {
		t.Errorf("behind an endless stream of short prompts, the long one got %v at %v", long.Err, r.now)
	}
}

func TestMissingFirstTokenDoesNotCloseAReplicaForGood(t *testing.T) {
	for stream, within := range map[bool]time.Duration{false: 500 * ms, true: 2 * time.Second} {
		r := newRig(t, oneSecond, 1)
		r.answer(taking(100*ms), 100*ms)
		for range 3 {
			ticket := taking(200 * ms)
			ticket.Stream = stream
			r.submit(ticket)
		}
		// A late stream means that the engine is stuck; a silent call means nothing.
		if r.pass(500 * ms); (r.Waiting() == 1) != stream {
			t.Errorf("stream %v: %d waiting after 500 ms", stream, r.Waiting())
		}
		if r.pass(within - 500*ms); r.Waiting() > 0 {
			t.Errorf("stream %v: still waiting after %v", stream, within)
		}
	}
}

func TestCallsThatDoNotStreamAreNotHeldOnASpeedThatNothingChecks(t *testing.T) {
	r := newRig(t, oneSecond, 1)
	for range 20 {
		r.submit(&Ticket{Prompt: Prompt{Bytes: 1 << 20}})
	}
	if r.Waiting() > 0 {
		t.Errorf("%d of 20 were held", r.Waiting())
	}
}

func TestRequestsBeyondTheSlotsWaitWhereTheyCanMove(t *testing.T) {
	r := newRig(t, oneSecond, 2)
	r.SetSlots(0, 1)
	r.SetSlots(1, 1)
	r.submit(taking(ms))
	short, held := r.submit(taking(ms)), r.submit(taking(ms))
	if r.Waiting() != 1 {
		t.Fatal("a request was sent to wait for a slot")
	}
	if r.finish(short); held.on == nil || held.Replica != short.Replica {
		t.Error("the freed slot was not used")
	}
}

// streamAt finishes streams of 33 tokens at the given TPOT on a pool of one.
func (r *rig) streamAt(tpot time.Duration) {
	for range 30 {
		ticket := r.submit(taking(100 * ms))
		r.pass(100 * ms)
		r.firstToken(ticket)
		r.pass(32 * tpot)
		r.Finish(r.now, ticket, Usage{OutputTokens: 33, Whole: true})
	}
	r.bound = nil
}

func TestPrefillIsSpacedOutOnlyWhileTPOTIsAtRisk(t *testing.T) {
	config := oneSecond
	config.Target = slo.Target{TTFT: 10 * time.Second, TPOT: 50 * ms}
	for tpot, spaced := range map[time.Duration]bool{20 * ms: false, 55 * ms: true} {
		r := newRig(t, config, 1)
		r.streamAt(tpot)
		first := r.submit(taking(time.Second))
		r.submit(taking(time.Second))
		r.pass(time.Second)
		if r.firstToken(first); (r.Waiting() == 1) != spaced {
			t.Errorf("at a TPOT of %v, %d wait after the first prefill", tpot, r.Waiting())
		}
		if r.finish(first); r.Waiting() > 0 {
			t.Errorf("at a TPOT of %v, an idle replica was kept waiting", tpot)
		}
	}
}

func TestOnlyAMeasuredCapStretchesAndOnlyInsideTheTarget(t *testing.T) {
	for _, c := range []struct {
		measured bool
		tpot     time.Duration
		want     int
	}{{true, 20 * ms, 6}, {true, 60 * ms, 3}, {false, 20 * ms, 3}} {
		config := oneSecond
		config.Target.TPOT, config.Concurrency, config.ConcurrencyMeasured = 50*ms, 3, c.measured
		r := newRig(t, config, 1)
		r.streamAt(c.tpot)
		for range 10 {
			r.submit(taking(0))
		}
		if r.InFlight(0) != c.want {
			t.Errorf("%+v: %d in flight", c, r.InFlight(0))
		}
	}
}
