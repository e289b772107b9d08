package slo

import "time"

// Limits lists every limit, in the order that targets are written in.
var Limits = [...]Limit{TTFT, TPOT, E2E}

// Of returns the target's value for a limit, or zero if it sets none.
func (t Target) Of(limit Limit) time.Duration { return pick(limit, t.TTFT, t.TPOT, t.E2E) }

// Of returns the timing that a limit applies to.
func (s Sample) Of(limit Limit) time.Duration { return pick(limit, s.TTFT, s.TPOT, s.E2E) }

func pick(limit Limit, ttft, tpot, e2e time.Duration) time.Duration {
	switch limit {
	case TTFT:
		return ttft
	case TPOT:
		return tpot
	default:
		return e2e
	}
}
