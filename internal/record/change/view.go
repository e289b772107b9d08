package change

import (
	"encoding/json"
	"errors"
	"slices"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/record/store"
)

// View is a change at one moment, as those who follow it are shown it.
type View struct {
	ID     string `json:"id"`
	Action Action `json:"action"`
	// Pool is empty for a reload, a restart and a stop, which concern them all.
	Pool  string      `json:"pool,omitempty"`
	What  string      `json:"what"`
	Actor store.Actor `json:"actor"`
	Why   string      `json:"why,omitempty"`
	Began time.Time   `json:"began"`

	// Progress has the lines after those that the caller has seen. Next is the
	// `after` that continues from them.
	Progress []string `json:"progress,omitempty"`
	Next     int      `json:"next"`

	// The rest is set once it is Done.
	Done  bool      `json:"done"`
	Ended time.Time `json:"ended,omitzero"`
	Outcome
	// Error is empty if it succeeded. Invalid marks an error in the request.
	Error   string `json:"error,omitempty"`
	Invalid bool   `json:"invalid,omitempty"`
	Aborted bool   `json:"aborted,omitempty"`
}

// Outcome is what a change leaves, whether or not it failed.
type Outcome struct {
	// Summary is one sentence with the figures.
	Summary  string   `json:"summary,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
	// Result is the action's report, as in its entry in the thread.
	Result json.RawMessage `json:"result,omitempty"`
}

// OutcomeOf makes an Outcome of any report with a "summary" and optional
// "warnings". A report with no summary is of a change that was refused. It passes failure on.
func OutcomeOf[Report any](report Report, failure error) (Outcome, error) {
	result := store.Encode(report)
	var outcome Outcome
	if err := json.Unmarshal(result, &outcome); err != nil {
		return Outcome{Warnings: []string{"the report cannot be written as JSON: " + string(result)}}, failure
	}
	if outcome.Result = result; outcome.Summary == "" {
		return Outcome{}, failure
	}
	return outcome, failure
}

// Err is the change's failure, with the exit code that it deserves.
func (c View) Err() error {
	switch {
	case c.Error == "":
		return nil
	case c.Invalid:
		return invalid.Errorf("%s", c.Error)
	default:
		return errors.New(c.Error)
	}
}

// After leaves out the lines that a follower has seen, and copies the rest.
func (c View) After(seen int) View {
	unseen := min(max(c.Next-seen, 0), len(c.Progress))
	c.Progress = slices.Clone(c.Progress[len(c.Progress)-unseen:])
	return c
}

// Bare leaves out all of the operator's words.
func (c View) Bare() View {
	const gone = "An entry has been redacted since this change, so its details are only in the thread."
	c.What, c.Why, c.Actor.Declared, c.Progress, c.Outcome = string(c.Action), "", "", nil, Outcome{Summary: gone}
	if c.Error != "" {
		c.Error = gone
	}
	return c
}

// Aborting is the answer to an abort.
func (c View) Aborting() (View, error) {
	if c.Done {
		return View{}, Ended.Errorf("%s has already ended", c.What)
	}
	c.Progress, c.Aborted = nil, true
	return c, nil
}
