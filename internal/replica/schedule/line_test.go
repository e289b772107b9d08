package schedule

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"testing"
	"time"
)

func TestAHerdAtAColdRouterIsKnownByItsFirstReturns(t *testing.T) {
	for _, size := range []int{40, 2 * watchedVisits} {
		r := newRig(t, Config{}, 1)
		r.SetRoom(0, 50_000)
		var herd []*agent
		for i := range size {
			herd = append(herd, newAgent(uint64(i), 64))
			r.submit(herd[i].next())
		}
		// The engine answers one a second, and each is back three seconds later.
		var last *Ticket
		for i, first := range r.bound[:20] {
			r.pass(time.Second)
			r.firstToken(first)
			if r.finish(first); i >= 3 {
				last = r.submit(herd[i-3].next())
			}
		}
		if last.on != nil || !last.WaitsForMemory() {
			t.Errorf("of %d agents, the seventeenth to return was sent into the full cache", size)
		}
	}
}

func TestQuestionsOnOneDocumentAreNoSessionThoughShortOrUnderOneHint(t *testing.T) {
	for name, c := range map[string]struct {
		least, spread int
		hint          uint64
	}{"short": {40, 200, 0}, "one prompt_cache_key": {1500, 2000, 7}} {
		r := newRig(t, oneSecond, 2)
		random, document := rand.New(rand.NewPCG(1, 1)), randomText(1, 100<<10)
		for i := range uint64(600) {
			question := (&agent{append(bytes.Clone(document), randomText(2+i, c.least+random.IntN(c.spread))...)}).again()
			question.Hint = c.hint
			r.pass(duration(3 * random.ExpFloat64()))
			if r.turn(question); r.keeping && i > 40 {
				t.Errorf("%s: places are kept after %d questions", name, i+1)
				break
			}
		}
	}
}

func TestSessionsTiedToAFullReplicaKeepNobodyFromAnIdleOne(t *testing.T) {
	r, residents, waiting := fullPool(t)
	r.Configure(Config{PrefillPerS: 10_000}) // with no target, nobody passes the line
	for i := range uint64(lookAhead + 1) {
		tied := newAgent(100+i, 400).next()
		tied.Allow = only(0) // as for an adapter that only it has
		r.submit(tied)
	}
	for _, ticket := range waiting {
		r.Cancel(ticket)
	}
	r.round(residents)
	r.Add(2)
	r.SetRoom(2, 280_000)
	r.Set(2, true, 1)
	if free := r.submit(newAgent(20, 400).next()); free.on == nil || free.Replica != 2 {
		t.Error("a session waits while a replica is empty")
	}
}

func TestNobodyGivesWayToASessionThatCannotUseItsPlace(t *testing.T) {
	r, residents, waiting := fullPool(t)
	for _, ticket := range waiting {
		ticket.Allow, ticket.Priority = only(9), 1
	}
	for range 60 {
		r.round(residents) // which fails if one has to wait
	}
}

func TestWithNoReplicaToGoToASessionWaitsLikeAnyRequest(t *testing.T) {
	r, residents, _ := fullPool(t)
	r.Set(0, false, 1)
	r.Set(1, false, 1)
	turn := r.submit(residents[0].next())
	if r.pass(DefaultMaxWait); !errors.Is(turn.Err, ErrWaitedTooLong) || turn.WaitsForMemory() || r.Memory(r.now).Short == ShortOfMemory {
		t.Errorf("it got %v, and the pool is short of %q", turn.Err, r.Memory(r.now).Short)
	}
}

func TestTrafficThatNeverGivesWayStarvesNoSession(t *testing.T) {
	r, residents, waiting := fullPool(t)
	for range 30 { // so that sessions are still expected
		r.Finish(r.now, r.submit(residents[0].next()), Usage{Whole: true, CalledTool: true})
	}
	var running []*Ticket
	for start := r.now; waiting[0].on == nil; r.pass(time.Minute) {
		if waiting[0].Err != nil {
			t.Fatalf("refused after %v: %v", r.now-start, waiting[0].Err)
		}
		before := running
		running = nil
		for _, a := range residents { // the same long prompts, each asked before the last is answered
			running = append(running, r.submit(a.again()))
			r.firstToken(running[len(running)-1])
		}
		for _, ticket := range before {
			r.finish(ticket)
		}
	}
	if waiting[1].on != nil {
		t.Error("more than one was let into the full caches")
	}
}

func TestAHintWinsNoPlaceFromAHigherPriority(t *testing.T) {
	r, residents, waiting := fullPool(t)
	for _, ticket := range waiting {
		r.Cancel(ticket)
	}
	parent := residents[0].next()
	parent.Hint, parent.Caller, parent.Priority = 7, "batch", -1
	r.turn(parent)
	residents = residents[1:]
	for _, v := range r.byID[0].cache.visits {
		v.left = v.left || v.hint == 7
	}
	busy := r.submit(newAgent(30, 400).next()) // takes the parent's place
	r.round(residents)
	usual := r.submit(newAgent(20, 400).next())
	child := newAgent(21, 390).next()
	child.Hint, child.Caller, child.Priority = 7, "batch", -1
	r.submit(child)
	r.round(residents)
	if busy.on == nil || child.place >= usual.place {
		t.Fatal("the set-up gave the hint no head start")
	}
	if first := r.firstInLine(seconds(r.now)); first.priority != usual.Priority {
		t.Error("the lower priority is first in line")
	}
}

func TestAFloodOfRefusalsCostsNoOtherCallerItsPlace(t *testing.T) {
	r, residents, waiting := fullPool(t)
	r.round(residents)
	r.Cancel(waiting[0])
	for i := range uint64(5000) {
		flood := &Ticket{Caller: "flood", Prompt: Prompt{Bytes: 400 << 10, BlockBytes: 100 << 10, Blocks: []uint64{mix(i), mix(i + 1e6), mix(i + 2e6), mix(i + 3e6)}}}
		r.Submit(r.now, flood)
		r.Cancel(flood)
	}
	copied := r.submit(&Ticket{Caller: "other", Stream: true, Prompt: waiting[0].Prompt})
	again := r.submit(&Ticket{Stream: true, Prompt: waiting[0].Prompt})
	if again.place != waiting[0].place || copied.place == waiting[0].place || len(r.heldPlaces) > 4096 {
		t.Errorf("its place %v became %v, another caller's is %v, and %d are held", waiting[0].place, again.place, copied.place, len(r.heldPlaces))
	}
}
