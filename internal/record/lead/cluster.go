// Package lead gives each router of a pool a Seat, and is alone in knowing whether
// there can be others. They talk through a PostgreSQL store, and by no other way.
//
// Each router beats: it writes its Report, and reads the others' together with
// the leader's Orders. One router at a time holds a Term, which it renews with
// each beat. A leader that cannot renew ends its term by its own clock before
// the database's clock lets another begin one. No request ever waits for any of this.
package lead

import (
	"context"
	"encoding/json"
	"time"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/traffic/share"
)

const (
	// DefaultLease is how long after a leader's last renewal another may lead.
	DefaultLease = 10 * time.Second
	// beatEvery paces routers that have company, and aloneEvery one that has none.
	beatEvery, aloneEvery = 100 * time.Millisecond, time.Second
)

// Report is what a router says of itself at each beat.
type Report struct {
	Version string    `json:"version"`
	Started time.Time `json:"started"`
	// Place lets another router find out that this one has ended.
	Place Place `json:"place,omitzero"`
	// Sole marks a router whose replicas are its own children.
	Sole     bool `json:"sole,omitempty"`
	Serving  int  `json:"serving"`
	InFlight int  `json:"in_flight"`
	Waiting  int  `json:"waiting"`
	// SessionsWaiting is those of Waiting that wait for KV memory.
	SessionsWaiting int `json:"sessions_waiting,omitempty"`
	// Arrivals counts the real requests since Started, and Demand is their rate
	// over the last minute.
	Arrivals int64     `json:"arrivals"`
	Demand   unit.Rate `json:"demand_per_s"`
	// Broken counts those that got no whole answer, through no fault of their client.
	Broken int64 `json:"broken,omitempty"`
	// Met and Missed count them by the target.
	Met    int64        `json:"met,omitempty"`
	Missed int64        `json:"missed,omitempty"`
	Recent slo.Recent   `json:"recent,omitzero"`
	Canary CanarySeen   `json:"canary,omitzero"`
	Load   share.Report `json:"load,omitzero"`
	// Drained lists the standing orders that it has carried out.
	Drained []Drained `json:"drained,omitempty"`
	// Followed is the leader's last renewal that it has acted on. The seat sets it.
	Followed int64 `json:"followed,omitempty"`
}

// Orders is what the leader asks of the others beyond the stored intent. They
// stand for as long as it repeats them.
type Orders struct {
	Drains []Drain `json:"drains,omitempty"`
	Canary Canary  `json:"canary,omitzero"`
	// News is the rest of what followers should know, in the Router's own form.
	News json.RawMessage `json:"news,omitempty"`
}

// Drain orders every router to stop picking a replica, and to finish what it has there.
type Drain struct {
	// ID is never used again, so an answer to an earlier drain cannot pass for this one's.
	ID      string       `json:"id"`
	Replica string       `json:"replica"`
	Timeout unit.Seconds `json:"timeout_s"`
	// Overtime, unless it is zero, says that Timeout is only the leader's default, and
	// how much longer a router may wait for answers that cannot move.
	Overtime unit.Seconds `json:"overtime_s,omitempty"`
}

// Drained is a router's word that it no longer picks a Drain's replica and has nothing on it.
type Drained struct {
	ID string `json:"id"`
	// InFlight requests were open at the start, and Moved of them outlasted the timeout.
	InFlight int `json:"in_flight,omitempty"`
	Moved    int `json:"moved,omitempty"`
	// Failed of them got no whole answer before that, and Left lost their clients.
	Failed int `json:"failed,omitempty"`
	Left   int `json:"left,omitempty"`
}

// Canary is the replica that gets a fixed share of the requests.
type Canary struct {
	// Replica is empty until it exists. Until then it is the first of Version.
	Replica string  `json:"replica,omitempty"`
	Version string  `json:"version,omitempty"`
	Share   float64 `json:"share"`
}

// CanarySeen is how a follower's requests have fared on a canary, and on the other replicas.
type CanarySeen struct {
	Replica     string `json:"replica"`
	Requests    int    `json:"requests"`
	Errors      int    `json:"errors"`
	OldRequests int    `json:"old_requests"`
	OldErrors   int    `json:"old_errors"`
}

// Peer is another router, as last heard.
type Peer struct {
	Name string
	Age  time.Duration
	// Silent says that it has neither reported lately nor left. It may still be routing.
	Silent bool
	Report
}

// Router is one router's side of a pool. Its methods are called one at a time,
// except Lead and KeepUp, which run beside the others.
type Router interface {
	// Report describes the router. Its Load is needed only in company.
	Report(inCompany bool) Report
	// Hear takes the others' reports, after each beat that reached the store.
	Hear(peers []Peer)
	// Follow acts on the leader's orders. revision changes with the stored state.
	// After an error it is called again at the next beat.
	Follow(ctx context.Context, orders Orders, revision int64) error
	// MayLead reports whether the router would take a term.
	MayLead() bool
	// Lead returns once the router has ceased to act as the leader, which it
	// must do when the term's context ends. previous is whom it succeeds.
	Lead(term Term, previous Predecessor)
	// Orders is asked at each beat of a term.
	Orders(inCompany bool) Orders
	// KeepUp is called every second, to Forget the routers that have provably ended.
	KeepUp(ctx context.Context)
}

// Predecessor is the router that led before, or zero.
type Predecessor struct {
	Name     string
	Resigned bool
}

// Role is a router's part in a pool.
type Role string

// The roles that status shows.
const (
	Leader   Role = "leader"
	Follower Role = "follower"
	Silent   Role = "silent"
)

// Status is one router of a pool, as status shows it.
type Status struct {
	Name string `json:"name"`
	Role Role   `json:"role"`
	// Self marks the router that answered.
	Self bool `json:"self,omitempty"`
	// Heard is the age of its last report.
	Heard    unit.Seconds `json:"heard_s"`
	Serving  int          `json:"serving"`
	InFlight int          `json:"in_flight"`
	Waiting  int          `json:"waiting"`
	Demand   unit.Rate    `json:"demand_per_s"`
	Version  string       `json:"version"`
}
