package serve

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"slices"

	"muster/internal/base/printable"
	"muster/internal/base/secret"
	"muster/internal/config"
	"muster/internal/record/store"
	"muster/internal/replica/fleet"
	"muster/internal/step/measure"
	"muster/internal/step/size"
)

// This file chooses a pool's measurement and sizing. Each counts only for what it
// was made on. One that is made while the pool serves is only a look, and is held
// back until `muster reload`, unless it is the measurement of one of its replicas.

const (
	// choiceKey is the state that holds a pool's choice.
	choiceKey = "artifacts"
	// lookKey is the state that names the newest artifact made beside a server.
	lookKey = "looked"
)

// NoteLook says that an artifact was made while its pool served, so that the next
// start holds it back even if the server is killed before it has seen it.
func NoteLook(ctx context.Context, thread *store.Store, pool string, entry int64) error {
	return thread.PutState(ctx, pool, lookKey, store.Encode(entry))
}

// choice says which artifacts are in force. It is stored, so that a restart, another
// router and the next leader come to the same.
type choice struct {
	// Command is the version of the settings' command, and CountGiven says that they gave the count.
	Command    string `json:"command"`
	CountGiven bool   `json:"count_given"`
	// Runs is what the pool ran, which a deploy may have made other than the settings say.
	Runs        measure.Running `json:"runs"`
	Measurement int64           `json:"measurement"`
	Sizing      int64           `json:"sizing"`
	// Seen is the newest artifact that a server of the pool has seen.
	Seen int64 `json:"seen"`
}

// occasion says which artifacts newer than the choice may be taken up.
type occasion int

const (
	// serving takes up none.
	serving occasion = iota
	// starting takes up those made while no server ran.
	starting
	// applying takes up all.
	applying
)

// artifacts is what the thread holds for a pool. Any of them may be nil.
type artifacts struct {
	choice choice
	// measurement is in force. If the pool has since been deployed with other flags,
	// it is carried, and keeps giving the target and the rate, but no cap.
	measurement *measure.Measurement
	match       measure.Match
	// counted is the sizing that gives the replica count.
	counted *size.Sizing
	// latest and latestSizing are the newest, and offered and offeredSizing the
	// newest that were made on what the pool runs.
	latest, offered             *measure.Measurement
	latestSizing, offeredSizing *size.Sizing
	// outlived says that counted was made on something that the pool no longer runs.
	outlived bool
	// undecided says that a sizing can be judged only once a replica has served.
	undecided bool
}

func subjectOf(command []string) measure.Running {
	if len(command) == 0 {
		return measure.Running{}
	}
	return measure.Running{Command: secret.MaskCommand(command), Version: fleet.Spec{Command: command}.Version()}
}

// choose goes on from the choice before. runs is what the pool runs now.
func choose(ctx context.Context, thread *store.Store, given *config.Pool, runs measure.Running, before choice, when occasion) (a artifacts, err error) {
	a.choice = before
	a.choice.Command, a.choice.CountGiven, a.choice.Runs = subjectOf(given.Command).Version, given.Given("replicas"), runs
	// Artifacts up to these are held back, unless they are no newer than the choice.
	measurements := [...]int64{serving: math.MaxInt64, starting: before.Seen, applying: 0}[when]
	sizings := sizingRules{heldUpTo: measurements, subjects: []measure.Running{runs}}
	if before.Runs.Version != runs.Version { // A trial of what has now been deployed counts.
		measurements = 0
	}
	if before.CountGiven && !a.choice.CountGiven { // The operator has left the count to the sizing.
		sizings.heldUpTo = 0
	}
	sizings.newCommand = before.Command != a.choice.Command
	if a.choice.Command != runs.Version && (sizings.newCommand || when == starting) {
		sizings.subjects = append(sizings.subjects, subjectOf(given.Command))
	}
	sizings.afresh = sizings.newCommand && when == starting
	err = errors.Join(a.chooseMeasurement(ctx, thread, given.Name, measurements), a.chooseSizing(ctx, thread, given, sizings))
	return a, err
}

func (a *artifacts) chooseMeasurement(ctx context.Context, thread *store.Store, pool string, heldUpTo int64) error {
	chosen := a.choice.Measurement
	for entry, err := range thread.All(ctx, artifactQuery(pool, store.KindMeasurement)) {
		var m *measure.Measurement
		if err == nil {
			m, err = measure.FromEntry(entry)
		}
		if err != nil {
			return err
		}
		if a.choice.Seen = max(a.choice.Seen, m.Entry); m.Confidence == measure.Partial {
			continue
		}
		if a.latest == nil {
			a.latest = m
		}
		match := m.Match(a.choice.Runs)
		if match == measure.OtherFlags && m.Entry == chosen {
			a.measurement, a.match = m, match
		}
		if match < measure.Unknown {
			continue
		}
		if a.offered == nil {
			a.offered = m
		}
		if m.Entry <= chosen || m.Entry > heldUpTo || m.Replica != "" {
			a.measurement, a.match, a.choice.Measurement = m, match, m.Entry
			return nil
		}
	}
	return nil
}

