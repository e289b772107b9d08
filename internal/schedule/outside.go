package schedule

import "time"

// outsideLife is how long a count from elsewhere is believed. After that the
// load is unknown, which is never taken for saturation.
const outsideLife = 10 * time.Second

// outsideLoad is the requests on a replica that this scheduler did not send.
type outsideLoad struct {
	at               float64
	running, waiting float64
}

// Outside reports an engine's own counts, this scheduler's requests included.
// The surplus steers requests to other replicas until the report goes stale,
// but never makes one wait.
func (s *Scheduler) Outside(now time.Duration, id ReplicaID, running, waiting int) {
	r := s.byID[id]
	if r == nil {
		return
	}
	surplus := max(running+waiting-r.inFlight, 0)
	queued := min(max(waiting-len(r.prefills), 0), surplus)
	r.outside = outsideLoad{at: seconds(now), running: float64(surplus - queued), waiting: float64(queued)}
}

func (o outsideLoad) fresh(now float64) outsideLoad {
	if now-o.at > seconds(outsideLife) {
		return outsideLoad{}
	}
	return o
}

// Peers reports how many other routers serve the pool, and how many requests
// they have on one replica between them.
func (s *Scheduler) Peers(now time.Duration, id ReplicaID, routers, inFlight int) {
	if r := s.byID[id]; r != nil {
		r.outside = outsideLoad{at: seconds(now), running: float64(inFlight)}
	}
}
