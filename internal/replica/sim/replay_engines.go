package sim

import (
	"container/heap"
	"math/rand/v2"
	"sort"
	"time"
)

// replayEngines steps a pool's batchers in virtual time.
type replayEngines struct {
	each     []replayEngine
	stepping byStepEnd
	jitter   float64
	random   *rand.Rand
	events   []Event
	// coasts lets an engine take a stretch of quiet steps as one.
	coasts bool
}

type replayEngine struct {
	batcher *Batcher
	busy    bool
	place   int // in stepping
	stepEnd time.Duration
	events  []Event // what will have happened at stepEnd
	// coasting is how many quiet steps lie between coastFrom and stepEnd. The
	// batcher has not run them yet, since an arrival may cut them short.
	coasting  int
	coastFrom time.Duration
}

func newReplayEngines(models []Model, jitter float64, seed uint64) *replayEngines {
	p := &replayEngines{each: make([]replayEngine, len(models)), jitter: jitter, random: rand.New(rand.NewPCG(seed, 0))}
	for i, model := range models {
		p.each[i].batcher = NewBatcher(model)
	}
	return p
}

func (p *replayEngines) add(now time.Duration, replica int, s *Sequence) {
	e := &p.each[replica]
	e.batcher.Add(s)
	if e.coasting > 0 {
		e.coasting = 1 + sort.Search(e.coasting-1, func(i int) bool { return e.coastFrom+e.batcher.quietTime(i+1) >= now })
		e.stepEnd = e.coastFrom + e.batcher.quietTime(e.coasting)
		heap.Fix(&p.stepping, e.place)
	}
	if !e.busy {
		p.startStep(now, e)
		heap.Push(&p.stepping, e)
	}
}

// restart loses all that a replica was running or had cached.
func (p *replayEngines) restart(replica int) {
	e := &p.each[replica]
	if e.busy {
		heap.Remove(&p.stepping, e.place)
	}
	*e = replayEngine{batcher: NewBatcher(e.batcher.model)}
}

// nextEnd is when the next step ends.
func (p *replayEngines) nextEnd() time.Duration {
	if len(p.stepping) == 0 {
		return replayNever
	}
	return p.stepping[0].stepEnd
}

func (p *replayEngines) startStep(now time.Duration, e *replayEngine) {
	if steps := e.batcher.quietSteps(); p.coasts && steps > 1 {
		e.coasting, e.coastFrom = steps, now
		e.busy, e.stepEnd, e.events = true, now+e.batcher.quietTime(steps), nil
		return
	}
	took, events := e.batcher.Step()
	if p.jitter > 0 {
		took += time.Duration(float64(took) * p.jitter * p.random.ExpFloat64())
	}
	e.busy, e.stepEnd, e.events = true, now+took, events
}

// endStep returns what has happened by nextEnd. It starts the engine's next step
// before the router hears of this one, since no real router can react in between.
func (p *replayEngines) endStep() []Event {
	e := p.stepping[0]
	p.events = append(p.events[:0], e.events...)
	e.batcher.skip(e.coasting)
	if e.coasting = 0; e.batcher.Idle() {
		e.busy = false
		heap.Pop(&p.stepping)
	} else {
		p.startStep(e.stepEnd, e)
		heap.Fix(&p.stepping, 0)
	}
	return p.events
}

// byStepEnd is a heap of the busy engines, the next to end a step on top.
type byStepEnd []*replayEngine

func (h byStepEnd) Len() int           { return len(h) }
func (h byStepEnd) Less(i, j int) bool { return h[i].stepEnd < h[j].stepEnd }

func (h byStepEnd) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].place, h[j].place = i, j
}

func (h *byStepEnd) Push(x any) {
	e := x.(*replayEngine)
	e.place, *h = len(*h), append(*h, e)
}

func (h *byStepEnd) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
