package schedule

import "sort"

// visit is one long prompt's stay in one replica's cache: a turn of a session,
// or a request that may open one.
type visit struct {
	// keys are the prompt's checkpoints, as in the prefix index.
	keys              []uint32
	bytes, blockBytes int
	tokensPerByte     float64
	// tail is the id of the block at tailAt, near the end. A turn that has it too
	// extends this one.
	tail   uint64
	tailAt int
	hint   uint64
	lineage

	caller   string
	priority int
	// router is who sent it, if not this one, and serial that router's number for it.
	router string
	serial uint64

	on      *replica
	running bool
	ended   float64
	// from is how many of its leading bytes a later visit to the replica has used
	// since, and so counts as its own.
	from int
	// after is the tokens of short requests, and of its answer, that followed it.
	after float64
	// answered says that its session's next turn has come, and left that the
	// session has moved or given way, so that its place is no longer kept.
	answered, left bool
	calledTool     bool
}

// The kinds of visit, after which sessions pause differently.
const (
	firstTurn = iota
	laterTurn
	toolTurn // any turn whose answer is a tool call
	turnKinds
)

func (v *visit) kind() int {
	if v.calledTool {
		return toolTurn
	}
	return min(v.turns, laterTurn)
}

// lineage is what a visit takes over from the one before it.
type lineage struct {
	// turns counts the earlier turns of its session, and inherited the keys that
	// it shares with the last of them.
	turns, inherited int
	// follows says that it is the next turn of that one, and not a fork or a repeat.
	follows bool
	// since is when its session was last given a place.
	since float64
}

func (v *visit) tokens() float64 { return float64(v.bytes) * v.tokensPerByte }

// owned is the tokens that are in the cache on this visit's account.
func (v *visit) owned() float64 { return float64(v.bytes-v.from) * v.tokensPerByte }

// checkpointBlocks is the length, in blocks, of the prefix behind each count of keys.
var checkpointBlocks = func() []int {
	lengths := []int{0}
	for i := 0; i < 1<<30; i = nextCheckpoint(i) {
		lengths = append(lengths, i+1)
	}
	return lengths
}()

// sharedKeys counts the leading keys that two prompts have in common.
func sharedKeys(a, b []uint32) int {
	return sort.Search(min(len(a), len(b)), func(i int) bool { return a[i] != b[i] })
}

// sharedWith is how many of v's bytes another prompt has too. One that has all
// v's checkpoints is taken to have the few bytes after the last.
func (v *visit) sharedWith(other *visit) int {
	if v.keys[0] != other.keys[0] {
		return 0
	}
	return v.sharedStart(other)
}

func (v *visit) sharedStart(other *visit) int {
	n := sharedKeys(v.keys, other.keys)
	if n == len(v.keys) {
		return min(v.bytes, other.bytes)
	}
	return min(checkpointBlocks[n]*v.blockBytes, v.bytes)
}

// marks are the keys by which a visit is found, counted back from its last. The
// farthest allows for about a third of the prompt to be rewritten.
var marks = [...]int{1, 2, 4, 9}

// sessions finds the visit that a prompt comes from. It holds only visits that
// are in some replica's ledger, which bounds it.
type sessions struct {
	byMark map[uint32]*visit
	byHint map[uint64]*visit
	spare  []*visit
}

func (x *sessions) newVisit() *visit {
	n := len(x.spare)
	if n == 0 {
		return &visit{}
	}
	v := x.spare[n-1]
	x.spare, *v = x.spare[:n-1], visit{keys: v.keys[:0]}
	return v
}

func (x *sessions) recycle(v *visit) {
	const spareVisits = 256
	if len(x.spare) < spareVisits {
		x.spare = append(x.spare, v)
	}
}

func (x *sessions) enter(v *visit) {
	for _, back := range marks {
		if i := len(v.keys) - back; 2*i >= len(v.keys) || back == 1 {
			x.byMark[v.keys[i]] = v
		}
	}
	if v.hint != 0 {
		x.byHint[v.hint] = v
	}
}

func (x *sessions) leave(v *visit) {
	for _, back := range marks {
		if i := len(v.keys) - back; i >= 0 && x.byMark[v.keys[i]] == v {
			delete(x.byMark, v.keys[i])
		}
	}
	if x.byHint[v.hint] == v {
		delete(x.byHint, v.hint)
	}
}

// before returns the visit that a prompt takes most of, or nil.
func (x *sessions) before(v *visit) *visit {
	for i := len(v.keys) - 1; i >= 0; i-- {
		if last := x.byMark[v.keys[i]]; last != nil && last.keys[0] == v.keys[0] {
			return last
		}
	}
	return nil
}

// describe makes a visit of a ticket's prompt, if that is long enough to follow.
func (s *Scheduler) describe(t *Ticket) *visit {
	p := t.Prompt
	if s.config.Policy != Work || len(p.Blocks) < 2 || float64(p.Bytes) < s.leastVisitBytes() {
		return nil
	}
	v := s.sessions.newVisit()
	v.keys, v.bytes, v.blockBytes = checkpoints(v.keys, p), p.Bytes, p.blockBytes()
	v.tailAt = len(p.Blocks) - 2 // the last block may hold the brackets that close the prompt
	v.tail, v.tokensPerByte = p.Blocks[v.tailAt], 1/s.bytesPerToken()
	v.hint, v.caller, v.priority = t.Hint, t.Caller, t.Priority
	return v
}

// leastVisitBytes is the length from which a prompt is a part of a cache worth following.
func (s *Scheduler) leastVisitBytes() float64 {
	const share, least, most, unknown = 64, 2 * BlockBytes, 32 << 10, 4 << 10
	if s.room == 0 {
		return unknown
	}
	return min(max(s.room*s.bytesPerToken()/share, least), most)
}

// descend relates a prompt to the visit that it takes most of. It is that one's
// next turn if it is longer and has its tail, or its hint. A client that rewrites
// its tail every time is known by how the part that stays keeps growing, which
// a system prompt or a document that many ask about does not.
func (v *visit) descend(last *visit, blocks []uint64) {
	shared := sharedKeys(last.keys, v.keys)
	extends := last.tailAt < len(blocks) && blocks[last.tailAt] == last.tail ||
		v.hint != 0 && v.hint == last.hint || last.inherited > 0 && shared > last.inherited
	// Another router's word that an answer has ended can be slower than the client.
	free := !last.running || last.router != ""
	v.lineage = lineage{turns: last.turns, inherited: shared, since: last.since, follows: extends && free && v.bytes > last.bytes}
	if v.tokensPerByte = last.tokensPerByte; v.follows {
		v.turns++
	}
}
