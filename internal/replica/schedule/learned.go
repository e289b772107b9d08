package schedule

import (
	"cmp"
	"encoding/binary"
	"slices"
	"time"

	"muster/internal/traffic/share"
)

// The bounds of a Learned. Each is about 3 MB of JSON.
const (
	maxExportedPrefixes = 200_000
	maxExportedKeys     = 250_000
)

// Learned is all that a scheduler has learned, for another process to go on
// from. It holds counts and hashes, names replicas, and gives times as ages. It
// survives JSON and gob.
type Learned struct {
	// Numbers are the pool's estimates by name, so that another version can take
	// those that it knows.
	Numbers                 map[string][]float64
	SawStream, ReportsCache bool
	Replicas                []LearnedReplica
}

// LearnedReplica is the part of Learned that is one replica's.
type LearnedReplica struct {
	Name    string
	Numbers map[string][]float64
	// Prefixes has eight bytes for each prefix that it was sent: the key, and the stamp's age.
	Prefixes []byte
	// Visits are in order of last use.
	Visits []LearnedVisit
}

// LearnedVisit is a session's latest turn in a cache.
type LearnedVisit struct {
	share.Visit
	Idle, After                float64
	From                       int
	Answered, Left, CalledTool bool
}

// estimates lists numbers of the scheduler's by name, for both ways of copying.
type estimates map[string][]number

// number reads and writes one field.
type number struct {
	get func() float64
	set func(float64)
}

func numbers[T float64 | int | int64 | uint8 | uint32](fields ...*T) (list []number) {
	for _, f := range fields {
		list = append(list, number{func() float64 { return float64(*f) }, func(v float64) { *f = T(v) }})
	}
	return list
}

func elements[T float64 | uint8](arrays ...[]T) (list []number) {
	for _, array := range arrays {
		for i := range array {
			list = append(list, numbers(&array[i])...)
		}
	}
	return list
}

func (a *average) numbers() []number { return append(numbers(&a.value), numbers(&a.count)...) }

func (e estimates) get() map[string][]float64 {
	values := map[string][]float64{}
	for name, list := range e {
		for _, n := range list {
			values[name] = append(values[name], n.get())
		}
	}
	return values
}

func (e estimates) set(values map[string][]float64) {
	for name, list := range e {
		for i := 0; i < len(list) && len(values[name]) == len(list); i++ {
			list[i].set(values[name][i])
		}
	}
}

func (s *Scheduler) estimates() estimates {
	c := &s.cost
	e := estimates{
		"cost": slices.Concat(
			elements(c.weights[:], c.xx[0][:], c.xx[1][:], c.xx[2][:], c.xy[:]), numbers(&c.samples), numbers(&c.meanFresh, &c.meanTime),
		),
		"recall":          append(elements(s.recall.lost[:]), elements(s.recall.seen[:])...),
		"prompts":         append(s.promptBytes.numbers(), s.promptTokens.numbers()...),
		"endsWithPrefill": s.endsWithPrefill.numbers(),
		"decodeTime":      s.decodeTime.numbers(),
		"visitBytes":      s.visitBytes.numbers(),
		"colds":           append(s.colds.took.numbers(), s.colds.bytes.numbers()...),
		"duty":            numbers(&s.duty.share),
		"hits":            slices.Concat(numbers(&s.hits.prompt, &s.hits.cached), s.hits.recentPrompt.numbers(), s.hits.recentCached.numbers()),
	}
	for kind := range s.pauses {
		e["pauses"] = append(e["pauses"], elements(s.pauses[kind].ended[:], s.pauses[kind].lost[:])...)
	}
	return e
}

func (r *replica) estimates() estimates {
	return estimates{
		"pace":     numbers(&r.pace.took, &r.pace.expected, &r.pace.slowness, &r.pace.rated),
		"breather": numbers(&r.breather.pressure, &r.breather.rest, &r.breather.trim),
		"room":     append(numbers(&r.cache.tokens, &r.cache.proven), numbers(&r.cache.reported)...),
	}
}

