// Package shape is what a pool's traffic looked like: lengths, times, and which
// prompt began as which other did. It keeps no text, no hash of text and no
// caller, so nothing in it can confirm a guess at a prompt.
package shape

import (
	"encoding/json"
	"time"

	"muster/internal/traffic/workload"
)

const (
	// TurnsPerHour bounds the turns that one router keeps of a pool. They are the
	// first of each hour, so that the sessions among them stay whole.
	TurnsPerHour = 6000
	// LongestPause is the most of a pause for which a session counts as open.
	LongestPause = workload.LongestPause
)

// Minute adds up all the whole answers that ended in one minute, however many.
type Minute struct {
	Start    time.Time
	Requests int64
	// SharedTokens is the part of InputTokens that an earlier prompt began with,
	// whether or not a cache still had it.
	InputTokens, SharedTokens, OutputTokens int64
	// SessionTime is the time that sessions were open: each later turn's, with its pause.
	SessionTime time.Duration
}

// Sessions is how many were open at once. A turn is counted when it ends, so take
// the mean of several minutes.
func (m Minute) Sessions() float64 { return m.SessionTime.Minutes() }

// Turn is one whole answer.
type Turn struct {
	Arrived                   time.Time
	Took                      time.Duration
	InputTokens, OutputTokens int
	// SharedTokens is the length of the start that its prompt shares with an earlier
	// one's, which is Back turns before it in its Run. Back is zero if that was not kept.
	SharedTokens, Back int
	// Continues is set if it is the next turn of that one's session.
	Continues bool
	Stream    bool
}

// Run is some of the turns that one process kept, in the order in which they ended.
type Run struct {
	// Writer tells one process from another, and First counts the turns that it kept before these.
	Writer string
	First  int64
	Turns  []Turn
}

const (
	flagContinues = 1 << iota
	flagStream
)

// MarshalJSON writes a list of numbers, with times in milliseconds.
func (t Turn) MarshalJSON() ([]byte, error) {
	flags := map[bool]int64{true: flagContinues}[t.Continues] | map[bool]int64{true: flagStream}[t.Stream]
	return json.Marshal([...]int64{t.Arrived.UnixMilli(), t.Took.Milliseconds(), int64(t.InputTokens), int64(t.OutputTokens), int64(t.SharedTokens), int64(t.Back), flags})
}

// UnmarshalJSON reads what MarshalJSON wrote.
func (t *Turn) UnmarshalJSON(data []byte) error {
	var n [7]int64
	err := json.Unmarshal(data, &n)
	*t = Turn{
		Arrived: time.UnixMilli(n[0]).UTC(), Took: time.Duration(n[1]) * time.Millisecond,
		InputTokens: int(n[2]), OutputTokens: int(n[3]), SharedTokens: int(n[4]), Back: int(n[5]),
		Continues: n[6]&flagContinues != 0, Stream: n[6]&flagStream != 0,
	}
	return err
}
