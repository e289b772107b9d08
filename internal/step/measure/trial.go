package measure

import (
	"math"
	"math/rand/v2"
	"time"

	"muster/internal/base/slo"
	"muster/internal/traffic/workload"
)

// Subject is a replica as the search sees it, in real or in virtual time.
// Times count from any fixed start.
type Subject interface {
	Now() time.Duration
	// Send starts a request and returns at once. Its clock started at planned.
	// It is the workload's next, unless a probe is given. It returns the lengths
	// that it asked for, or zero where it cannot know them.
	Send(id int, planned time.Duration, probe *Probe) workload.Lengths
	// Next returns the next event, or false once the time is until. Events that
	// are due come first, even when that time has passed.
	Next(until time.Duration) (Event, bool)
	// Abandon ends every open request, with no further events.
	Abandon()
	// Err, once set, ends the search. Next then returns false at once.
	Err() error
}

// Event is a request's first token, when only Sample.TTFT is set, or its end.
type Event struct {
	ID     int
	Done   bool
	Sample slo.Sample
	// Lag is the part of the sample's times that was the sender's lateness.
	Lag time.Duration
	// Cached is how much of the prompt the replica says that its cache supplied.
	Cached int
}

// Probe is a request of the search's own design. Probes teach the model. They are
// not the operator's traffic, so no verdict rests on how they fare.
type Probe struct {
	workload.Lengths
	// Text numbers the prompt. Two probes of one text share all of the shorter one.
	Text uint64
}

// Phase is the part of a measurement that a request belongs to.
type Phase string

// The phases, in order.
const (
	PhaseIdle    Phase = "idle"    // one request at a time
	PhaseProbe   Phase = "probe"   // the designed experiment
	PhaseRamp    Phase = "ramp"    // rising load, up to the model's limit
	PhaseSearch  Phase = "search"  // the live check, a little past that limit
	PhaseConfirm Phase = "confirm" // a fresh run at the answer
)

// Record is one request of a measurement. Its Outcome is empty while it is
// open, and stays so if the run ended before it had met or missed the target.
type Record struct {
	slo.Sample
	Phase Phase
	// At is the planned arrival, and Rate the arrivals per second around it.
	At   time.Duration
	Rate float64
	// Found is how many requests were in flight when it arrived.
	Found int
	Lag   time.Duration

	open   bool
	asked  workload.Lengths
	cached int
	// later is how many requests arrived while it was open.
	later int
	// cutOff is how long it had been writing when it was given up.
	cutOff time.Duration
}

// stretch is a span of load at one rate.
type stretch struct {
	phase    Phase
	rate     float64
	from, to int // its records
	length   time.Duration
	// crowded says that it was cut short, with too much in flight.
	crowded bool
}

func addAt(tally []float64, n int, amount float64) []float64 {
	for len(tally) <= n {
		tally = append(tally, 0)
	}
	tally[n] += amount
	return tally
}

// forever is a time that no run reaches, and that sums do not overflow from.
const forever = time.Duration(math.MaxInt64 / 4)

// trial sends load to a subject and keeps the books.
type trial struct {
	subject Subject
	target  slo.Target
	random  *rand.Rand

	clock time.Duration
	// A request's id is its index in records, or the complement of that in probes.
	records, probes []Record
	stretches       []*stretch
	inFlight        int
	// ended and missed count the requests that have ended, by what they found in flight.
	ended, missed []float64
}

// offer sends Poisson arrivals until it has sent count, the time is until, or
// enough says so after an arrival.
func (t *trial) offer(phase Phase, rate float64, count int, until time.Duration, enough func() bool) *stretch {
	s := &stretch{phase: phase, rate: rate, from: len(t.records), to: len(t.records)}
	t.stretches = append(t.stretches, s)
	start := t.clock
	defer func() { s.length = t.clock - start }()
	// Each arrival is planned from the one before, never from the time now.
	for planned := t.clock; s.to-s.from < count; {
		planned += seconds(t.random.ExpFloat64() / rate)
		if !t.waitUntil(min(planned, until), -1) || planned >= until {
			break
		}
		t.send(phase, rate, planned)
		if s.to++; enough != nil && enough() {
			break
		}
	}
	return s
}

func (t *trial) send(phase Phase, rate float64, planned time.Duration) {
	t.records = append(t.records, Record{Phase: phase, At: planned, Rate: rate, Found: t.inFlight, open: true})
	t.inFlight++
	id := len(t.records) - 1
	t.records[id].asked = t.subject.Send(id, planned, nil)
}

