package measure

import (
	"slices"
	"time"

	"muster/internal/step/measure/model"
)

// wantedMisses is about how many it takes to check the model by.
const wantedMisses = 15

// course is the load that the live check holds until it next steers.
type course struct {
	// At rate, the model expects that share of misses.
	rate, share float64
	// ceiling is a count in flight that the model does not expect.
	ceiling int
	// limit is the model's, or zero while no miss has borne it out.
	limit float64
	// offCourse says that the latest stretch was not as expected.
	offCourse bool
}

// aim is a multiple of the share of misses that the target allows, kept modest
// for a target that allows many.
func (s *Search) aim(times float64) float64 {
	return min(times*s.target.MissShare(), s.target.MissShare()+0.1)
}

// steer chooses a rate at which misses are common enough to check the model by,
// but near enough to the target's for the check to tell about that.
func (s *Search) steer(last course, end time.Duration) course {
	const (
		// highFloor is a share of misses at light load that more likely means that no light load was seen.
		highFloor = 0.25
		// Where the limit is very low, the check still keeps this many requests in service,
		// unless less will bring it fewRequests.
		leastLoad, hurriedLoad, fewRequests = 0.5, 3, 60
		mostGrowth                          = 1.5
	)
	defer s.catchUp()
	o := s.outlook(min(max(10*(len(s.records)+len(s.probes)), 600), 5000), true)
	floor := o.Floor()
	if floor > highFloor {
		floor = 0 // lighten the load until it is plain whether load is the cause
	}
	left := (end - s.clock).Seconds()
	expected := min(float64(s.left(1)), max(last.rate, o.Saturation/2)*left) + float64(len(s.records))
	c := course{share: floor + min(max(wantedMisses/expected, s.aim(3)), s.aim(10))}
	c.rate, _ = o.Limit(c.share, last.rate)
	if n := len(s.stretches); n > 0 {
		// The model knows only the load that it has seen, so only misses may hold the rate down.
		if b := s.stretches[n-1]; b.crowded {
			c.rate = min(c.rate, 0.9*b.rate)
		} else if b.phase == PhaseSearch && s.calm(b) {
			c.rate = max(c.rate, 1.15*last.rate)
		}
		c.rate = min(c.rate, mostGrowth*last.rate)
	} else {
		c.rate = min(c.rate, s.firstRate(o))
	}
	load := leastLoad
	if s.hurried() {
		load = hurriedLoad
	}
	c.rate = max(c.rate, min(load/s.service.Seconds(), fewRequests/left))
	peak, _ := o.At(min(c.rate, o.Saturation))
	c.ceiling = min(peak*3/2+10, maxOpen)
	if s.report != nil && s.misses(s.records) > 0 {
		c.limit, _ = o.Limit(floor+s.aim(1), c.rate)
	}
	return c
}

// firstRate bounds a model that has seen little of the workload by what the idle requests showed.
func (s *Search) firstRate(o outlook) float64 {
	if slices.ContainsFunc(s.records, inOnePiece) {
		// Such answers do not show how much of their time holds the replica up.
		return max(s.burstRate, 1/s.service.Seconds())
	}
	return float64(o.replica.Slots) / s.service.Seconds()
}

// push is the factor on the course's rate for the next block. It grows until
// enough requests have missed: a model that errs low would otherwise keep the
// load from where it could be found out. A miss may show only at its request's
// end, so it grows slowly where a block is a small part of what is in flight.
func (s *Search) push(last float64, b *stretch) float64 {
	const growth, most = 0.1, 1.4
	if b.crowded || s.misses(s.records) >= wantedMisses || slices.ContainsFunc(s.records[b.from:b.to], broke) {
		return 1
	}
	return min(last*(1+growth*min(2*float64(b.to-b.from)/float64(s.inFlight+1), 1)), most)
}

// outgrown reports that a replica which was never seen full has held as much as the model has room for.
func (s *Search) outgrown(b *stretch) bool {
	return s.fitted.SlotsSource == model.AtLeast && slices.ContainsFunc(s.records[b.from:b.to], func(r Record) bool { return r.Found >= s.fitted.Slots })
}

// calm reports whether the load is plainly below the limit: it has been held
// long enough for some misses, and no request has come near to one.
func (s *Search) calm(b *stretch) bool {
	from := len(s.records) - max(b.to-b.from+s.inFlight, int(4/s.aim(3)))
	if from < 0 || s.records[from].Phase != PhaseSearch || s.misses(s.records[from:]) > 0 {
		return false
	}
	for _, r := range s.records[from:] {
		if s.target.Strain(r.Sample) > 0.5 {
			return false
		}
	}
	return true
}
