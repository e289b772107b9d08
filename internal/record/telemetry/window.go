package telemetry

import (
	"slices"
	"time"

	"muster/internal/base/slo"
	"muster/internal/record/store"
)

const (
	// Step is the length of one point of a pool's history and demand curve.
	Step = 10 * time.Second

	stepSeconds  = int64(Step / time.Second)
	historySteps = 90   // 15 minutes
	liveSteps    = 30   // 5 minutes
	unsavedSteps = 8640 // a day
	justSeconds  = 5
	// Run advances every window each Step. A silence this long means that the
	// process or the machine was stopped, and demand then is unknown, not zero.
	longestSilence = 6
)

// window holds a pool's last steps. Its caller gives the time and holds the lock.
type window struct {
	since   int64   // the first Unix second of unbroken observation
	steps   []*step // consecutive, oldest first; all but the last are immutable
	unsaved []store.Bucket
}

type step struct {
	start    int64 // Unix seconds
	arrivals [stepSeconds]int64
	// met and missed count the requests that ended in each second.
	met, missed [stepSeconds]int64
	untimed     int64
	finished    tally
	supply      Supply
}

func newWindow(now time.Time) window {
	second := now.Unix()
	return window{since: second, steps: []*step{{start: second - second%stepSeconds}}}
}

func (w *window) current() *step { return w.steps[len(w.steps)-1] }

// advance closes the steps that have ended.
func (w *window) advance(now time.Time) {
	behind := (now.Unix() - w.current().start) / stepSeconds
	if behind > longestSilence || behind < -longestSilence { // the latter if the clock was set back
		w.keepDemand(false)
		fresh := newWindow(now)
		w.since, w.steps = fresh.since, fresh.steps
		return
	}
	for range behind {
		w.keepDemand(w.current().start >= w.since)
		w.steps = append(w.steps, &step{start: w.current().start + stepSeconds, supply: w.current().supply})
	}
	w.steps = slices.Delete(w.steps, 0, max(0, len(w.steps)-historySteps-1))
}

// keepDemand queues the current step for the store. An empty step that was
// observed only in part proves nothing.
func (w *window) keepDemand(whole bool) {
	if s := w.current(); whole || s.arrived() > 0 {
		w.unsaved = append(w.unsaved[max(0, len(w.unsaved)+1-unsavedSteps):], store.Bucket{Start: time.Unix(s.start, 0), Arrivals: s.arrived()})
	}
}

func (s *step) arrived() (total int64) {
	for _, n := range s.arrivals {
		total += n
	}
	return total
}

func (w *window) arrive(now time.Time) {
	second := now.Unix() - w.current().start
	if second < 0 || second >= stepSeconds {
		w.advance(now)
		second = max(0, now.Unix()-w.current().start)
	}
	w.current().arrivals[second]++
}

// finish counts a request in the step in which it ended.
func (w *window) finish(r *Request, met, untimed bool) {
	ended := r.Arrived.Add(r.Sample.E2E)
	if ended.Unix() >= w.current().start+stepSeconds {
		w.advance(ended)
	}
	s := w.current()
	s.finished.add(r.Sample, met)
	second := max(ended.Unix()-s.start, 0)
	if !met {
		s.missed[second]++
	} else if s.met[second]++; untimed {
		s.untimed++
	}
}

// recent covers the same steps as live, and is cheap enough for every beat of a router.
func (w *window) recent(now time.Time) (r slo.Recent) {
	w.advance(now)
	for _, s := range w.steps[max(0, len(w.steps)-liveSteps):] {
		r.Ended, r.Met, r.Untimed = r.Ended+s.finished.requests, r.Met+s.finished.met, r.Untimed+s.untimed
		for i := max(now.Unix()-justSeconds-s.start, 0); i < stepSeconds; i++ {
			r.JustMet, r.JustMissed = r.JustMet+s.met[i], r.JustMissed+s.missed[i]
		}
	}
	return r
}

// rate counts whole seconds, so the second under way is left out.
func (w *window) rate(now time.Time, span time.Duration) (perSecond float64, known bool) {
	end := now.Unix()
	from := end - max(1, int64(span/time.Second))
	if from < max(w.since, w.steps[0].start) {
		return 0, false
	}
	var total int64
	for _, s := range w.steps {
		for i, n := range s.arrivals {
			if second := s.start + int64(i); second >= from && second < end {
				total += n
			}
		}
	}
	return float64(total) / float64(end-from), true
}

// takeDemand hands over the finished steps; the last call takes the current one too.
func (w *window) takeDemand(now time.Time, last bool) []store.Bucket {
	w.advance(now)
	if last {
		w.keepDemand(false)
	}
	taken := w.unsaved
	w.unsaved = nil
	return taken
}

func (w *window) returnDemand(steps []store.Bucket) { w.unsaved = slices.Concat(steps, w.unsaved) }

// snapshot can be read without the lock. It copies only the step under way.
func (w *window) snapshot(now time.Time) window {
	w.advance(now)
	open := &step{start: w.current().start, arrivals: w.current().arrivals, supply: w.current().supply}
	open.finished.merge(&w.current().finished)
	return window{since: w.since, steps: append(slices.Clone(w.steps[:len(w.steps)-1]), open)}
}
