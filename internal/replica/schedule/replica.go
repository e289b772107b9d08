package schedule

import (
	"math"
	"slices"
)

// replica is the scheduler's view of one replica. Its times, like all inside
// the package, are in seconds.
type replica struct {
	id       ReplicaID
	slot     uint16
	routable bool
	weight   float64
	slots    int // requests that the engine runs at once, if known
	lastPick uint64

	cache ledger
	// chats counts its streams of short prompts. From clearingSince to clearingUntil
	// it is spared new ones, for a long prefill that waits for them to end.
	chats                        int
	clearingSince, clearingUntil float64

	inFlight int
	outside  outsideLoad
	pace     pace

	// For a pool with several routers.
	name       string
	peers      peerLoad
	unreported ReplicaReport
	breather   breather

	// prefills are the bound tickets that have shown no first token, oldest
	// first. The engine is taken to have begun the first at headSince.
	prefills  []*Ticket
	charged   float64 // the sum of their charges
	headSince float64

	// cacheClock counts the new text sent to the replica, in stampBytes, and
	// cacheSpan how much of that came since its cache was last emptied.
	cacheClock, cacheSpan uint32

	// Set by survey, for one Dispatch.
	backlog float64 // seconds until it could start another prefill
	load    float64 // requests in flight, from anywhere
	begun   float64 // seconds already spent on the prefill under way
	lent    bool    // it could start a request, but is kept for the router whose home it is
	full    bool    // it is at the concurrency cap
	open    bool    // it can start a request now
	gap     float64 // tokens that the line may have; set by admit
	// tally is lookUp's scratch space.
	tally claim
}

// charge counts a ticket against the replica.
func (r *replica) charge(now float64, t *Ticket) {
	r.inFlight++
	r.breather.charge(now, t.charge)
	if len(r.prefills) == 0 {
		r.headSince = now
	}
	r.prefills, t.prefilling = append(r.prefills, t), true
	r.charged += t.charge
}

// release undoes charge.
func (r *replica) release(now float64, t *Ticket) {
	r.inFlight--
	if t.prefilling {
		i := slices.Index(r.prefills, t)
		if r.drop(i, i+1); i == 0 {
			r.headSince = now
		}
	}
}

// reach records that the engine has got through t's prefill, and so is not
// held up by any before it.
func (r *replica) reach(now float64, t *Ticket) {
	r.drop(0, slices.Index(r.prefills, t)+1)
	r.headSince = now
}

func (r *replica) drop(from, to int) {
	for _, t := range r.prefills[from:to] {
		t.prefilling = false
		r.charged -= t.charge
	}
	if r.prefills = slices.Delete(r.prefills, from, to); len(r.prefills) == 0 {
		r.charged = 0 // exactly, whatever the rounding
	}
}

// prefillLeft estimates the seconds of prefill that the replica has waiting,
// and gives the time at which that estimate next drops in one go.
//
// A call that does not stream shows no first token, so its charge runs out
// with time. A stream that is late with its first token is waiting for a slot
// or for memory, and the later it is the longer it is expected to be. After
// writeOff it is no longer counted, so that it cannot close a replica for good.
func (r *replica) prefillLeft(now, latency, writeOff float64) (left, until float64) {
	for len(r.prefills) > 0 {
		head := r.prefills[0]
		due := r.headSince + head.charge
		if now < due {
			return r.charged - (now - r.headSince), math.Inf(1)
		}
		if head.signals {
			if due += latency; now < due+writeOff {
				return r.charged - head.charge + max(now-due, 0), due + writeOff
			}
			due += writeOff
		}
		r.drop(0, 1)
		r.headSince = due
	}
	return 0, math.Inf(1)
}

// age moves the cache's clock on by some bytes of new text.
func (r *replica) age(bytes float64) {
	ticks := uint32(bytes/stampBytes) + 1
	r.cacheClock += ticks
	r.cacheSpan = min(r.cacheSpan+ticks, math.MaxInt32)
}

// remembers reports whether a stamp was made since the cache was last emptied.
func (r *replica) remembers(stamp uint32) bool { return r.cacheClock-stamp < r.cacheSpan }