// sendProbe sends a probe now, and returns its index.
func (t *trial) sendProbe(probe Probe) int {
	t.probes = append(t.probes, Record{Phase: PhaseProbe, At: t.subject.Now(), Found: t.inFlight, open: true, asked: probe.Lengths})
	t.inFlight++
	index := len(t.probes) - 1
	t.subject.Send(^index, t.probes[index].At, &probe)
	return index
}

// catchUp takes what has happened while the search was thinking, so that no
// arrival is planned for a time that has passed.
func (t *trial) catchUp() {
	t.waitUntil(t.subject.Now(), 0)
	t.advance(t.subject.Now())
}

// waitUntil takes events until that time, or until at most inFlight requests
// are open. It reports whether the trial can go on.
func (t *trial) waitUntil(until time.Duration, inFlight int) bool {
	for t.inFlight > inFlight {
		event, ok := t.subject.Next(until)
		if !ok {
			t.advance(min(until, t.subject.Now()))
			break
		}
		t.take(event, until)
	}
	return t.subject.Err() == nil
}

func (t *trial) take(event Event, until time.Duration) {
	r := t.record(event.ID)
	r.Sample, r.Lag = event.Sample, event.Lag
	if event.Done {
		r.cached = event.Cached
		t.advance(min(r.At+r.E2E, until))
		t.close(event.ID)
	}
}

func (t *trial) record(id int) *Record {
	if id < 0 {
		return &t.probes[^id]
	}
	return &t.records[id]
}

func (t *trial) close(id int) {
	r := t.record(id)
	r.open = false
	if t.inFlight--; id < 0 {
		return
	}
	r.later = len(t.records) - 1 - id
	if missed, known := t.verdict(r); known {
		t.ended, t.missed = addAt(t.ended, r.Found, 1), addAt(t.missed, r.Found, 0)
		if missed {
			t.missed[r.Found]++
		}
	}
}

// concurrency is the highest count in flight at which most arrivals met the
// target, the arrival included.
func (t *trial) concurrency() int {
	highest := 1
	for found, share := range rising(t.missed, t.ended) {
		if share < 0.5 && t.ended[found] > t.missed[found] {
			highest = found + 1
		}
	}
	return highest
}

func (t *trial) advance(to time.Duration) { t.clock = max(t.clock, to) }

// abandon gives up the open requests. Those already overdue stay misses.
func (t *trial) abandon() {
	for i := range t.probes {
		if t.probes[i].open {
			t.close(^i)
		}
	}
	for i := len(t.records) - 1; t.inFlight > 0; i-- {
		r := &t.records[i]
		if !r.open {
			continue
		}
		if r.TTFT > 0 {
			r.cutOff = t.clock - r.At - r.TTFT
		}
		if t.overdue(r) {
			r.Outcome, r.E2E = slo.TimedOut, t.clock-r.At
			if r.TTFT == 0 {
				r.TTFT = r.E2E
			}
		}
		t.close(i)
	}
	t.subject.Abandon()
}

// overdue reports whether an open request can no longer meet the target.
func (t *trial) overdue(r *Record) bool {
	soFar := slo.Sample{TTFT: r.TTFT, E2E: t.clock - r.At}
	if r.TTFT == 0 {
		soFar.TTFT = soFar.E2E
	}
	return t.target.Exceeds(soFar, slo.TTFT) || t.target.Exceeds(soFar, slo.E2E)
}

// verdict says whether a request has missed, and whether that is known yet.
func (t *trial) verdict(r *Record) (missed, known bool) {
	if r.open {
		missed = t.overdue(r)
		return missed, missed
	}
	return r.Outcome != "" && !t.target.Met(r.Sample), r.Outcome != ""
}

// misses counts the known misses among records.
func (t *trial) misses(records []Record) (count int) {
	for i := range records {
		if missed, _ := t.verdict(&records[i]); missed {
			count++
		}
	}
	return count
}

func seconds(s float64) time.Duration {
	return time.Duration(min(s*float64(time.Second), float64(forever)))
}

// longest is the longest time that a whole answer has taken.
func (t *trial) longest() (longest time.Duration) {
	for _, r := range t.records {
		if isWhole(r) {
			longest = max(longest, r.E2E)
		}
	}
	return longest
}

// forget takes requests out of the evidence, whatever became of them.
func (t *trial) forget(ids []int) {
	for _, id := range ids {
		t.record(id).Sample = slo.Sample{}
	}
}
