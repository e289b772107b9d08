package main

import (
	"muster/internal/replica/schedule"
	"muster/internal/replica/sim"
)

// contender is one way to route.
type contender struct {
	name   string
	router func(setUp) sim.Router
}

var (
	leastInFlight = contender{"Least in flight", plain(schedule.LeastInFlight)}
	roundRobin    = contender{"Round robin", plain(schedule.RoundRobin)}
	sglangRule    = contender{"SGLang's rule", func(s setUp) sim.Router { return newPeer(sglang, s.replay.Replicas) }}
	lmetricRule   = contender{"LMetric", func(s setUp) sim.Router { return newPeer(lmetric, s.replay.Replicas) }}
	muster        = contender{"muster", func(s setUp) sim.Router {
		scheduler := sim.NewScheduler(s.told, len(s.replay.Replicas))
		for id := range s.replay.Replicas {
			scheduler.SetSlots(schedule.ReplicaID(id), s.slots)
		}
		return scheduler
	}}
)

func fourRouters(name string, how sharing) contender {
	return contender{name, func(s setUp) sim.Router { return newRouters(4, how, s) }}
}

// plain is one of the product's simple policies with no cap, as HAProxy would run it.
func plain(policy schedule.Policy) func(setUp) sim.Router {
	return func(s setUp) sim.Router {
		return sim.NewScheduler(schedule.Config{Policy: policy}, len(s.replay.Replicas))
	}
}
