package pool

// canary is the one replica, if any, that gets a fixed share of new requests.
type canary struct {
	name   string
	share  float64
	credit float64
}

// draw spreads the share evenly over requests.
func (c *canary) draw() bool {
	if c.name == "" {
		return false
	}
	if c.credit += c.share; c.credit < 1 {
		return false
	}
	c.credit--
	return true
}

// SetCanary gives the named replica a share (0 to 1) of new requests and no
// retries, for as long as another replica can take the rest. The replica need
// not have been added yet. An empty name ends the trial.
func (p *Pool) SetCanary(name string, share float64) {
	p.mu.Lock()
	defer p.unlock()
	p.canary = canary{name: name, share: min(max(share, 0), 1)}
	p.dispatchLocked(p.now())
}

func (p *Pool) canaryAllowsLocked(l *Lease, r *replica) bool {
	if p.canary.name == "" || l.request.Pin != "" || !l.forCanary && r.Name != p.canary.name {
		return true
	}
	var trial *replica
	others, busiest := 0, 0
	for _, other := range p.replicas {
		switch {
		case !other.routable || !l.fits(other):
		case other.Name == p.canary.name:
			trial = other
		default:
			others, busiest = others+1, max(busiest, len(other.leases))
		}
	}
	if trial == nil || others == 0 {
		return true
	}
	// A slow canary must not collect a backlog: its share lapses while it holds
	// more than the busiest of the others.
	limit := p.settings.Schedule.Concurrency
	hasRoom := len(trial.leases) <= busiest+1 && (limit == 0 || len(trial.leases) < limit)
	return (r == trial) == (l.forCanary && hasRoom)
}
