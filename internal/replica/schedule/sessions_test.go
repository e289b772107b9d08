package schedule

import (
	"bytes"
	"encoding/gob"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"muster/internal/base/slo"
)

// agent is a conversation that grows by two blocks a turn.
type agent struct{ text []byte }

func newAgent(seed uint64, kb int) *agent { return &agent{randomText(seed, kb<<10)} }

func (a *agent) next() *Ticket {
	a.text = append(a.text, randomText(uint64(len(a.text)), 2*BlockBytes)...)
	return a.again()
}

func (a *agent) again() *Ticket { return &Ticket{Stream: true, Prompt: HashPrompt(nil, a.text)} }

// turn answers a ticket that is bound at once, in the time that the scheduler expects.
func (r *rig) turn(t *Ticket) *Ticket {
	r.t.Helper()
	if r.submit(t); t.on == nil {
		r.t.Fatalf("a turn had to wait at %v; for memory: %v", r.now, t.WaitsForMemory())
	}
	return r.end(t)
}

func (r *rig) end(t *Ticket) *Ticket {
	r.pass(duration(t.charge))
	r.firstToken(t)
	r.finish(t)
	return t
}

// fullPool has two replicas that each hold two sessions of 400 KB, which take
// 10 s to prefill. Four such sessions have been at work, and four more wait.
func fullPool(t *testing.T) (r *rig, residents []*agent, waiting []*Ticket) {
	r = newRig(t, Config{Target: slo.Target{TTFT: 15 * time.Second}, PrefillPerS: 10_000}, 2)
	for id := range ReplicaID(2) {
		r.SetRoom(id, 280_000)
	}
	for i := range 4 {
		residents = append(residents, newAgent(uint64(i), 400))
		first := residents[i].next()
		first.Allow = only(ReplicaID(i % 2))
		r.turn(first)
	}
	for range 5 {
		r.round(residents)
	}
	// The line makes places worth keeping. It forms while nothing can be sent.
	var busy []*Ticket
	for _, a := range residents {
		busy = append(busy, r.submit(a.next()))
	}
	for i := range 4 {
		waiting = append(waiting, r.submit(newAgent(uint64(10+i), 400).next()))
	}
	for _, ticket := range busy {
		r.end(ticket)
	}
	r.bound = nil
	return r, residents, waiting
}

// round gives each agent a turn, and lets a second pass.
func (r *rig) round(agents []*agent) {
	r.t.Helper()
	for _, a := range agents {
		r.turn(a.next())
	}
	r.pass(time.Second)
}

func TestResidentsStayHomeWhileNewSessionsWaitPastMaxWait(t *testing.T) {
	r, residents, waiting := fullPool(t)
	for range 40 {
		r.round(residents)
	}
	for i, ticket := range r.bound {
		if ticket.Replica != ReplicaID(i%2) {
			t.Fatalf("turn %d left its home", i)
		}
	}
	got := r.Memory(r.now)
	if len(r.refused) > 0 || !waiting[0].WaitsForMemory() || got.Waiting != 4 || got.Resident != 4 || got.Short != ShortOfMemory || got.LongestWait < DefaultMaxWait {
		t.Errorf("%d refused, and %+v", len(r.refused), got)
	}
	if chat := r.turn(saying("hello")); chat.WaitsForMemory() {
		t.Error("a chat waited for memory")
	}
}

func TestASessionThatGoesQuietGivesItsPlaceToTheFirstInLine(t *testing.T) {
	r, residents, waiting := fullPool(t)
	for start := r.now; waiting[0].on == nil; r.round([]*agent{residents[0], residents[2], residents[3]}[:2+min(r.Waiting()/4, 1)]) {
		if r.now-start > 2*time.Minute {
			t.Fatal("nobody was let in")
		}
	}
	if waiting[0].Replica != 1 || r.Waiting() != 3 {
		t.Errorf("it went to replica %d, and %d wait", waiting[0].Replica, r.Waiting())
	}
}

