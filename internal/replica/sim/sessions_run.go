package sim

import (
	"container/heap"
	"math/rand/v2"
	"time"

	"muster/internal/base/slo"
	"muster/internal/replica/schedule"
	"muster/internal/traffic/workload"
)

// resendAfter is how long an agent stays away after a refusal.
const resendAfter = 2 * time.Second

// sessionRun is the state of one SessionReplay.Run.
type sessionRun struct {
	SessionReplay
	sessions []workload.Session
	order    []int // of the sessions, which are dealt round and round
	dealt    int
	random   *rand.Rand
	engines  *replayEngines
	// players holds every player ever made, by its tickets' Owner.
	players, spare []*player
	agenda         agenda

	now, wake time.Duration
	result    SessionResult
}

// player sends the turns of a session or of a subagent, or one chat.
type player struct {
	replayCall
	playing
	owner int64
	turns []workload.Turn // the first is the one under way
	// parent waits for its subagents, of which children are still at work.
	parent   *player
	children int
	blocks   []uint64

	open, bound bool // it has a request out, and that is on a replica
	played      Played
}

// playing is one playing of a session, which its subagents share.
type playing struct {
	agent         int
	session       *workload.Session
	salt          uint64
	bytesPerToken float64
}

func newSessionRun(r SessionReplay, sessions []workload.Session) *sessionRun {
	run := &sessionRun{
		SessionReplay: r, sessions: sessions, wake: replayNever,
		random: rand.New(rand.NewPCG(r.Seed, 5)), engines: newReplayEngines(r.Replicas, 0, r.Seed),
		result: SessionResult{Target: r.Config.Target, Duration: r.Duration},
	}
	run.order, run.engines.coasts = run.random.Perm(len(sessions)), true
	for agent := range r.Agents {
		run.agenda.at(time.Duration(run.random.Float64()*float64(r.Warmup/3)), func() { run.deal(run.newPlayer(), agent) })
	}
	for _, o := range r.Outages {
		run.agenda.at(o.From, func() { run.takeAway(o) })
	}
	run.nextChat(r.Chats)
	return run
}

func (r *sessionRun) play() SessionResult {
	for end := r.Warmup + r.Duration; ; {
		stepEnd, due := r.engines.nextEnd(), r.agenda.next()
		if r.now = min(stepEnd, due, r.wake, end); r.now == end {
			break
		}
		switch r.now {
		case stepEnd:
			r.endStep()
		case due:
			heap.Pop(&r.agenda).(appointment).do()
			r.dispatch()
		default:
			r.dispatch()
		}
	}
	for _, p := range r.players {
		if p.open && !p.bound {
			p.played.Wait = r.now - p.ticket.Arrived
		}
		if p.open {
			r.record(p, slo.Sample{InputTokens: p.sequence.InputTokens})
		}
	}
	return r.result
}

func (r *sessionRun) newPlayer() (p *player) {
	if n := len(r.spare); n > 0 {
		p, r.spare = r.spare[n-1], r.spare[:n-1]
		p.parent, p.turns = nil, nil
		return p
	}
	p = &player{owner: int64(len(r.players))}
	r.players = append(r.players, p)
	return p
}

// deal gives an agent the next session.
func (r *sessionRun) deal(p *player, agent int) {
	session := &r.sessions[r.order[r.dealt%len(r.order)]]
	r.dealt++
	p.playing = playing{agent: agent, session: session, salt: r.random.Uint64(), bytesPerToken: 3.6 + 0.8*r.random.Float64()}
	p.turns = session.Turns
	r.begin(p)
}

// begin starts what comes before a player's next turn: its subagents, then its pause.
func (r *sessionRun) begin(p *player) {
	turn := &p.turns[0]
	if !r.Subagents || len(turn.Subagents) == 0 {
		r.pause(p, turn.Pause)
		return
	}
	p.children = len(turn.Subagents)
	for _, turns := range turn.Subagents {
		child := r.newPlayer()
		child.playing, child.parent, child.turns = p.playing, p, turns
		r.begin(child)
	}
}

func (r *sessionRun) pause(p *player, pause time.Duration) {
	r.agenda.at(r.now+pause, func() {
		turn, size := &p.turns[0], r.Replicas[0].BlockTokens
		if size > 0 {
			p.blocks = p.session.AppendBlocks(p.blocks[:0], turn, size, p.salt, r.SharedTokens)
		}
		p.prepare(r.now, p.owner, &ReplayRequest{
			InputTokens: turn.InputTokens, OutputTokens: turn.OutputTokens, Blocks: p.blocks,
			Bytes: int(float64(turn.InputTokens) * p.bytesPerToken), Unary: r.Unary,
		}, size)
		if r.Caller != nil {
			p.ticket.Caller, p.ticket.Priority = r.Caller(p.agent)
		}
		if r.Hints {
			p.ticket.Hint = p.salt
		}
		r.send(p)
	})
}

