package measure

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"gonum.org/v1/gonum/stat"

	"muster/internal/base/slo"
	"muster/internal/step/measure/model"
)

// fitRecords bounds the traffic that the costs are fitted to. The check has all of it.
const fitRecords = 700

// An outlook is what the model, held against the live traffic so far, expects at any rate.
type outlook struct {
	*model.Forecast
	replica model.Replica
	seen    []model.Observation
	check   model.Check
	traffic []model.Request
	target  slo.Target
	// beyond is as for model.Replica.Forecast, and rests on that many misses.
	beyond       []float64
	beyondMisses int
	// lengthsError is the relative error of the traffic's mean lengths.
	lengthsError float64
}

// outlook forecasts from that many requests in virtual time. A hopeful one takes
// a replica that was never seen full to have more room, so that load will find out.
func (s *Search) outlook(requests int, hopeful bool) outlook {
	seen, index := s.observed()
	if ended := len(seen) - s.inFlight; s.fitted == nil || ended > s.fittedOn {
		fitted := model.Fit(slices.Concat(s.timed, latest(seen)), s.known, s.fitted)
		s.fitted, s.fittedOn = &fitted, ended
	}
	o := outlook{replica: *s.fitted, seen: seen, check: s.fitted.Check(seen, s.target), target: s.target}
	o.replica.Slowdown = o.check.Slowdown
	surprises := make([]int, len(o.check.Surprises))
	for i, n := range o.check.Surprises {
		surprises[i] = index[n]
	}
	o.beyond, o.beyondMisses = s.beyondModel(surprises)
	var like []model.Request
	like, o.lengthsError = s.lengths(seen, index)
	o.traffic = model.Traffic(like, requests, rand.New(rand.NewPCG(uint64(s.records[len(s.records)-1].At), 1)))
	played := o.replica
	if hopeful && played.SlotsSource == model.AtLeast {
		played.Slots *= 2
	}
	o.Forecast = played.Forecast(o.traffic, s.target, o.check.Scatter, o.beyond)
	return o
}

// latest is the last fitRecords of seen, after the earlier ones that were still in
// flight then, which only load the replica.
func latest(seen []model.Observation) []model.Observation {
	from := max(len(seen)-fitRecords, 0)
	if from == 0 {
		return seen
	}
	lead := slices.IndexFunc(seen[:from+1], func(o model.Observation) bool { return o.At+o.E2E >= seen[from].At })
	lead = max(lead, from-fitRecords)
	window := slices.Clone(seen[lead:])
	window[0].Found = 0
	for i := range from - lead {
		untimed(&window[i])
	}
	return window
}

// unchecked is the limit that the fitted costs alone give, where the checked model gives limit.
func (o outlook) unchecked(share, limit float64) float64 {
	if o.replica.Slowdown == 1 && o.beyondMisses == 0 {
		return limit
	}
	o.replica.Slowdown = 1
	rate, _ := o.replica.Forecast(o.traffic, o.target, o.check.Scatter, nil).Limit(share, limit)
	return rate
}

// enough is how many requests a forecast needs for its own luck to be small beside that error.
func enough(share, steepness, standardError float64) int {
	const mostRequests = 400_000
	// Misses come in larger clumps where they grow more steeply.
	luck := max(standardError/3, 0.018)
	return int(min(2/(share*max(steepness, 1)*luck*luck), mostRequests))
}

// standardError is the error of the limit's logarithm. It has the lengths, where
// only a sample is known; the check's count of misses; a share of how far apart
// the check and the costs are; and what a short run may hide of a poor fit.
func (o outlook) standardError(requests int, steepness, apart float64) float64 {
	const distrust, luck, misfit = 0.2, 0.65, 4
	steepness = max(steepness, 1)
	misses := o.check.Doubt
	if o.beyondMisses > 0 { // they count as far as they have moved the limit
		misses = max(misses, min(apart*steepness, 1)/math.Sqrt(float64(o.beyondMisses+1)))
	}
	short := math.Hypot(luck, misfit*o.check.Scatter) / math.Sqrt(float64(requests+1))
	var sum float64
	for _, part := range []float64{elasticity * o.lengthsError, misses / steepness, distrust * apart, short} {
		sum += part * part
	}
	return min(math.Sqrt(sum), 1)
}

// observed is the traffic that loaded the replica, and each one's index among the records.
func (s *Search) observed() (seen []model.Observation, index []int) {
	reports := slices.ContainsFunc(s.records, func(r Record) bool { return r.cached > 0 })
	onePiece := slices.ContainsFunc(s.records[:min(len(s.records), idleRequests)], inOnePiece)
	seen, index = make([]model.Observation, 0, len(s.records)), make([]int, 0, len(s.records))
	for i, r := range s.records {
		if broke(r) || r.Phase == PhaseConfirm {
			continue
		}
		shape := s.shapes[i%len(s.shapes)]
		r.asked.Input, r.asked.Output = cmp.Or(r.asked.Input, s.mix.InputTokens), cmp.Or(r.asked.Output, s.mix.OutputTokens)
		o := observation(r)
		if o.OnePiece = o.OnePiece || onePiece && !o.Ended; !reports || !o.Ended {
			o.Cached = o.Input * shape.Cached / max(shape.Input, 1)
		}
		if r.open && r.TTFT == 0 {
			o.TTFT, o.E2E = milliseconds(s.clock-r.At), milliseconds(s.clock-r.At)
		}
		seen, index = append(seen, o), append(index, i)
	}
	return seen, index
}