func TestBusySessionsGiveWayInTurnAndSoonerToAHigherPriority(t *testing.T) {
	for priority, within := range map[int][2]time.Duration{0: {3 * time.Minute, 5 * time.Minute}, 1: {0, time.Minute}} {
		r, residents, _ := fullPool(t)
		start, newcomer := r.now, newAgent(20, 400).next()
		newcomer.Priority = priority
		r.submit(newcomer)
		var gaveWay *Ticket
		for i := 0; gaveWay == nil && r.now-start < MaxMemoryWait; i++ {
			if ticket := r.submit(residents[i%4].next()); ticket.on != nil {
				r.end(ticket)
				r.pass(time.Second)
			} else {
				gaveWay = ticket
			}
		}
		if took := r.now - start; took < within[0] || took > within[1] || (newcomer.on != nil) != (priority > 0) || r.Waiting() != 5 {
			t.Errorf("priority %d: one gave way after %v, and %d wait", priority, took, r.Waiting())
		}
	}
}

func TestAnImpatientClientIsRefusedAndKeepsItsPlace(t *testing.T) {
	r, residents, _ := fullPool(t)
	impatient := newAgent(20, 400)
	first := impatient.next()
	first.Patience = 40 * time.Second
	r.submit(first)
	r.round(residents)
	later := r.submit(newAgent(21, 400).next())
	for first.Err == nil {
		r.round(residents)
	}
	if waited := r.now - first.Arrived; !errors.Is(first.Err, ErrWaitedTooLong) || waited < first.Patience || waited > first.Patience+2*time.Second {
		t.Fatalf("%v after %v", first.Err, waited)
	}
	second := r.submit(impatient.again())
	if line := second.lane.tickets; line[4] != second || line[5] != later {
		t.Error("it went to the back of the line")
	}
}

func TestALostReplicasSessionsWaitAndEvictNobody(t *testing.T) {
	r, residents, _ := fullPool(t)
	r.Set(1, false, 1)
	homeless := r.submit(residents[1].next())
	for range 30 {
		r.round([]*agent{residents[0], residents[2]})
	}
	if homeless.on != nil || !homeless.WaitsForMemory() {
		t.Error("it was sent into a full cache")
	}
}

func TestATurnIsKnownByItsPromptAlone(t *testing.T) {
	base := randomText(1, 200<<10)
	grown := func(keep int, seed uint64, more int) []byte {
		return append(bytes.Clone(base[:keep]), randomText(seed, more)...)
	}
	for why, c := range map[string]struct {
		text          []byte
		home, follows bool
	}{
		"an extension":              {grown(len(base), 2, 3000), true, true},
		"new closing brackets":      {grown(len(base)-20, 2, 3000), true, true},
		"a rewritten tail":          {grown(170<<10, 2, 40<<10), true, false},
		"a repeat":                  {base, true, false},
		"a compaction":              {grown(20<<10, 2, 30<<10), false, false},
		"only the system in common": {grown(20<<10, 2, 300<<10), false, false},
	} {
		r := newRig(t, oneSecond, 2)
		home := r.byID[r.turn((&agent{base}).again()).Replica]
		ticket := (&agent{c.text}).again()
		r.Submit(r.now, ticket)
		if v := ticket.visit; v.follows != c.follows || r.appraise(seconds(r.now), v, home).home(v) != c.home {
			t.Errorf("%s: it follows: %v, with %+v", why, v.follows, r.appraise(seconds(r.now), v, home))
		}
	}
}

func TestASharedPrefixTakesRoomOnce(t *testing.T) {
	r := newRig(t, Config{}, 1)
	system := randomText(1, 64<<10)
	for i := range uint64(3) {
		r.submit((&agent{append(bytes.Clone(system), randomText(2+i, 16<<10)...)}).again())
	}
	if got := r.Memory(r.now).Replicas[0].Used; got != (64+3*16)<<10/4 {
		t.Errorf("three forks use %d tokens", got)
	}
}

func TestQuestionsOnOneDocumentAreNoSession(t *testing.T) {
	r := newRig(t, oneSecond, 2)
	random, document := rand.New(rand.NewPCG(1, 1)), randomText(1, 100<<10)
	for i := range uint64(100) {
		r.turn((&agent{append(bytes.Clone(document), randomText(2+i, 1500+random.IntN(2000))...)}).again())
	}
	if r.keeping {
		t.Error("places are kept")
	}
}

