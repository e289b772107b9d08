package drill

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/replica/pool"
	"muster/internal/traffic/load"
	"muster/internal/traffic/wire"
)

const (
	// Past maxRecords, attainment and the timeline come from an even sample of
	// the requests. The counts stay exact.
	maxRecords  = 100_000
	maxProblems = 100
	maxLevels   = 10_000
	// usualOf is how many of the first whole answers give a request's usual times.
	usualOf = 200
)

// record is one request of the load.
type record struct {
	slo.Sample
	arrived time.Time
	replica string
}

// level is how many replicas served from some moment on.
type level struct {
	from    time.Time
	serving int
}

// attemptCount is what the pool saw of one replica's requests, real ones too.
type attemptCount struct {
	whole, broken int
	// dropped counts those of the broken that the replica had taken, and did not just turn away.
	dropped int
}

// observations gathers what one trial sees. It is safe for concurrent use.
type observations struct {
	began time.Time

	mu      sync.Mutex
	figures Figures
	// One in stride of the offered requests is among the records.
	records         []record
	offered, stride int
	e2e, tpot       []time.Duration
	problems        []Problem
	// resumed is when the last continued stream moved on.
	resumed time.Time
	// expected is what the fault takes by the pool's own account.
	expected loss
	// kinds is what the load had, and failedKinds what was in the streams that failed against the pool's proof.
	kinds, failedKinds wire.Kinds

	attempts    map[string]attemptCount
	levels      []level
	mostWaiting int
}

func newObservations(began time.Time) *observations {
	return &observations{began: began, stride: 1, attempts: map[string]attemptCount{}}
}

// request takes a request of the measured workload.
func (o *observations) request(r load.Result) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.countLocked(r)
	if r.Outcome == slo.Whole && len(o.e2e) < usualOf {
		o.e2e, o.tpot = append(o.e2e, r.E2E), append(o.tpot, cmp.Or(r.TPOT, r.E2E/time.Duration(max(r.Asked.Output, 1))))
	}
	if o.offered++; o.offered%o.stride != 0 {
		return
	}
	if o.records = append(o.records, record{r.Sample, r.Planned, r.Replica}); len(o.records) == maxRecords {
		for i := range maxRecords / 2 {
			o.records[i] = o.records[2*i]
		}
		o.records, o.stride = o.records[:maxRecords/2], 2*o.stride
	}
}

// longStream takes a request that the target was not set for, and so has no part in attainment.
func (o *observations) longStream(r load.Result) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if r.Fault != load.Abandoned {
		o.countLocked(r)
	}
}

func (o *observations) countLocked(r load.Result) {
	f := &o.figures
	f.Requests++
	o.kinds |= r.Kinds
	f.LongestGap = max(f.LongestGap, unit.Seconds(r.LongestGap))
	if at := r.Planned.Add(r.Resumed); r.Resumed > 0 && at.After(o.resumed) {
		o.resumed = at
	}
	switch {
	case r.Outcome == slo.Whole:
		f.Continued += min(len(r.ContinuedOn), 1)
		return
	case r.Outcome == slo.Cut:
		f.Cut++
	case r.Outcome == slo.Refused:
		f.Refused++
	case o.expected.explains(r):
		f.Ended++
	default:
		f.Failed++
		o.failedKinds |= r.Kinds
	}
	problem := Problem{At: unit.Seconds(r.Ended().Sub(o.began)), Outcome: r.Outcome, Replica: r.Replica, Request: r.RequestID, Error: r.Error}
	if r.Kinds != 0 {
		problem.Kinds = r.Kinds.String()
	}
	if len(o.problems) < maxProblems {
		o.problems = append(o.problems, problem)
	} else if i := slices.IndexFunc(o.problems, func(p Problem) bool { return p.Outcome == slo.Refused }); i >= 0 && r.Outcome != slo.Refused {
		// A burst's refusals must not crowd out what went wrong.
		o.problems = append(slices.Delete(o.problems, i, i+1), problem)
	}
}

func (o *observations) expect(l loss) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.expected = l
}

func (o *observations) attempt(seen pool.Observation) {
	o.mu.Lock()
	defer o.mu.Unlock()
	counts := o.attempts[seen.Replica]
	switch seen.Ending {
	case pool.Whole:
		counts.whole++
	case pool.Failed, pool.Cut:
		counts.dropped++
		counts.broken++
	case pool.Unreachable, pool.MovedOff, pool.Busy:
		counts.broken++
	}
	o.attempts[seen.Replica] = counts
}

func (o *observations) attemptsOn(replica string) attemptCount {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.attempts[replica]
}

func (o *observations) pool(status pool.Status) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.mostWaiting = max(o.mostWaiting, status.Waiting)
	if n := len(o.levels); n == 0 || n < maxLevels && o.levels[n-1].serving != status.Serving {
		o.levels = append(o.levels, level{time.Now(), status.Serving})
	}
}

// longestQueue is the most requests seen waiting in the router.
func (o *observations) longestQueue() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.mostWaiting
}

func (o *observations) tally() Figures {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.figures
}

// usual gives the median E2E and TPOT of the first answers.
func (o *observations) usual() slo.Sample {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slo.Sample{E2E: slo.Percentile(o.e2e, 50), TPOT: slo.Percentile(o.tpot, 50)}
}

// between returns the ended requests that arrived in a span, in order of arrival.
func (o *observations) between(from, to time.Time) (records []record) {
	o.mu.Lock()
	for _, r := range o.records {
		if !r.arrived.Before(from) && r.arrived.Before(to) {
			records = append(records, r)
		}
	}
	o.mu.Unlock()
	slices.SortFunc(records, func(a, b record) int { return a.arrived.Compare(b.arrived) })
	return records
}

// pace is the median time per token of whole answers, waiting included.
func pace(records []record) time.Duration {
	var paces []time.Duration
	for _, r := range records {
		if r.Outcome == slo.Whole {
			paces = append(paces, r.E2E/time.Duration(cmp.Or(r.OutputTokens, 1)))
		}
	}
	return slo.Percentile(paces, 50)
}
