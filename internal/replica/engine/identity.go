package engine

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
)

// Identity is what a replica says about itself. A field is empty where the
// engine does not show it.
type Identity struct {
	Kind    Kind   `json:"kind"`
	Version string `json:"version,omitempty"`
	// Model is the name that muster's own requests use, as the engine lists it.
	Model string `json:"model"`
	// Models is every name listed, adapters included.
	Models   []string `json:"models,omitempty"`
	Adapters []string `json:"adapters,omitempty"`
	// ContextLength is the most tokens that one request can hold.
	ContextLength int `json:"context_length,omitempty"`
	// Slots is how many requests the engine runs at once.
	Slots int `json:"slots,omitempty"`
	// KVTokens is the room for running requests and cached prompts together. It is
	// an estimate on llama.cpp, and an engine that offloads its cache holds more.
	KVTokens int `json:"kv_tokens,omitempty"`
	// Template is a digest of the chat template.
	Template string `json:"template,omitempty"`
	// Weights is their digest, or else what the engine tells of them apart
	// from where they are kept.
	Weights   string `json:"weights,omitempty"`
	Simulated bool   `json:"simulated,omitempty"`

	// The rest is empty in a record made before it was read, and then differs from nothing.
	// Prompt is a digest of what the template makes of fixed conversations.
	Prompt string `json:"prompt,omitempty"`
	// Settings lists parsers, number formats and sampling defaults.
	Settings string `json:"settings,omitempty"`
}

// unset is the value of a trait that was read, and found to be absent.
const unset = "none"

// Difference is one field in which a replica differs from its pool.
type Difference struct {
	Field string `json:"field"`
	Want  string `json:"want"`
	Got   string `json:"got"`
}

// String reads like "context length is 2048, not 4096".
func (d Difference) String() string {
	return fmt.Sprintf("%s is %s, not %s", d.Field, cmp.Or(d.Got, "none"), cmp.Or(d.Want, "none"))
}

// Describe puts differences in one clause.
func Describe(differences []Difference) string {
	parts := make([]string, len(differences))
	for i, d := range differences {
		parts[i] = d.String()
	}
	return strings.Join(parts, "; ")
}

type trait struct{ field, value string }

// listedTraits are those that every record holds. An adapter that a request has
// to name is not among them, since it may come and go while the replica serves.
func (a Identity) listedTraits() []trait {
	return a.listedTraitsWith(slices.DeleteFunc(slices.Clone(a.Adapters), func(name string) bool { return slices.Contains(a.Models, name) }))
}

func (a Identity) listedTraitsWith(adapters []string) []trait {
	model, context := a.Model, ""
	if plain := a.Kind.driver().plainName; plain != nil {
		model = plain(model)
	}
	if a.ContextLength > 0 {
		context = strconv.Itoa(a.ContextLength)
	}
	return []trait{
		{"engine", string(a.Kind)},
		{"version", a.Version},
		{"model", model},
		{"context length", context},
		{"template", a.Template},
		{"weights", a.Weights},
		{"adapters", strings.Join(slices.Sorted(slices.Values(adapters)), ", ")},
	}
}

// traits lists what changes answers. Slots, folders, load times and other
// models that happen to be installed do not.
func (a Identity) traits() []trait {
	return append(a.listedTraits(), trait{"rendered prompt", a.Prompt}, trait{"set-up", a.Settings})
}

// Differences lists where b differs from a in what changes answers. Between
// two running replicas it is empty exactly when their fingerprints are equal.
func (a Identity) Differences(b Identity) []Difference {
	var found []Difference
	got, listed := b.traits(), len(a.listedTraits())
	for i, want := range a.traits() {
		if want.value != got[i].value && (i < listed || want.value != "" && got[i].value != "") {
			found = append(found, Difference{Field: want.field, Want: want.value, Got: got[i].value})
		}
	}
	return found
}

// Fingerprint is a short digest of what changes answers.
func (a Identity) Fingerprint() string {
	if cmp.Or(a.Prompt, unset) == unset && cmp.Or(a.Settings, unset) == unset {
		return a.listedFingerprint()
	}
	return digestOf(a.traits())
}

func (a Identity) listedFingerprint() string { return digestOf(a.listedTraits()) }

func digestOf(traits []trait) string {
	var text strings.Builder
	for _, t := range traits {
		fmt.Fprintf(&text, "%s=%q\n", t.field, t.value)
	}
	return digest(text.String())
}

// Accepted reports whether the operator has allowed a to differ from its pool.
// A stored fingerprint may cover the listed traits alone, with every adapter, and
// then it excuses only a replica that differs in those.
func (a Identity) Accepted(pool Identity, accepted []string) bool {
	listed := digestOf(a.listedTraitsWith(a.Adapters))
	return slices.Contains(accepted, a.Fingerprint()) || listed != digestOf(pool.listedTraitsWith(pool.Adapters)) && slices.Contains(accepted, listed)
}

// Lists reports whether the engine lists a model or adapter by this name.
func (a Identity) Lists(name string) bool {
	_, ok := a.listedAs(name)
	return ok
}

// listedAs finds the listing's spelling of a name.
func (a Identity) listedAs(name string) (string, bool) {
	if slices.Contains(a.Models, name) {
		return name, true
	}
	answersTo := a.Kind.driver().answersTo
	for _, listed := range a.Models {
		if answersTo != nil && answersTo(listed, name) {
			return listed, true
		}
	}
	return "", false
}

// String reads like "tiny.gguf on llama.cpp b9222".
func (a Identity) String() string {
	text := strings.TrimSpace(fmt.Sprintf("%s on %s %s", a.Model, a.Kind, a.Version))
	if a.Simulated {
		text += " (simulated)"
	}
	return text
}

func digest(text string) string {
	if text == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:6])
}

// baseName is the last part of a path or repository name, or "" for "".
func baseName(name string) string {
	if name == "" {
		return ""
	}
	return path.Base(strings.ReplaceAll(name, `\`, "/"))
}