func observation(r Record) model.Observation {
	return model.Observation{
		Request: model.Request{
			At: milliseconds(r.At), Input: cmp.Or(r.InputTokens, r.asked.Input), Output: cmp.Or(r.OutputTokens, r.asked.Output),
			Cached: r.cached, OnePiece: inOnePiece(r),
		},
		Timing: model.Timing{TTFT: milliseconds(r.TTFT), E2E: milliseconds(lastToken(r)), Found: r.Found},
		Began:  r.TTFT > 0 && (isWhole(r) || r.TTFT != r.E2E), Ended: isWhole(r),
	}
}

func lastToken(r Record) time.Duration {
	if r.TPOT > 0 {
		return r.TTFT + r.TPOT*time.Duration(r.OutputTokens-1)
	}
	return max(r.E2E, r.TTFT)
}

func inOnePiece(r Record) bool { return isWhole(r) && r.TTFT == r.E2E }

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// lengths are the requests to forecast with: the whole mix if what came back was
// as it says, and otherwise what came back, with the relative error of its mean.
func (s *Search) lengths(seen []model.Observation, index []int) (like []model.Request, relativeError float64) {
	var inputs, outputs []float64
	var unlike, read, expected float64
	differ := func(a, b int) bool { return math.Abs(float64(a-b)) > lengthTolerance*float64(b)+2 }
	for n, o := range seen {
		if !o.Ended {
			continue
		}
		if asked := s.records[index[n]].asked; differ(o.Input, asked.Input) || differ(o.Output, asked.Output) {
			unlike++
		}
		shape := s.shapes[index[n]%len(s.shapes)]
		read += float64(o.Input - o.Cached)
		expected += float64(o.Input - o.Input*shape.Cached/max(shape.Input, 1))
		like, inputs, outputs = append(like, o.Request), append(inputs, float64(o.Input-o.Cached+1)), append(outputs, float64(o.Output+1))
	}
	count := float64(len(like))
	if !s.mix.Bodies && unlike <= lengthTolerance*count && !differ(int(read/count), int(expected/count)) {
		mix := make([]model.Request, len(s.shapes))
		for i, shape := range s.shapes {
			mix[i] = model.Request{Input: shape.Input, Cached: shape.Cached, Output: shape.Output, OnePiece: like[0].OnePiece}
		}
		return mix, 0
	}
	// Answers that were given up are mostly long ones, so the rest would flatter the replica.
	pace, usual := percentile(s.records, slo.TPOT, 50).Duration(), int(stat.Mean(outputs, nil))
	for n, o := range seen {
		if r := s.records[index[n]]; r.cutOff > 0 && pace > 0 {
			o.Output = min(int(r.cutOff/pace)+usual, cmp.Or(r.asked.Output, math.MaxInt))
			like = append(like, o.Request)
		}
	}
	for _, values := range [][]float64{inputs, outputs} {
		mean, deviation := stat.PopMeanStdDev(values, nil)
		relativeError = max(relativeError, deviation/mean/math.Sqrt(count))
	}
	return like, relativeError
}

// beyondModel gives, by count in flight, the share of arrivals that failed or
// were among the surprises, and how many did. More load never helps, so counts
// that say otherwise are pooled, and so are those of light load.
func (s *Search) beyondModel(surprises []int) (shares []float64, count int) {
	var bad, all []float64
	light := s.lightest(s.records)
	for i, r := range s.records {
		_, surprised := slices.BinarySearch(surprises, i)
		if r.Outcome == "" && !surprised {
			continue
		}
		level := max(r.Found-light, 0)
		if all, bad = addAt(all, level, 1), addAt(bad, level, 0); surprised || broke(r) {
			bad[level], count = bad[level]+1, count+1
		}
	}
	// A full queue refuses a probe as it does any other request.
	for _, r := range s.probes {
		if r.Outcome == slo.Refused && r.Found > light {
			all, bad, count = addAt(all, r.Found-light, 1), addAt(bad, r.Found-light, 1), count+1
		}
	}
	if count == 0 {
		return nil, 0
	}
	shares = rising(bad, all)
	return append(slices.Repeat(shares[:1], light), shares...), count
}

// rising returns the shares part/whole, with neighbours pooled until they never
// fall (isotonic regression).
func rising(parts, wholes []float64) []float64 {
	type pool struct {
		part, whole float64
		size        int
	}
	var pools []pool
	for i := range parts {
		p := pool{parts[i], wholes[i], 1}
		for len(pools) > 0 {
			last := pools[len(pools)-1]
			if last.part*p.whole < p.part*last.whole {
				break
			}
			p, pools = pool{last.part + p.part, last.whole + p.whole, last.size + p.size}, pools[:len(pools)-1]
		}
		pools = append(pools, p)
	}
	shares := make([]float64, 0, len(parts))
	for _, p := range pools {
		share := 1.0
		if p.whole > 0 {
			share = p.part / p.whole
		}
		shares = append(shares, slices.Repeat([]float64{share}, p.size)...)
	}
	return shares
}
