package store

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"muster/internal/base/secret"
)

// filter takes something out of an entry's content. It changes only strings,
// so filtered data still decodes into its producer's type.
type filter struct {
	// text filters a string. key is its JSON key, or the nearest one above it.
	text func(key, value string) string
	// list, if set, first filters a list of strings, which may be a command.
	list func([]string) []string
}

// keyEndsIn reports whether a JSON key is one of words, or ends in "_" and one.
func keyEndsIn(key string, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool {
		rest, ok := strings.CutSuffix(key, word)
		return ok && (rest == "" || strings.HasSuffix(rest, "_"))
	})
}

// secrets masks what no form of the thread may hold.
var secrets = filter{
	text: func(key, value string) string {
		if value != "" && keyEndsIn(strings.ToLower(key), "password", "secret", "api_key", "authorization") {
			return "***"
		}
		return secret.MaskText(storable(value))
	},
	list: secret.MaskCommand,
}

func (e Entry) filtered(f filter) Entry {
	e.Actor.Declared, e.Why, e.Summary = f.text("", e.Actor.Declared), f.text("", e.Why), f.text("", e.Summary)
	if len(e.Data) == 0 || string(e.Data) == "null" {
		e.Data = nil
		return e
	}
	e.Data = f.appendJSON(make([]byte, 0, len(e.Data)), "", gjson.ParseBytes(e.Data))
	return e
}

// appendJSON writes value filtered and compact, with its keys in their order.
func (f filter) appendJSON(out []byte, key string, value gjson.Result) []byte {
	switch {
	case value.IsObject():
		return f.appendObject(out, value)
	case value.IsArray():
		return f.appendArray(out, key, value.Array())
	case value.Type == gjson.String:
		return appendString(out, f.text(key, value.Str))
	default:
		return append(out, strings.TrimSpace(value.Raw)...)
	}
}

func (f filter) appendObject(out []byte, object gjson.Result) []byte {
	out = append(out, '{')
	start := len(out)
	for name, value := range object.ForEach {
		if len(out) > start {
			out = append(out, ',')
		}
		out = append(appendString(out, f.name(name.Str)), ':')
		out = f.appendJSON(out, name.Str, value)
	}
	return append(out, '}')
}

// name filters a key of a map. Field names, which are most keys, are passed quickly.
func (f filter) name(key string) string {
	if strings.Trim(key, "abcdefghijklmnopqrstuvwxyz_") == "" {
		return key
	}
	return f.text("", key)
}

func (f filter) appendArray(out []byte, key string, items []gjson.Result) []byte {
	if f.list != nil && !slices.ContainsFunc(items, func(item gjson.Result) bool { return item.Type != gjson.String }) {
		words := make([]string, len(items))
		for i, item := range items {
			words[i] = item.Str
		}
		for i, word := range f.list(words) {
			items[i].Str = word
		}
	}
	out = append(out, '[')
	for i, item := range items {
		if i > 0 {
			out = append(out, ',')
		}
		out = f.appendJSON(out, key, item)
	}
	return append(out, ']')
}

func appendString(out []byte, text string) []byte {
	quoted, _ := json.Marshal(text) // a string always encodes
	return append(out, quoted...)
}

// MaskJSON hides the secrets in an artifact as Append would, for one that is
// shown without passing through the thread.
func MaskJSON(data json.RawMessage) json.RawMessage { return Entry{Data: data}.filtered(secrets).Data }