// sizingRules say which sizings may give the count.
type sizingRules struct {
	heldUpTo int64
	// subjects are what the pool runs, and what it is about to.
	subjects []measure.Running
	// newCommand releases those that were measured on it. afresh also drops one in force that was not.
	newCommand, afresh bool
}

func (a *artifacts) chooseSizing(ctx context.Context, thread *store.Store, given *config.Pool, rules sizingRules) error {
	chosen := a.choice.Sizing
	a.choice.Sizing = 0
	for entry, err := range thread.All(ctx, artifactQuery(given.Name, store.KindSizing)) {
		var z *size.Sizing
		if err == nil {
			z, err = size.FromEntry(entry)
		}
		if err != nil {
			return err
		}
		match, err := matchSizing(ctx, thread, z, rules.subjects)
		if err != nil {
			return err
		}
		if match == measure.Unknown && len(given.Command) == 0 { // It starts nothing, so it can be tried.
			match = measure.Same
		}
		if a.choice.Seen = max(a.choice.Seen, z.Entry); a.latestSizing == nil {
			a.latestSizing = z
		}
		if match == measure.Same && a.offeredSizing == nil {
			a.offeredSizing = z
		}
		free := z.Entry > rules.heldUpTo || z.Entry <= chosen || rules.newCommand && z.Measurement != nil
		// The sizing in force outlives a deploy, which must not change the count.
		if free && match == measure.Same || z.Entry == chosen && !rules.afresh {
			a.counted, a.outlived, a.choice.Sizing = z, match == measure.OtherEngine, z.Entry
			return nil
		}
		a.undecided = a.undecided || free && match == measure.Unknown
	}
	return nil
}

func artifactQuery(pool string, kind store.Kind) store.Query {
	return store.Query{Pool: pool, Kinds: []store.Kind{kind}, Unredacted: true, Limit: 4}
}

// matchSizing goes by the measurement that z rests on. With none to be read, the
// operator gave the rate, and gave it for this pool.
func matchSizing(ctx context.Context, thread *store.Store, z *size.Sizing, subjects []measure.Running) (best measure.Match, err error) {
	if z.Measurement == nil || z.Measurement.Entry == 0 {
		return measure.Same, nil
	}
	entry, err := thread.Get(ctx, z.Measurement.Entry)
	if err != nil || entry.RedactedBy != 0 {
		return measure.Same, err
	}
	m, err := measure.FromEntry(entry)
	if err != nil {
		return measure.Same, err
	}
	for _, s := range subjects {
		best = max(best, m.Match(s))
	}
	return best, nil
}

// recordedChoice stands in for a choice that was never stored. The last
// configuration entry names the command and the artifacts that were in force.
func recordedChoice(ctx context.Context, thread *store.Store, given *config.Pool) (c choice) {
	last, err := thread.Latest(ctx, given.Name, store.KindConfiguration)
	if err != nil {
		return c
	}
	command := printable.Command(secret.MaskCommand(given.Command))
	listing, _ := store.Decode[config.InForce](last) // A redacted one names no command.
	if slices.ContainsFunc(listing.Settings, func(v config.Value) bool { return v.Key == "command" && v.Value == command }) {
		c.Runs = subjectOf(given.Command)
		c.Command = c.Runs.Version
	}
	for _, id := range last.RestsOn {
		switch entry, _ := thread.Get(ctx, id); entry.Kind {
		case store.KindMeasurement:
			c.Measurement = id
		case store.KindSizing:
			c.Sizing = id
		default: // What cannot be read is chosen afresh.
		}
	}
	return c
}

// readState decodes a pool's state into value, which it leaves alone if there is none.
func readState[T any](ctx context.Context, thread *store.Store, pool, key string, value *T) error {
	state, err := thread.State(ctx, pool, key)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	return json.Unmarshal(state, value)
}

func (c choice) equal(other choice) bool {
	return c.Command == other.Command && c.CountGiven == other.CountGiven && c.Runs.Version == other.Runs.Version &&
		c.Measurement == other.Measurement && c.Sizing == other.Sizing && c.Seen == other.Seen
}
