package schedule

// breather spaces out one replica's prefills while its streams run close to
// the TPOT limit. A step that carries prefill is several times as long as one
// that does not, so prefilling without pause makes every running stream miss.
// With pauses the surplus stays in the queue, where triage charges it to a few.
type breather struct {
	// pressure is the recent streams' TPOT as a share of the limit.
	pressure float64
	// rest is the pause that each second of prefill earns. It follows the
	// pressure, plus a trim that builds for as long as that is not enough.
	rest, trim float64
	// until is when the prefills sent so far, and their pauses, are over.
	until float64
}

const (
	// Pauses begin well inside the limit, since streams report only when they end.
	restFrom, restGain = 2.0 / 3, 0.5
	trimFrom, trimGain = 0.85, 0.05
	// mostRest bounds what is lost to a limit that no pause could meet.
	mostRest = 0.5
)

// observe takes a finished stream's TPOT over the limit. A stream of a few
// tokens is mostly chance and a long one mostly old news, so those count less.
func (b *breather) observe(pressure float64, tokens int) {
	const memory, few, many = 8, 8, 64
	pressure, n := min(pressure, 2), float64(tokens)
	weight := min(1, n/few, many/n)
	if b.pressure == 0 {
		b.pressure = pressure
	}
	b.pressure += (pressure - b.pressure) * weight / memory
	b.trim = min(max(b.trim+(pressure-trimFrom)*weight*trimGain, 0), mostRest)
	b.rest = min(max(b.pressure-restFrom, 0)*restGain+b.trim, mostRest)
}

// hasRoom reports whether streams have been seen, and were inside the limit.
func (b *breather) hasRoom() bool { return b.pressure > 0 && b.pressure < 1 }

func (b *breather) charge(now, prefill float64) {
	if b.rest > 0 {
		b.until = max(b.until, now) + prefill*(1+b.rest)
	}
}

// bound ends the pause by the given time, in case a prefill was overestimated,
// and at once if there is no stream to pause for.
func (b *breather) bound(latest float64, inFlight int) {
	if b.until = min(b.until, latest); inFlight == 0 {
		b.until = 0
	}
}
