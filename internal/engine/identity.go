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
	// Template is a digest of the chat template.
	Template string `json:"template,omitempty"`
	// Weights is their digest, or else what the engine tells of them apart
	// from where they are kept.
	Weights   string `json:"weights,omitempty"`
	Simulated bool   `json:"simulated,omitempty"`
}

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

// traits lists what changes answers. Slots, folders, load times and other
// models that happen to be installed do not.
func (a Identity) traits() []trait {
	model, context := a.Model, ""
	if a.Kind == LlamaCpp && strings.HasSuffix(model, ".gguf") {
		model = baseName(model) // older builds list the whole path, and any name is served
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
		{"adapters", strings.Join(slices.Sorted(slices.Values(a.Adapters)), ", ")},
	}
}

// Differences lists where b differs from a in what changes answers. It is
// empty exactly when their fingerprints are equal.
func (a Identity) Differences(b Identity) []Difference {
	var found []Difference
	got := b.traits()
	for i, want := range a.traits() {
		if want.value != got[i].value {
			found = append(found, Difference{Field: want.field, Want: want.value, Got: got[i].value})
		}
	}
	return found
}

// Fingerprint is a short digest of what changes answers.
func (a Identity) Fingerprint() string {
	var text strings.Builder
	for _, t := range a.traits() {
		fmt.Fprintf(&text, "%s=%q\n", t.field, t.value)
	}
	return digest(text.String())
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
	for _, listed := range a.Models {
		switch {
		case a.Kind == Ollama && (strings.EqualFold(listed, name) || strings.EqualFold(listed, name+":latest")),
			a.Kind == LlamaCpp && ggufName(listed) == ggufName(name):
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

func ggufName(name string) string { return strings.TrimSuffix(baseName(name), ".gguf") }
