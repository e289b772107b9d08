package shape

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"time"
)

const (
	// mostPending bounds the prompts' blocks that wait for the next reading. Past it,
	// and past mostPendingTurns, an answer counts only in its Minute.
	mostPending      = 1 << 20
	mostPendingTurns = 2048
	readEvery        = time.Second
	saveEvery        = time.Minute
	saveTimeout      = 5 * time.Second
	// mostUnsaved bounds the minutes that wait for a store that fails.
	mostUnsaved   = 60
	recentMinutes = 5
	// bytesPerToken stands in for the count of an engine that gives none.
	bytesPerToken = 4
)

// Answer is a whole answer, as the router knows it.
type Answer struct {
	Arrived                   time.Time
	Took                      time.Duration
	InputTokens, OutputTokens int
	Stream                    bool
	// Blocks has a hash for each whole block of the prompt's Bytes, which stands for
	// that block and all before it.
	Bytes  int
	Blocks []uint64
}

// A Keeper stores a pool's shape. The minutes add to those that it has.
type Keeper interface {
	AddShape(ctx context.Context, pool string, minutes []Minute, run Run) error
}

// Recorder follows one pool's answers.
type Recorder struct {
	pool       string
	keeper     Keeper
	blockBytes int

	mu      sync.Mutex
	pending []Answer
	blocks  int    // of pending
	rest    Minute // of the answers that found no room in pending
	recent  [recentMinutes]Minute

	// The rest belongs to Run.
	kin     kinship
	minutes []Minute
	run     Run
	hour    time.Time
	inHour  int
}

// NewRecorder returns one that records once Run is called.
func NewRecorder(pool string, keeper Keeper, blockBytes int) *Recorder {
	return &Recorder{pool: pool, keeper: keeper, blockBytes: blockBytes, run: Run{Writer: rand.Text()}}
}

// Record copies an answer and returns at once. It is safe for concurrent use.
func (r *Recorder) Record(a Answer) {
	if a.InputTokens == 0 {
		a.InputTokens = max(a.Bytes/bytesPerToken, 1)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.pending) == mostPendingTurns || r.blocks+len(a.Blocks) > mostPending {
		r.rest.Add(Minute{Requests: 1, InputTokens: int64(a.InputTokens), OutputTokens: int64(a.OutputTokens)})
		return
	}
	a.Blocks = slices.Clone(a.Blocks)
	r.pending, r.blocks = append(r.pending, a), r.blocks+len(a.Blocks)
}

// Run saves once a minute, and once more when ctx ends. What a store refuses is tried again.
func (r *Recorder) Run(ctx context.Context) {
	ticker := time.NewTicker(readEvery)
	defer ticker.Stop()
	for saved := time.Now(); ctx.Err() == nil; {
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
		if r.read(time.Now()); time.Since(saved) >= saveEvery {
			saved = time.Now()
			r.save(ctx)
		}
	}
	r.read(time.Now())
	r.save(ctx)
}

func (r *Recorder) read(now time.Time) {
	r.mu.Lock()
	answers, sum := r.pending, r.rest
	r.pending, r.blocks, r.rest = nil, 0, Minute{}
	r.mu.Unlock()
	if hour := now.Truncate(time.Hour); !hour.Equal(r.hour) {
		r.hour, r.inHour = hour, 0
	}
	for _, a := range answers {
		sum.Add(r.relate(a))
	}
	if sum.Requests == 0 {
		return
	}
	r.addRecent(now.Truncate(time.Minute), sum)
	if start, n := now.Truncate(time.Minute), len(r.minutes); n == 0 || !r.minutes[n-1].Start.Equal(start) {
		r.minutes = append(r.minutes[max(n-mostUnsaved, 0):], Minute{Start: start})
	}
	r.minutes[len(r.minutes)-1].Add(sum)
}

func (r *Recorder) addRecent(start time.Time, sum Minute) {
	r.mu.Lock()
	defer r.mu.Unlock()
	slot := &r.recent[start.Unix()/60%recentMinutes]
	if !slot.Start.Equal(start) {
		*slot = Minute{Start: start}
	}
	slot.Add(sum)
}

// Recent adds up the answers of the last few minutes. It is safe for concurrent use.
func (r *Recorder) Recent() (sum Minute) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, m := range r.recent {
		if time.Since(m.Start) < recentMinutes*time.Minute {
			sum.Add(m)
		}
	}
	return sum
}

// relate finds an answer's place among the earlier ones, and keeps it if there is room.
func (r *Recorder) relate(a Answer) Minute {
	turn := Turn{Arrived: a.Arrived, Took: a.Took, InputTokens: a.InputTokens, OutputTokens: a.OutputTokens, Stream: a.Stream}
	p, open := &prompt{bytes: a.Bytes, blocks: len(a.Blocks), ended: a.Arrived.Add(a.Took)}, time.Duration(0)
	if r.inHour < TurnsPerHour && len(r.run.Turns) < TurnsPerHour {
		p.place = r.run.First + int64(len(r.run.Turns)) + 1
	}
	var earlier *prompt
	if earlier, p.shared = r.kin.find(a.Blocks); earlier != nil {
		turn.SharedTokens = int(int64(a.InputTokens) * int64(p.shared*r.blockBytes) / int64(max(a.Bytes, 1)))
		if earlier.place > 0 {
			turn.Back = int(p.place - earlier.place)
		}
		if p.continues = p.follows(earlier, a.Arrived); p.continues {
			turn.Continues, earlier.continued = true, true
			open = min(max(a.Arrived.Sub(earlier.ended), 0), LongestPause) + a.Took
		}
	}
	r.kin.add(p, a.Blocks)
	if p.place > 0 {
		r.run.Turns, r.inHour = append(r.run.Turns, turn), r.inHour+1
	}
	return Minute{Requests: 1, InputTokens: int64(a.InputTokens), SharedTokens: int64(turn.SharedTokens), OutputTokens: int64(a.OutputTokens), SessionTime: open}
}

// Add adds the totals of more.
func (m *Minute) Add(more Minute) {
	m.Requests += more.Requests
	m.InputTokens += more.InputTokens
	m.SharedTokens += more.SharedTokens
	m.OutputTokens += more.OutputTokens
	m.SessionTime += more.SessionTime
}

// save reports no failure: a store that cannot be written is already warned of for the thread's sake.
func (r *Recorder) save(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), saveTimeout)
	defer cancel()
	if len(r.minutes) > 0 && r.keeper.AddShape(ctx, r.pool, r.minutes, r.run) == nil {
		r.minutes, r.run.First, r.run.Turns = nil, r.run.First+int64(len(r.run.Turns)), nil
	}
}
