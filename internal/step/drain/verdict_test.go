package drain

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/record/lead"
	"muster/internal/replica/pool"
)

// traffic models one canary beside three old replicas, in virtual time.
type traffic struct {
	perSecond float64
	// errors is both sides' error rate; the canary adds its own.
	errors, canaryErrors float64
	slowdown             float64
	unary                bool
}

// try returns the verdict and when it came. Prompt lengths are heavy-tailed,
// load swells and ebbs, each replica has a speed of its own within 15%, and the
// canary starts cold and misses the prefix cache more often.
func (tr traffic) try(seed uint64) (Verdict, time.Duration) {
	random := rand.New(rand.NewPCG(seed, 7))
	spread := func(sigma float64) float64 { return math.Exp(sigma * random.NormFloat64()) }
	var speeds [4]float64
	for i := range speeds {
		speeds[i] = 0.85 + 0.3*random.Float64()
	}
	seen, swell, next := evidence{window: DefaultCanary}, 0.0, 0.0
	for turn := 0; ; {
		seen.elapsed += time.Second / 2
		swell = 0.9*swell + 0.1*random.NormFloat64()
		for ; next < seen.elapsed.Seconds(); next, turn = next+random.ExpFloat64()/tr.perSecond, turn+1 {
			s, slow, errors, cached := &seen.old, speeds[turn%4]*math.Exp(swell), tr.errors, 0.5
			if turn%4 == 0 {
				s, slow, errors, cached = &seen.canary, slow*max(tr.slowdown, 1), errors+tr.canaryErrors, 0.3
				if s.requests < 2 {
					slow *= 4
				}
			}
			ttft, tpot, tokens := 0.3*spread(1)*slow, 0.02*spread(0.25)*slow, 2+int(100*spread(0.7))
			if random.Float64() < cached {
				ttft /= 4
			}
			o := pool.Observation{Stream: !tr.unary, Ending: pool.Whole, Sample: slo.Sample{
				TTFT: seconds(ttft), TPOT: seconds(tpot), E2E: seconds(ttft + tpot*float64(tokens)), OutputTokens: tokens,
			}}
			if random.Float64() < errors {
				o.Ending = pool.Failed
			}
			s.add(o, true)
		}
		if verdict, _ := judge(seen); verdict != Undecided {
			return verdict, seen.elapsed
		}
	}
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

func (tr traffic) hundred() (verdicts map[Verdict]int, slowest time.Duration) {
	verdicts = map[Verdict]int{}
	for seed := range uint64(100) {
		verdict, took := tr.try(seed)
		verdicts[verdict]++
		slowest = max(slowest, took)
	}
	return verdicts, slowest
}

func TestAtMostTwoOfAHundredUnchangedDeploysAreRolledBack(t *testing.T) {
	for _, tr := range []traffic{{perSecond: 1}, {perSecond: 10}, {perSecond: 10, errors: 0.05}, {perSecond: 10, unary: true}, {perSecond: 50, errors: 0.01}} {
		verdicts, slowest := tr.hundred()
		if t.Logf("%+v: %v within %v", tr, verdicts, slowest); verdicts[Good] < 98 || slowest > time.Minute {
			t.Errorf("%+v gave %v, the last after %v", tr, verdicts, slowest)
		}
	}
}

func TestBadVersionsAreCaught(t *testing.T) {
	for _, c := range []struct {
		traffic
		want    Verdict
		atLeast int
	}{
		{traffic{perSecond: 1, slowdown: 5}, Slower, 100},
		{traffic{perSecond: 10, slowdown: 5}, Slower, 100},
		{traffic{perSecond: 10, slowdown: 5, unary: true}, Slower, 100},
		{traffic{perSecond: 10, slowdown: 2}, Slower, 85},
		{traffic{perSecond: 1, canaryErrors: 1}, Failing, 100},
		{traffic{perSecond: 10, canaryErrors: 0.2, errors: 0.01}, Failing, 95},
	} {
		verdicts, slowest := c.hundred()
		if t.Logf("%+v: %v within %v", c.traffic, verdicts, slowest); verdicts[c.want] < c.atLeast || slowest > time.Minute {
			t.Errorf("%+v gave %v, the last after %v", c.traffic, verdicts, slowest)
		}
	}
}

func TestVerdictsWithLittleToGoOn(t *testing.T) {
	answers := func(n int, ending pool.Ending) (s side) {
		for range n {
			s.add(pool.Observation{Ending: ending, Sample: slo.Sample{E2E: time.Second}}, true)
		}
		return s
	}
	const window = time.Second
	for name, c := range map[string]struct {
		evidence
		want Verdict
	}{
		"no traffic yet":          {evidence{elapsed: 2 * window}, Undecided},
		"no traffic at all":       {evidence{elapsed: mostWindows * window}, NotCompared},
		"it died":                 {evidence{fault: "exited with status 1"}, Failing},
		"it finishes nothing":     {evidence{elapsed: mostWindows * window, open: 2, old: answers(50, pool.Whole)}, Slower},
		"it rejects good calls":   {evidence{canary: answers(5, pool.Rejected), old: answers(15, pool.Whole)}, Failing},
		"clients leave it":        {evidence{canary: answers(5, pool.ClientLeft), old: answers(15, pool.Whole)}, Undecided},
		"alone, and working":      {evidence{elapsed: window, canary: answers(9, pool.Whole)}, NotCompared},
		"alone, and failing":      {evidence{elapsed: mostWindows * window, canary: answers(9, pool.Failed)}, Failing},
		"it mends a failing pool": {evidence{elapsed: window, canary: answers(9, pool.Whole), old: answers(30, pool.Failed)}, NotCompared},
	} {
		c.window = window
		if got, reason := judge(c.evidence); got != c.want {
			t.Errorf("%s: got %q (%s), want %q", name, got, reason, c.want)
		}
	}
}

func TestACanaryThatCouldBeComparedIsWaitedFor(t *testing.T) {
	answers := func(n int, o pool.Observation) (s side) {
		for o.Sample.E2E = time.Second; s.requests < n; {
			s.add(o, true)
		}
		return s
	}
	whole, streamed, failed := pool.Observation{Ending: pool.Whole}, pool.Observation{Ending: pool.Whole, Stream: true}, pool.Observation{Ending: pool.Failed}
	const window = time.Second
	for name, c := range map[string]struct {
		evidence
		early   Verdict // after the windows, while probes may still tell
		rescues bool
	}{
		"nothing has answered":        {evidence{rivals: 2}, Undecided, false},
		"the canary gave too few":     {evidence{rivals: 2, canary: answers(2, whole), old: answers(9, whole)}, Undecided, false},
		"the old ones gave too few":   {evidence{rivals: 2, canary: answers(9, whole), old: answers(2, whole)}, Undecided, false},
		"they answered unlike calls":  {evidence{rivals: 2, canary: answers(9, whole), old: answers(9, streamed)}, Undecided, false},
		"the old ones answer nothing": {evidence{rivals: 2, canary: answers(9, whole)}, Undecided, true},
		"the old ones fail":           {evidence{rivals: 2, canary: answers(9, whole), old: answers(9, failed)}, NotCompared, true},
		"the old ones are gone":       {evidence{canary: answers(9, whole)}, NotCompared, true},
	} {
		c.window, c.elapsed, c.patient = window, mostWindows*window, true
		early, _ := judge(c.evidence)
		c.elapsed = probePatience
		if last, _ := judge(c.evidence); early != c.early || last != NotCompared || c.evidence.rescues() != c.rescues {
			t.Errorf("%s: %q, then %q; goes on: %v", name, early, last, c.evidence.rescues())
		}
		if busy := (pool.Status{Serving: 3, InFlight: 30}); c.needs(busy) != shortProbes {
			t.Errorf("%s: a busy pool gets no probes", name)
		}
	}

	good := evidence{window: window, elapsed: window, rivals: 2, canary: answers(30, whole), old: answers(60, whole)}
	good.hear([]lead.Peer{{Name: "b", Report: lead.Report{Canary: lead.CanarySeen{Replica: "r3", Requests: 20, Errors: 20, OldRequests: 60}}}}, "r3")
	if verdict, reason := judge(good); verdict != Failing {
		t.Errorf("one that fails another router's requests %s", reason)
	}
}

func TestTheChancesMatchWorkedExamples(t *testing.T) {
	if got := chanceOfErrors(side{requests: 3, errors: 3}, side{requests: 9}); math.Abs(got-1.0/220) > 1e-9 {
		t.Errorf("3 of 3 against 0 of 9 has the chance %v, want 1/220", got)
	}
	if got := chanceOfSlower([]time.Duration{6, 7, 8, 9, 10}, []time.Duration{1, 2, 3, 4, 5}); math.Abs(got-0.00609) > 1e-5 {
		t.Errorf("five above five has the chance %v, want 0.00609", got)
	}
}

func TestACanarysPodIsNotEndedBeforeItsVerdict(t *testing.T) {
	const start, window = time.Minute, time.Hour
	life := canaryLife(change.DeployOptions{Timeout: unit.Seconds(start), Canary: unit.Seconds(window)}, 0)
	if verdict, _ := judge(evidence{window: window, elapsed: life - start}); verdict != NotCompared {
		t.Errorf("with no traffic, the verdict is %q when the Pod ends after %s", verdict, life)
	}
}
