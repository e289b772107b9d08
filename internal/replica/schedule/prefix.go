package schedule

import "math/bits"

const (
	// holdersPerPrefix is how many replicas the index remembers for one prefix.
	// A prefix on that many is taken to be on all, as a system prompt soon is.
	holdersPerPrefix = 4
	// The index has room for entriesPerReplica prefixes on each replica, which
	// is more than a GPU's cache holds, within these bounds. An entry is 32 bytes.
	entriesPerReplica = 4096
	minEntries        = 1 << 14
	maxEntries        = 1 << 20
	// ways is how many entries a prefix may choose from.
	ways = 4
	// stampBytes is the unit of the clock by which a replica's cache ages.
	stampBytes = 256
)

// prefixEntry says which replicas were sent one prefix, and how long ago.
type prefixEntry struct {
	key  uint32
	used uint32 // the count of picks at its last use, over its heat in the low bits
	// Newest first. A slot is the replica's place in Scheduler.slots, where
	// zero is nobody; a stamp is that replica's cache clock at the time.
	slots  [holdersPerPrefix]uint16
	stamps [holdersPerPrefix]uint32
}

// prefixIndex is a table of fixed size in which a new prefix replaces the
// least recently used of a few. It is a hint: any entry may be lost or wrong.
type prefixIndex struct {
	entries []prefixEntry
}

// nextCheckpoint gives the block after i that the index keeps. A block's id
// stands for all before it, so it is enough to keep the first 32 and then 16
// for each doubling: a long prompt costs little, and matches to within 6%.
func nextCheckpoint(i int) int {
	return i + 1<<max(bits.Len(uint(i+1))-5, 0)
}

func prefixKey(block uint64) uint32 { return uint32(mix(block)>>32) | 1 }

func (x *prefixIndex) bucket(key uint32) []prefixEntry {
	start := int(key>>1) * ways & (len(x.entries) - 1)
	return x.entries[start : start+ways]
}

func (x *prefixIndex) find(key uint32) *prefixEntry {
	if x.entries == nil {
		return nil
	}
	bucket := x.bucket(key)
	for i := range bucket {
		if bucket[i].key == key {
			return &bucket[i]
		}
	}
	return nil
}

// take returns the key's entry, making one if need be.
func (x *prefixIndex) take(key, picks uint32) *prefixEntry {
	bucket := x.bucket(key)
	oldest := &bucket[0]
	for i := range bucket {
		e := &bucket[i]
		if e.key == key {
			return e
		}
		if e.key == 0 { // buckets fill from the front and never empty
			oldest = e
			break
		}
		if e.idle(picks) > oldest.idle(picks) {
			oldest = e
		}
	}
	*oldest = prefixEntry{key: key}
	return oldest
}

// fit grows the table to suit a pool of this many replicas.
func (x *prefixIndex) fit(replicas int) {
	want := min(max(replicas*entriesPerReplica, minEntries), maxEntries)
	if len(x.entries) >= want {
		return
	}
	old := x.entries
	x.entries = make([]prefixEntry, 1<<bits.Len(uint(want-1)))
	for _, e := range old {
		if e.key != 0 {
			*x.take(e.key, 0) = e
		}
	}
}

// checkpoints appends the keys under which the index keeps a prompt.
func checkpoints(keys []uint32, p Prompt) []uint32 {
	for i := 0; i < len(p.Blocks); i = nextCheckpoint(i) {
		keys = append(keys, prefixKey(p.Blocks[i]))
	}
	return keys
}

// record notes that r was sent these prefixes, at the given count of picks.
func (x *prefixIndex) record(keys []uint32, r *replica, picks uint32, replicas int) {
	x.fit(replicas)
	for _, key := range keys {
		e := x.take(key, picks)
		e.warm(picks, replicas)
		at := 0
		for at < holdersPerPrefix-1 && e.slots[at] != r.slot {
			at++
		}
		for ; at > 0; at-- {
			e.slots[at], e.stamps[at] = e.slots[at-1], e.stamps[at-1]
		}
		e.slots[0], e.stamps[0] = r.slot, r.cacheClock
	}
}

// An entry's heat rises with each use, and falls by one for every two rounds
// of the pool without one. So it climbs only for a prefix that draws more than
// half of one replica's share of the requests.
const (
	heatBits = 4
	maxHeat  = 1<<heatBits - 1
	hotHeat  = 4
)

// idle is the number of picks since the entry was used.
func (e *prefixEntry) idle(picks uint32) uint32 {
	return (picks<<heatBits - e.used&^maxHeat) >> heatBits
}

func (e *prefixEntry) warm(picks uint32, replicas int) {
	heat := e.used & maxHeat
	if heat > 0 {
		heat -= min(heat, e.idle(picks)/uint32(2*replicas))
	}
	e.used = picks<<heatBits | min(heat+1, maxHeat)
}

func (e *prefixEntry) hot() bool { return e.used&maxHeat >= hotHeat }
