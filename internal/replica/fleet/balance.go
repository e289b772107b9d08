package fleet

import (
	"slices"
	"time"
)

// Standing is a managed replica that is not leaving.
type Standing struct {
	Name, Version string
	Running       bool
}

// Balance says which replicas must leave and which specs must start for
// present to become want. Of a group that is too large, the preferred victims
// leave first, then those not running, then the newest, whose caches are coldest.
func Balance(want Desired, present []Standing) (leave []string, start []Spec) {
	room := map[string]int{}
	for _, group := range want.Groups {
		room[group.Spec.Version()] += group.Count
	}
	doom := func(s Standing) int {
		switch i := slices.Index(want.Victims, s.Name); {
		case i >= 0:
			return 1 + len(want.Victims) - i
		case !s.Running:
			return 1
		default:
			return 0
		}
	}
	safestFirst := func(a, b Standing) int {
		if order := doom(a) - doom(b); order != 0 {
			return order
		}
		return CompareNames(a.Name, b.Name)
	}
	for _, s := range slices.SortedFunc(slices.Values(present), safestFirst) {
		if room[s.Version] > 0 {
			room[s.Version]--
		} else {
			leave = append(leave, s.Name)
		}
	}
	for _, group := range want.Groups {
		for version := group.Spec.Version(); room[version] > 0; room[version]-- {
			start = append(start, group.Spec)
		}
	}
	return leave, start
}

// Backoff spaces the restarts of one replica. The zero value is ready.
type Backoff struct{ failures int }

// Next returns the wait after a failure that ended a run of the given length.
// The first restart is at once, since most deaths are accidents.
func (b *Backoff) Next(ran time.Duration) time.Duration {
	const first, longest, stable = 500 * time.Millisecond, 30 * time.Second, time.Minute
	if ran >= stable {
		b.failures = 0
	}
	b.failures++
	if b.failures == 1 {
		return 0
	}
	return min(first<<min(b.failures-2, 10), longest)
}
