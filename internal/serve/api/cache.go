package api

import (
	"fmt"
	"strings"
	"time"

	"muster/internal/base/unit"
	"muster/internal/record/telemetry"
	"muster/internal/replica/pool"
	"muster/internal/replica/schedule"
)

func cacheState(c pool.Cache) telemetry.CacheState { return telemetry.CacheState(c) }

// Sessions says who has a place in the caches and who waits for one, as a clause.
// It is empty for a pool that has no session.
func (p *Pool) Sessions() string {
	c := p.Cache
	if c.Resident+c.Waiting == 0 {
		return ""
	}
	text := fmt.Sprintf("%d resident, %d waiting", c.Resident, c.Waiting)
	if wait := c.LongestWait.Duration().Round(time.Second); wait > 0 {
		text += fmt.Sprintf(", for up to %s so far", unit.Seconds(wait))
	}
	return text
}

// CacheUse gives the caches' hits and their room, as a clause. It is empty if neither is known.
func (p *Pool) CacheUse() string {
	var parts []string
	if share := p.Cache.HitShare; share != nil && p.Cache.HitsEstimated {
		parts = append(parts, fmt.Sprintf("about %.0f%% of prompt tokens hit, by muster's estimate", 100**share))
	} else if share != nil {
		parts = append(parts, fmt.Sprintf("%.0f%% of prompt tokens hit", 100**share))
	}
	if room := RoomTaken(p.Cache.Cache); room != "" {
		parts = append(parts, room+" tokens taken")
	}
	return strings.Join(parts, "; ")
}

// RoomTaken reads like "310k of 430k". It is empty while the room is not known.
func RoomTaken(c pool.Cache) string {
	short := func(tokens int) string {
		switch {
		case tokens >= 10_000_000:
			return fmt.Sprintf("%.1fM", float64(tokens)/1e6)
		case tokens >= 10_000:
			return fmt.Sprintf("%.0fk", float64(tokens)/1e3)
		}
		return fmt.Sprint(tokens)
	}
	if c.Room == 0 {
		return ""
	}
	return short(c.Used) + " of " + short(c.Room)
}

// Shortage says what the pool lacks and what would help, as a clause. It is empty if nothing is short.
func (p *Pool) Shortage() string {
	switch p.Cache.ShortOf {
	case schedule.ShortOfMemory:
		return "KV memory, not compute, so sessions take turns; add replicas, or give each engine a larger cache"
	case schedule.ShortOfCompute:
		return "compute, not KV memory: every replica is busy; add replicas"
	}
	return ""
}