func TestRoomFollowsHitsAndShrugsOffAStrayMiss(t *testing.T) {
	m := room{tokens: 1000}
	m.hit(950)
	if m.miss(10); m.tokens < 950 {
		t.Errorf("one shallow miss left %v", m.tokens)
	}
	if m.hit(2000); m.tokens < 2000 {
		t.Errorf("a hit at 2000 left %v", m.tokens)
	}
	for range 60 {
		m.miss(500)
	}
	if m.tokens < 500 || m.tokens > 550 {
		t.Errorf("many misses at 500 left %v", m.tokens)
	}
}

func replicaName(id ReplicaID) string { return "r" + strconv.Itoa(int(id)) }

func TestANewProcessGoesOnFromWhatWasLearned(t *testing.T) {
	old, residents, _ := fullPool(t)
	chatHome := old.turn(saying("a", "b")).Replica
	exported := old.Export(old.now, replicaName)
	var viaJSON, viaGob Learned
	var buffer bytes.Buffer
	text, err := json.Marshal(exported)
	if err := errors.Join(err, json.Unmarshal(text, &viaJSON), gob.NewEncoder(&buffer).Encode(exported), gob.NewDecoder(&buffer).Decode(&viaGob)); err != nil {
		t.Fatal(err)
	}
	for _, learned := range []Learned{viaJSON, viaGob} {
		r := newRig(t, Config{Target: old.config.Target}, 2)
		r.Import(0, learned, replicaName)
		want, got := old.Memory(old.now), r.Memory(0)
		if got.Resident != 4 || got.HitShare != want.HitShare || got.Replicas[1].Room != 280_000 || r.PrefillPerS(0) != old.PrefillPerS(0) {
			t.Errorf("it has %+v, and the old one %+v", got, want)
		}
		homes := []ReplicaID{r.turn(saying("a", "b", "c")).Replica}
		for _, i := range []int{1, 3, 0} {
			homes = append(homes, r.turn((&agent{bytes.Clone(residents[i].text)}).next()).Replica)
		}
		if diff := cmp.Diff([]ReplicaID{chatHome, 1, 1, 0}, homes); diff != "" || !r.keeping {
			t.Errorf("places are kept: %v; homes: %s", r.keeping, diff)
		}
	}
}

func TestAnotherRouterKnowsASessionFromAnyOneOfThreeReports(t *testing.T) {
	a, b := newRig(t, oneSecond, 2), newRig(t, oneSecond, 2)
	tell := func() { b.Report(b.now, "b", replicaName); b.Hear(b.now, []Report{a.Report(a.now, "a", replicaName)}) }
	tell()
	session := newAgent(1, 100)
	first := a.submit(session.next())
	a.Report(a.now, "a", replicaName) // lost
	tell()
	tell()
	if got := b.Memory(b.now).Replicas[first.Replica].Used; got != first.Prompt.Bytes/4 {
		t.Errorf("while it runs, it uses %d tokens", got)
	}
	a.end(first)
	tell()
	if got := b.Memory(b.now).Replicas[first.Replica].Used; got != 0 {
		t.Errorf("once it has ended, it uses %d tokens", got)
	}
	if second := b.submit(session.next()); !second.visit.follows || second.Replica != first.Replica {
		t.Errorf("its next turn went to %d", second.Replica)
	}
}

func TestATurnOfALongSessionAllocatesNothing(t *testing.T) {
	r, residents, _ := fullPool(t)
	var prompts []Prompt
	for range 21 {
		prompts = append(prompts, residents[0].next().Prompt)
	}
	var ticket Ticket
	if got := testing.AllocsPerRun(20, func() {
		ticket, prompts, r.bound = Ticket{Stream: true, Prompt: prompts[0]}, prompts[1:], r.bound[:0]
		r.end(r.submit(&ticket))
	}); got > 0 {
		t.Errorf("%v allocations", got)
	}
}
