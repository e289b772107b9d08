package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
)

// Kind says what an entry records, and so which type its Data has.
type Kind string

// The kinds of entry.
const (
	KindMeasurement   Kind = "measurement"
	KindSizing        Kind = "sizing"
	KindConfiguration Kind = "configuration"
	KindChange        Kind = "change"
	KindDrain         Kind = "drain"
	KindDeploy        Kind = "deploy"
	KindDrill         Kind = "drill"
	KindCheck         Kind = "check"
	KindHealth        Kind = "health"
	KindAutoscale     Kind = "autoscale"
	KindNote          Kind = "note"
	KindToken         Kind = "token"
	KindRedaction     Kind = "redaction"
	KindStore         Kind = "store" // a restore or a move
)

// Kinds lists every kind, the five steps' first.
func Kinds() []Kind {
	return []Kind{
		KindMeasurement, KindSizing, KindConfiguration, KindDrain, KindDrill, KindChange, KindDeploy,
		KindCheck, KindHealth, KindAutoscale, KindNote, KindToken, KindRedaction, KindStore,
	}
}

// Actor is who made an entry.
type Actor struct {
	// Credential is verified: Owner, a token's name, or "muster".
	Credential string `json:"credential"`
	// Declared is the person or agent that the caller claimed to be.
	Declared string `json:"declared,omitempty"`
}

// Owner is the credential of whoever can read the state folder.
const Owner = "owner"

// Muster signs what muster does by itself; the entry's Why gives the cause.
var Muster = Actor{Credential: "muster"}

// String shows which name is declared and which is verified.
func (a Actor) String() string {
	if a.Declared == "" {
		return a.Credential
	}
	return fmt.Sprintf("%s (declared) as %s", a.Declared, a.Credential)
}

// Entry is one record of the thread. Append sets ID and Seal, and Time if it is zero.
type Entry struct {
	ID    int64     `json:"id"`
	Time  time.Time `json:"time"`
	Pool  string    `json:"pool"`
	Kind  Kind      `json:"kind"`
	Actor Actor     `json:"actor"`
	Why   string    `json:"why,omitempty"`
	// Summary is one plain sentence with the figures, or a note's text.
	Summary string `json:"summary"`
	// Data is the artifact, in the type of the package that produced it.
	Data json.RawMessage `json:"data,omitempty"`
	// RestsOn lists the earlier entries that this one used or answers.
	RestsOn []int64 `json:"rests_on,omitempty"`
	// RedactedBy is the redaction that emptied this entry, or 0.
	RedactedBy int64 `json:"redacted_by,omitempty"`
	Seal       Seal  `json:"seal"`
}

// Reason is Why, for showing beside Summary. It is empty where muster's own
// summary already quotes its cause.
func (e Entry) Reason() string {
	if e.Actor == Muster && strings.Contains(e.Summary, e.Why) {
		return ""
	}
	return e.Why
}

// ErrRedacted reports that an entry's content was removed.
var ErrRedacted = errors.New("it was redacted")

// Encode turns an artifact into an entry's Data. For a value that JSON cannot
// hold, such as a NaN, it returns invalid JSON that carries the cause, which
// Append and PutState then refuse.
func Encode(artifact any) json.RawMessage {
	data, err := json.Marshal(artifact)
	if err != nil {
		return json.RawMessage(fmt.Sprintf("%T: %v", artifact, err))
	}
	return data
}

// Decode reads an entry's artifact.
func Decode[T any](e Entry) (T, error) {
	var artifact T
	err := ErrRedacted
	if e.RedactedBy == 0 {
		err = json.Unmarshal(e.Data, &artifact)
	}
	if err != nil {
		return artifact, fmt.Errorf("read the %s in entry %d: %w", e.Kind, e.ID, err)
	}
	return artifact, nil
}

// DefaultPool names the pool of a server that was given no pool names.
const DefaultPool = "default"