// Export copies what the scheduler has learned. It leaves out the tickets, and
// takes the requests in flight as having just ended.
func (s *Scheduler) Export(now time.Duration, name func(ReplicaID) string) Learned {
	at := seconds(now)
	s.spend(at, 0)
	learned := Learned{Numbers: s.estimates().get(), SawStream: s.sawStream, ReportsCache: s.reportsCache}
	prefixes := s.exportPrefixes()
	for _, r := range s.replicas {
		part := LearnedReplica{Name: name(r.id), Numbers: r.estimates().get(), Prefixes: prefixes[r]}
		keys := maxExportedKeys / len(s.replicas)
		for _, v := range slices.Backward(r.cache.visits) {
			if keys -= len(v.keys); keys < 0 {
				break
			}
			copied := LearnedVisit{Visit: v.told(at), After: v.after, From: v.from, Answered: v.answered, Left: v.left, CalledTool: v.calledTool}
			if !v.running {
				copied.Idle = at - v.ended
			}
			part.Visits = append(part.Visits, copied)
		}
		slices.Reverse(part.Visits)
		learned.Replicas = append(learned.Replicas, part)
	}
	return learned
}

// exportPrefixes packs the index by replica, the entries used last first.
func (s *Scheduler) exportPrefixes() map[*replica][]byte {
	entries := slices.DeleteFunc(slices.Clone(s.index.entries), func(e prefixEntry) bool { return e.key == 0 })
	slices.SortFunc(entries, func(a, b prefixEntry) int { return cmp.Compare(a.idle(uint32(s.picks)), b.idle(uint32(s.picks))) })
	packed, left := map[*replica][]byte{}, maxExportedPrefixes
	for _, e := range entries {
		for h, slot := range e.slots {
			if r := s.slots[slot]; r != nil && r.remembers(e.stamps[h]) && left > 0 {
				packed[r] = binary.LittleEndian.AppendUint64(packed[r], uint64(e.key)<<32|uint64(r.cacheClock-e.stamps[h]))
				left--
			}
		}
	}
	return packed
}

// Import takes over what another scheduler learned, as of now. It belongs after
// the replicas are added and before the first ticket, and passes over the
// replicas that this scheduler does not have.
func (s *Scheduler) Import(now time.Duration, learned Learned, name func(ReplicaID) string) {
	at := seconds(now)
	s.estimates().set(learned.Numbers)
	s.cost.start(s.config.PrefillPerS * s.bytesPerToken())
	s.sawStream, s.reportsCache, s.duty.at = learned.SawStream, learned.ReportsCache, at
	for _, r := range s.replicas {
		own := name(r.id)
		if i := slices.IndexFunc(learned.Replicas, func(part LearnedReplica) bool { return part.Name == own }); i >= 0 {
			s.importReplica(at, r, &learned.Replicas[i])
		}
	}
	s.untilPlan, s.lastReturn = 0, at
	s.plan(at)
}

func (s *Scheduler) importReplica(now float64, r *replica, part *LearnedReplica) {
	told := r.cache.room
	if r.estimates().set(part.Numbers); told.reported > 0 && told.reported != r.cache.reported {
		r.cache.room = told
	}
	clock := r.cacheClock
	for end := len(part.Prefixes); end >= 8; end -= 8 {
		packed := binary.LittleEndian.Uint64(part.Prefixes[end-8:])
		r.cacheClock, r.cacheSpan = clock-uint32(packed), max(r.cacheSpan, uint32(packed)+1)
		s.index.record([]uint32{uint32(packed >> 32)}, r, uint32(s.picks), len(s.replicas))
	}
	r.cacheClock = clock
	s.empty(r)
	for _, copied := range part.Visits[max(len(part.Visits)-maxVisits, 0):] {
		if v := s.visitOf(now, &copied.Visit); v != nil {
			v.on, v.ended, v.after, v.from = r, now-copied.Idle, copied.After, min(max(copied.From, 0), v.bytes)
			v.answered, v.left, v.calledTool = copied.Answered, copied.Left, copied.CalledTool
			r.cache.visits = append(r.cache.visits, v)
			if !v.answered || s.sessions.before(v) == nil { // its session's later turn has the same marks
				s.sessions.enter(v)
			}
		}
	}
}
