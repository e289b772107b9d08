package drain

import (
	"fmt"
	"math"
	"slices"
	"time"

	"gonum.org/v1/gonum/stat/combin"
	"gonum.org/v1/gonum/stat/distuv"

	"muster/internal/base/printable"
	"muster/internal/base/secret"
	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/replica/pool"
)

const (
	// The evidence is looked at many times, so an early verdict against the
	// canary needs far more than the one at the end of the window. While the
	// chance of luck is under doubtful, the canary is not passed early.
	earlyChance, finalChance, doubtful = 0.001, 0.01, 0.2
	minErrors                          = 3
	// A side needs fewestTimes answers for a verdict on speed, and enoughTimes
	// for an early one.
	fewestTimes, enoughTimes = 5, 20
	// A canary is passed after no less than this part of its window, and a
	// pool of long requests gets up to this many windows.
	shortestPart, mostWindows = 0.2, 8
	keptTimes                 = 1000
	// probePatience is the least time that generated requests get to make a comparison.
	probePatience = 3 * time.Minute
)

// pace is one way of timing an answer.
type pace int

const (
	perToken   pace = iota // TPOT of a stream
	firstToken             // TTFT of a stream
	wholeCall              // a call that does not stream, per output token if it has any
	paces
)

// margins say what is clearly slower: by more than the factor plus the slack.
// TTFT's is wide, because a canary's prefix cache is cold.
var margins = [paces]struct {
	name   string
	factor float64
	slack  time.Duration
}{
	perToken:   {"time per token", 1.5, time.Millisecond},
	firstToken: {"time to first token", 2.5, 50 * time.Millisecond},
	wholeCall:  {"time for calls that do not stream", 2, time.Millisecond},
}

// times holds the latest timings of one side.
type times struct {
	byPace [paces][]time.Duration
	e2e    []time.Duration
}

func (t times) clone() times {
	for p := range paces {
		t.byPace[p] = slices.Clone(t.byPace[p])
	}
	t.e2e = slices.Clone(t.e2e)
	return t
}

func keep(kept *[]time.Duration, d time.Duration) {
	*kept = append((*kept)[max(len(*kept)+1-keptTimes, 0):], d)
}

// side is what one version's requests have shown.
type side struct {
	requests, generated, errors int
	lastError                   string
	times
}

// add counts refusals as errors: a version that rejects what the old one
// accepts is broken, and a client's own mistakes fall on both sides alike.
func (s *side) add(o pool.Observation, timed bool) {
	if o.Ending == pool.ClientLeft || o.Ending == pool.MovedOff {
		return
	}
	if s.requests++; o.Synthetic {
		s.generated++
	}
	switch {
	case o.Ending != pool.Whole:
		s.errors++
		s.lastError = o.Evidence
		return
	case !timed:
		return
	case !o.Stream:
		keep(&s.byPace[wholeCall], o.Sample.E2E/time.Duration(max(o.Sample.OutputTokens, 1)))
	case o.Sample.TPOT > 0:
		keep(&s.byPace[perToken], o.Sample.TPOT)
		fallthrough
	default:
		keep(&s.byPace[firstToken], o.Sample.TTFT)
	}
	keep(&s.e2e, o.Sample.E2E)
}

func (s side) report() SideReport {
	return SideReport{
		Requests: s.requests, Generated: s.generated, Errors: s.errors,
		TTFT: median(s.byPace[firstToken]), TPOT: median(s.byPace[perToken]), E2E: median(s.e2e),
	}
}

func median(values []time.Duration) unit.Seconds { return unit.Seconds(slo.Percentile(values, 50)) }

// evidence is everything that a verdict rests on.
type evidence struct {
	canary, old     side
	elapsed, window time.Duration
	// open counts the canary's requests in flight.
	open int
	// fault says that the canary died or was ejected.
	fault string
	// rivals counts the old replicas that serve.
	rivals int
	// patient says that generated requests are worth waiting for.
	patient bool
}

// paired is how many answers of one kind each side has given.
func (e evidence) paired() int {
	p := e.commonestPace()
	return min(len(e.canary.byPace[p]), len(e.old.byPace[p]))
}

// alone reports that no old version works well enough to be compared with.
func (e evidence) alone() bool {
	return len(e.old.e2e) < fewestTimes && (e.rivals == 0 || e.old.errors >= minErrors && 2*e.old.errors > e.old.requests)
}

func (e evidence) expired() bool {
	return e.elapsed >= mostWindows*e.window && (!e.patient || e.elapsed >= probePatience)
}

// rescues reports that a canary which was not compared could not have been: the old
// replicas are gone, fail, or have answered nothing in all the time that it worked.
func (e evidence) rescues() bool {
	return e.alone() || e.old.requests == e.old.errors && len(e.canary.e2e) >= fewestTimes
}

