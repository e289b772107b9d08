package pages

import (
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/unit"
	"muster/internal/record/store"
)

// Sizes of a page of entries.
const (
	PageSize    = 50
	MaxPageSize = 500
)

// ParseQuery reads a filter from a URL's parameters: pool, kind (several, or
// with commas), by, q, since, before, after and limit. With after, the page
// is the entries that follow it; otherwise it is the newest.
func ParseQuery(values url.Values) (store.Query, error) {
	q := store.Query{Pool: values.Get("pool"), Actor: strings.TrimSpace(values.Get("by")), Text: strings.TrimSpace(values.Get("q"))}
	if len(q.Text) > 500 {
		return q, invalid.Errorf("the text to look for is longer than 500 bytes; shorten it")
	}
	var err error
	if q.Kinds, err = ParseKinds(values["kind"]); err != nil {
		return q, err
	}
	if since := values.Get("since"); since != "" {
		if q.Since, err = ParseSince(since, time.Now()); err != nil {
			return q, err
		}
	}
	var limit int64
	for name, field := range map[string]*int64{"before": &q.Before, "after": &q.After, "limit": &limit} {
		if *field, err = strconv.ParseInt(cmp.Or(values.Get(name), "0"), 10, 64); err != nil || *field < 0 {
			return q, invalid.Errorf("%s=%q is not a whole number of 0 or more", name, values.Get(name))
		}
	}
	q.Limit, q.OldestFirst = int(min(cmp.Or(limit, PageSize), MaxPageSize)), values.Get("after") != ""
	return q, nil
}

// ParseKinds reads kinds of entry, each word of which may hold several with commas.
func ParseKinds(words []string) ([]store.Kind, error) {
	var kinds []store.Kind
	for word := range strings.SplitSeq(strings.Join(words, ","), ",") {
		kind := store.Kind(strings.ToLower(strings.TrimSpace(word)))
		if kind == "" || slices.Contains(kinds, kind) {
			continue
		}
		if !slices.Contains(store.Kinds(), kind) {
			return nil, invalid.Errorf("%q is not a kind of entry; choose from %s", word, joinKinds(store.Kinds(), ", "))
		}
		kinds = append(kinds, kind)
	}
	return kinds, nil
}

func joinKinds(kinds []store.Kind, separator string) string {
	words := make([]string, len(kinds))
	for i, kind := range kinds {
		words[i] = string(kind)
	}
	return strings.Join(words, separator)
}

// ParseSince reads a time ago ("24h"), a day in UTC ("2026-03-01") or an RFC 3339 time.
func ParseSince(text string, now time.Time) (time.Time, error) {
	if ago, err := unit.ParseDuration(text); err == nil {
		return now.Add(-ago), nil
	}
	for _, layout := range []string{time.DateOnly, time.RFC3339} {
		if t, err := time.Parse(layout, text); err == nil {
			return t, nil
		}
	}
	return time.Time{}, invalid.Errorf("since %q is not a time; write it like 24h, 7d, 2026-03-01 or 2026-03-01T09:00:00Z", text)
}

// QueryValues writes a filter as ParseQuery reads it.
func QueryValues(q store.Query) url.Values {
	values := url.Values{}
	for name, value := range map[string]string{
		"pool": q.Pool, "kind": joinKinds(q.Kinds, ","), "by": q.Actor, "q": q.Text,
		"since":  when(!q.Since.IsZero(), q.Since.UTC().Format(time.RFC3339Nano)),
		"before": ifSet(q.Before),
		"after":  when(q.OldestFirst, strconv.FormatInt(q.After, 10)),
		"limit":  when(q.Limit != PageSize, ifSet(q.Limit)),
	} {
		if value != "" {
			values.Set(name, value)
		}
	}
	return values
}
