package schedule

import "time"

// outsideLife is how long a count from elsewhere is believed. After that the
// load is unknown, which is never taken for saturation.
const outsideLife = 10 * time.Second

// outsideLoad is the requests on a replica that this scheduler did not send.
type outsideLoad struct {
	staleAt          float64
	running, waiting int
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
	r.outside = outsideLoad{staleAt: seconds(now + outsideLife), running: surplus - queued, waiting: queued}
}

func (o *outsideLoad) expire(now float64) {
	if o.staleAt > 0 && now >= o.staleAt {
		*o = outsideLoad{}
	}
}