// starved reports whether real traffic will not give enough answers in time.
func (e evidence) starved() bool {
	return e.elapsed >= min(2*time.Second, e.window/5) &&
		float64(e.paired())*e.window.Seconds() < enoughTimes*e.elapsed.Seconds()
}

// judge gives the verdict and its reason, which continues "the canary ...".
func judge(e evidence) (Verdict, string) {
	timed := e.paired()
	if e.alone() { // There is nothing to wait for.
		timed = len(e.canary.e2e)
	}
	final := e.elapsed >= e.window && timed >= fewestTimes || e.expired()
	limit := earlyChance
	if final {
		limit = finalChance
	}
	errorChance := chanceOfErrors(e.canary, e.old)
	slowest, slowChance := slowestPace(e.canary, e.old)
	switch {
	case e.fault != "" && e.canary.errors == 0:
		return Failing, e.fault
	case e.fault != "":
		return Failing, fmt.Sprintf("%s, and had failed %s", e.fault, e.errorCounts())
	case e.canary.errors >= minErrors && errorChance < limit:
		return Failing, fmt.Sprintf("failed %s; the last error was: %s", e.errorCounts(), printable.Line(secret.MaskText(e.canary.lastError)))
	case slowChance < limit && (final || e.elapsed.Seconds() >= shortestPart*e.window.Seconds()):
		return Slower, "is slower: " + e.medians(slowest)
	case !final && (timed < enoughTimes || e.elapsed.Seconds() < shortestPart*e.window.Seconds() || min(errorChance, slowChance) < doubtful):
		return Undecided, ""
	case e.canary.requests == 0 && e.open > 0 && e.old.requests-e.old.errors >= enoughTimes:
		return Slower, fmt.Sprintf("is slower: it finished no request in %s, while the old replicas finished %d", unit.Seconds(e.elapsed), e.old.requests)
	case e.canary.errors > 0 && e.canary.errors == e.canary.requests:
		return Failing, "failed " + e.errorCounts()
	case e.paired() < fewestTimes:
		return NotCompared, fmt.Sprintf("was not compared, for lack of answers: it gave %d, and the old replicas %d", len(e.canary.e2e), len(e.old.e2e))
	default:
		return Good, fmt.Sprintf("passed: it failed %s, and %s", e.errorCounts(), e.medians(e.commonestPace()))
	}
}

func (e evidence) errorCounts() string {
	return fmt.Sprintf("%d of %s (the old replicas %d of %d)", e.canary.errors, unit.Count(e.canary.requests, "request"), e.old.errors, e.old.requests)
}

func (e evidence) medians(p pace) string {
	return fmt.Sprintf("its median %s is %s against %s", margins[p].name, median(e.canary.byPace[p]), median(e.old.byPace[p]))
}

func (e evidence) commonestPace() pace {
	return slices.MaxFunc([]pace{perToken, firstToken, wholeCall}, func(a, b pace) int {
		return min(len(e.canary.byPace[a]), len(e.old.byPace[a])) - min(len(e.canary.byPace[b]), len(e.old.byPace[b]))
	})
}

// chanceOfErrors is Fisher's exact test: how likely the canary would have at
// least its share of all the errors, if errors fell on requests at random.
func chanceOfErrors(canary, old side) float64 {
	requests, errors := float64(canary.requests+old.requests), float64(canary.errors+old.errors)
	drawn, chance := float64(canary.requests), 0.0
	for k := float64(canary.errors); k <= min(errors, drawn); k++ {
		chance += math.Exp(combin.LogGeneralizedBinomial(errors, k) +
			combin.LogGeneralizedBinomial(requests-errors, drawn-k) - combin.LogGeneralizedBinomial(requests, drawn))
	}
	return chance
}

// slowestPace returns the pace that speaks most against the canary.
func slowestPace(canary, old side) (slowest pace, chance float64) {
	chance = 1
	for p := range paces {
		allowed := make([]time.Duration, len(old.byPace[p]))
		for i, d := range old.byPace[p] {
			allowed[i] = time.Duration(float64(d)*margins[p].factor) + margins[p].slack
		}
		if c := chanceOfSlower(canary.byPace[p], allowed); c < chance {
			slowest, chance = p, c
		}
	}
	return slowest, chance
}

// chanceOfSlower is the Mann-Whitney test, by its normal approximation: how
// likely the times would outrank the allowed ones as they do, if they were no
// slower. Ranks make it blind to a few outliers, such as a cold first request.
// It sorts allowed.
func chanceOfSlower(times, allowed []time.Duration) float64 {
	const fewest = 3
	if min(len(times), len(allowed)) < fewest {
		return 1
	}
	slices.Sort(allowed)
	wins := 0
	for _, t := range times {
		below, _ := slices.BinarySearch(allowed, t)
		wins += below
	}
	n, m := float64(len(times)), float64(len(allowed))
	return distuv.UnitNormal.Survival((float64(wins) - 0.5 - n*m/2) / math.Sqrt(n*m*(n+m+1)/12))
}
