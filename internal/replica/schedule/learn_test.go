package schedule

import (
	"fmt"
	"math"
	"testing"
	"time"
)

func near(got, want, share float64) bool { return math.Abs(got-want) <= share*want }

func TestPrefillSpeedIsLearnedFromNothingOrFromAWrongStart(t *testing.T) {
	for _, start := range []float64{0, 500, 200_000} {
		for _, stream := range []bool{true, false} {
			r := newRig(t, Config{PrefillPerS: start}, 1)
			for i := range 400 {
				tokens := 500 + 700*(i%5)
				ticket := r.submit(&Ticket{Stream: stream, Prompt: Prompt{Bytes: 3 * tokens}})
				r.pass(20*ms + time.Duration(tokens)*time.Second/5000)
				r.firstToken(ticket)
				r.Finish(r.now, ticket, Usage{InputTokens: tokens, Whole: true})
				if got := r.PrefillPerS(0); start == 0 && i == 20 && !near(got, 5000, 0.15) {
					t.Errorf("stream %v: %.0f tokens/s after 20 requests; want 5000", stream, got)
				}
			}
			if got := r.PrefillPerS(0); !near(got, 5000, 0.1) {
				t.Errorf("stream %v: from %v it reached %.0f tokens/s; want 5000", stream, start, got)
			}
		}
	}
}

func TestOneStallOrOneImageDoesNotSpoilTheSpeed(t *testing.T) {
	r := newRig(t, Config{}, 1)
	for i := range 100 {
		d := time.Duration(50+i%4*50) * ms
		r.answer(taking(d), d)
	}
	r.answer(taking(100*ms), time.Minute)
	r.answer(&Ticket{Stream: true, Prompt: Prompt{Bytes: 8 << 20}}, 200*ms)
	if got := r.PrefillPerS(0); !near(got, 10_000, 0.2) {
		t.Errorf("%.0f tokens/s; want 10000", got)
	}
}

func TestEngineThatIsSlowToAnswerButNotBusyIsNotThrottled(t *testing.T) {
	r := newRig(t, Config{Target: oneSecond.Target}, 1)
	for range 10 {
		r.answer(taking(10*ms), 500*ms)
	}
	for range 100 {
		r.submit(taking(10 * ms))
	}
	if r.Waiting() > 0 {
		t.Errorf("%d of 100 were held", r.Waiting())
	}
}

func TestSlowReplicaGetsLessButIsTriedAgain(t *testing.T) {
	r := newRig(t, Config{}, 2)
	served := func(slowness, requests int) (slow int) {
		for i := range requests {
			d := time.Duration(100+i%3*100) * ms
			ticket := r.submit(taking(d))
			if r.pass(d); ticket.Replica == 1 {
				r.pass(d * time.Duration(slowness-1))
				slow++
			}
			r.firstToken(ticket)
			r.finish(ticket)
		}
		return slow
	}
	if slow := served(3, 200); slow < 10 || slow > 40 || r.PrefillPerS(0) < 2*r.PrefillPerS(1) {
		t.Errorf("the slow one served %d of 200; speeds %.0f and %.0f", slow, r.PrefillPerS(0), r.PrefillPerS(1))
	}
	served(1, 1500)
	if recovered := served(1, 100); recovered < 45 {
		t.Errorf("long after it recovered it serves %d of 100", recovered)
	}
}

func TestMissingPrefixCacheIsFoundOut(t *testing.T) {
	for _, cached := range []bool{true, false} {
		r := newRig(t, oneSecond, 2)
		again := map[bool]time.Duration{true: 10 * ms, false: 400 * ms}[cached]
		var last *Ticket
		for i := range 30 {
			word := fmt.Sprint(i, ".")
			r.answer(saying(word, word, word, word), 400*ms)
			last = saying(word, word, word, word)
			r.answer(last, again)
		}
		if expected := duration(last.charge); (expected - again).Abs() > 60*ms {
			t.Errorf("cache %v: a repeated prompt is expected to take %v, not %v", cached, expected, again)
		}
	}
}
