package config

import (
	"fmt"
	"slices"
	"strings"

	"muster/internal/base/secret"
)

// InForce lists the settings that have a value, masked. It is what `muster
// config` prints, and the data of a configuration entry in the thread.
type InForce struct {
	File     string  `json:"file,omitempty"`
	Settings []Value `json:"settings"`
	// Changes is how it differs from the listing before; see Since.
	Changes []Change `json:"changes,omitempty"`
}

// Value is one setting in force.
type Value struct {
	Pool  string `json:"pool,omitempty"` // empty for the server's own settings
	Key   string `json:"key"`
	Value string `json:"value"`
	Origin
	// Private marks addresses, paths, commands and variables' names, which
	// public forms of the thread leave out.
	Private bool `json:"private,omitempty"`
}

// Change is one line of a diff. From is empty for a setting that is new, and
// To for one that is gone.
type Change struct {
	Pool    string `json:"pool,omitempty"`
	Key     string `json:"key"`
	From    string `json:"from"`
	To      string `json:"to"`
	Private bool   `json:"private,omitempty"`
}

// String writes the change in words, such as "max-wait 30s -> 10s".
func (c Change) String() string {
	orUnset := func(value string) string {
		if value == "" {
			return "(not set)"
		}
		return value
	}
	return fmt.Sprintf("%s %s -> %s", c.Key, orUnset(c.From), orUnset(c.To))
}

// InForce lists c and its pools.
func (c *Config) InForce() InForce {
	listing := InForce{File: c.File, Settings: listValues("", c.settings(), c.origins)}
	for _, p := range c.Pools {
		listing.Settings = append(listing.Settings, listValues(p.Name, p.settings(), p.origins)...)
	}
	return listing
}

func listValues(pool string, table []setting, from origins) (values []Value) {
	for _, s := range table {
		if origin, ok := from[s.key]; ok && s.field.show() != "" {
			shown := secret.MaskText(s.field.show())
			if s.field.masked != nil {
				shown = s.field.masked()
			}
			values = append(values, Value{pool, s.key, shown, origin, s.private()})
		}
	}
	return values
}

// private goes by the name of the setting's argument.
func (s setting) private() bool {
	return slices.ContainsFunc([]string{"address", "URL", "file", "command", "variable", "origin", "devices"}, func(word string) bool {
		return strings.Contains(s.help, "`"+word+"`")
	}) || s.key == "admin-host"
}

// ForPool keeps the server's own settings and one pool's. With no name it keeps all.
func (l InForce) ForPool(name string) InForce {
	other := func(pool string) bool { return name != "" && pool != "" && pool != name }
	l.Settings = slices.DeleteFunc(slices.Clone(l.Settings), func(v Value) bool { return other(v.Pool) })
	l.Changes = slices.DeleteFunc(slices.Clone(l.Changes), func(c Change) bool { return other(c.Pool) })
	return l
}

// Since returns l with the Changes from an earlier listing. A value that only
// moved to another source is no change.
func (l InForce) Since(earlier InForce) InForce {
	type id struct{ pool, key string }
	before := map[id]string{}
	for _, v := range earlier.Settings {
		before[id{v.Pool, v.Key}] = v.Value
	}
	l.Changes = nil
	for _, v := range l.Settings {
		if from := before[id{v.Pool, v.Key}]; from != v.Value {
			l.Changes = append(l.Changes, Change{v.Pool, v.Key, from, v.Value, v.Private})
		}
		delete(before, id{v.Pool, v.Key})
	}
	for _, v := range earlier.Settings {
		if _, gone := before[id{v.Pool, v.Key}]; gone {
			l.Changes = append(l.Changes, Change{v.Pool, v.Key, v.Value, "", v.Private})
		}
	}
	return l
}

// FixedChanges names what next changes that only a new process can take up, such as an address.
func (c *Config) FixedChanges(next *Config) []string {
	keys := fixedChanges(c.settings(), next.settings(), "")
	for _, p := range c.Pools {
		if after, err := next.Pool(p.Name); err == nil { // else the pool is being removed
			keys = append(keys, fixedChanges(p.settings(), after.settings(), " of pool "+p.Name)...)
		}
	}
	return keys
}

func fixedChanges(before, after []setting, owner string) (keys []string) {
	for i, s := range before {
		if s.is(fixed) && s.field.show() != after[i].field.show() {
			keys = append(keys, s.key+owner)
		}
	}
	return keys
}