func (r *sessionRun) nextChat(chats []ReplayRequest) {
	if len(chats) == 0 {
		return
	}
	r.agenda.at(chats[0].At, func() {
		p := r.newPlayer()
		p.agent = -1
		p.prepare(r.now, p.owner, &chats[0], r.Replicas[0].BlockTokens)
		r.send(p)
		r.nextChat(chats[1:])
	})
}

func (r *sessionRun) send(p *player) {
	p.open, p.played = true, Played{Agent: p.agent}
	if p.agent >= 0 {
		p.played.Turn = &p.turns[0]
	}
	r.Router.Submit(r.now, &p.ticket)
}

func (r *sessionRun) dispatch() {
	for _, t := range r.Router.Dispatch(r.now) {
		p := r.players[t.Owner]
		p.played.Wait = r.now - t.Arrived
		switch {
		case t.Err == nil:
			p.bound = true
			r.engines.add(r.now, int(t.Replica), &p.sequence)
		case p.agent < 0:
			r.end(p, slo.Sample{Outcome: slo.Refused, E2E: p.played.Wait, InputTokens: p.sequence.InputTokens})
		default:
			p.played.Refusals++
			t.Retry = false
			r.agenda.at(r.now+resendAfter, func() { r.Router.Submit(r.now, t) })
		}
	}
	r.wake = replayNever
	if at, ok := r.Router.NextWake(r.now); ok {
		r.wake = max(at, r.now+1)
	}
}

func (r *sessionRun) endStep() {
	for _, event := range r.engines.endStep() {
		p := r.players[event.Sequence.Owner]
		if event.First {
			if p.firstToken = r.now; p.ticket.Stream {
				r.Router.FirstToken(r.now, &p.ticket)
			}
		}
		if event.Done {
			usage := p.usage()
			usage.CalledTool = p.agent >= 0 && p.turns[0].CalledTool
			if p.played.CachedTokens = usage.CachedTokens; r.HideHits {
				usage.CachedTokens = 0
			}
			r.Router.Finish(r.now, &p.ticket, usage)
			r.end(p, p.sample(r.now))
		}
		r.dispatch()
	}
}

// end records a player's request, and moves on to what follows it.
func (r *sessionRun) end(p *player, sample slo.Sample) {
	r.record(p, sample)
	if p.open, p.bound = false, false; len(p.turns) > 1 {
		p.turns = p.turns[1:]
		r.begin(p)
		return
	}
	if p.agent >= 0 && p.parent == nil {
		r.deal(p, p.agent)
		return
	}
	r.spare = append(r.spare, p)
	if parent := p.parent; parent != nil {
		if parent.children--; parent.children == 0 {
			r.pause(parent, parent.turns[0].Pause-parent.turns[0].SubagentTime)
		}
	}
}

func (r *sessionRun) record(p *player, sample slo.Sample) {
	switch p.played.Sample = sample; {
	case r.now < r.Warmup:
	case p.agent < 0:
		r.result.Chats = append(r.result.Chats, p.played)
	default:
		r.result.Turns = append(r.result.Turns, p.played)
	}
}

func (r *sessionRun) takeAway(o Outage) {
	id := schedule.ReplicaID(o.Replica)
	r.Router.Set(id, false, 1)
	if !o.Drained {
		r.restart(id)
	}
	if o.Until > 0 {
		r.agenda.at(o.Until, func() {
			r.restart(id)
			r.Router.Forget(id)
			r.Router.Set(id, true, 1)
		})
	}
}

// restart empties a replica, and retries from the start all that it was running.
func (r *sessionRun) restart(id schedule.ReplicaID) {
	r.engines.restart(int(id))
	for _, p := range r.players {
		if p.bound && p.ticket.Replica == id {
			r.Router.Finish(r.now, &p.ticket, schedule.Usage{})
			p.bound, p.ticket.Retry = false, true
			r.Router.Submit(r.now, &p.ticket)
		}
	}
}

// agenda is a heap of what is to be done, the soonest on top.
type agenda []appointment

type appointment struct {
	at time.Duration
	do func()
}

func (a *agenda) at(at time.Duration, do func()) { heap.Push(a, appointment{at, do}) }

func (a agenda) next() time.Duration {
	if len(a) == 0 {
		return replayNever
	}
	return a[0].at
}

func (a agenda) Len() int           { return len(a) }
func (a agenda) Less(i, j int) bool { return a[i].at < a[j].at }
func (a agenda) Swap(i, j int)      { a[i], a[j] = a[j], a[i] }
func (a *agenda) Push(x any)        { *a = append(*a, x.(appointment)) }

func (a *agenda) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}
