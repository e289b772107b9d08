package measure

import (
	"muster/internal/replica/sim"
	"muster/internal/step/measure/sessions"
	"muster/internal/traffic/shape"
)

// A turn is the mean request of some traffic. open is the seconds for which it keeps a session open.
type turn struct{ input, shared, output, open float64 }

// Weight is how many of the measured requests one of this traffic counts as, by
// the Model: for the work that it takes, or for the memory that its session holds,
// whichever is more. It is 1 for traffic that is much the same, and when nothing is known.
// Lighter traffic counts at twice its weight, since the model has less to say of overheads.
func (m *Measurement) Weight(traffic shape.Minute) float64 {
	const alike, credit = 1.15, 2
	if m == nil || !m.Believable() || traffic.Requests == 0 {
		return 1
	}
	var measured turn
	measured.input, measured.output = m.Lengths()
	measured.shared = m.Mix.PrefixShare * measured.input
	if m.SessionLimit != nil {
		measured.open = 1 / float64(m.SessionLimit.TurnRate)
	}
	n, work := float64(traffic.Requests), m.work(measured)
	live := turn{float64(traffic.InputTokens) / n, float64(traffic.SharedTokens) / n, float64(traffic.OutputTokens) / n, traffic.SessionTime.Seconds() / n}
	switch weight := m.weigh(live, work) / m.weigh(measured, work); {
	case weight > alike:
		return significant(weight, 3)
	case weight > 0:
		return significant(min(credit*weight, 1), 3)
	default:
		return 1
	}
}

// weigh is in requests that take that much work and hold no memory.
func (m *Measurement) weigh(t turn, work float64) float64 {
	// usable is the share of the KV room that sessions of uneven lengths can fill.
	const usable = 0.7
	memory := t.open * t.input / (usable * float64(m.Model.KVTokens)) * float64(m.Rate)
	cold := t
	cold.shared = 0
	// A session need not be kept where reading it again is cheaper.
	return max(m.work(t)/work, min(memory, m.work(cold)/work))
}

// work is the seconds of a busy replica's time that a request takes.
func (m *Measurement) work(t turn) float64 {
	r, input, output := m.Model.Sim(0), max(int(t.input), 1), int(t.output)
	if m.Model.NoCache {
		t.shared = 0
	}
	context := input + output/2
	batch := max(min(m.Concurrency, r.MaxSequences, r.KVTokens/context), 1)
	return sessions.Alone(r, input, int(t.shared), 1).TTFT.Seconds() + t.output*r.StepMs(sim.Decoding(batch, batch*context))/float64(batch)/1000
}
