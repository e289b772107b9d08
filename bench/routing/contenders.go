package main

import (
	"muster/bench/rules"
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
	sglangRule    = contender{"SGLang's rule", func(s setUp) sim.Router { return rules.SGLang(s.replay.Replicas) }}
	lmetricRule   = contender{"LMetric", func(s setUp) sim.Router { return rules.LMetric(s.replay.Replicas) }}
	muster        = contender{"muster", func(s setUp) sim.Router {
		scheduler := sim.NewScheduler(s.told, len(s.replay.Replicas))
		for id := range s.replay.Replicas {
			scheduler.SetSlots(schedule.ReplicaID(id), s.slots)
		}
		return s.tell(scheduler)
	}}
)

func fourRouters(name string, how rules.Sharing) contender {
	return contender{name, func(s setUp) sim.Router {
		return s.tell(rules.Several(4, how, s.told, len(s.replay.Replicas), s.replay.Seed))
	}}
}

// plain is one of the product's simple policies with no cap, as HAProxy would run it.
func plain(policy schedule.Policy) func(setUp) sim.Router {
	return func(s setUp) sim.Router {
		return sim.NewScheduler(schedule.Config{Policy: policy}, len(s.replay.Replicas))
	}
}

// tell gives a router each replica's KV room, as vLLM would.
func (s setUp) tell(router sim.SessionRouter) sim.Router {
	for id, m := range s.replay.Replicas {
		router.SetRoom(schedule.ReplicaID(id), m.KVTokens)
	}
	return router
}
