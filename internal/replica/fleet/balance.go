package fleet

import (
	"slices"
	"time"
)

// standing is a managed replica that is not leaving.
type standing struct {
	name, version string
	running       bool
}

// balance says which replicas must leave and which specs must start for
// present to become want. Of a group that is too large, the preferred victims
// leave first, then those not running, then the newest, whose caches are coldest.
func balance(want Desired, present []standing) (leave []string, start []Spec) {
	room := map[string]int{}
	for _, group := range want.Groups {
		room[group.Spec.Version()] += group.Count
	}
	doom := func(s standing) int {
		switch i := slices.Index(want.Victims, s.name); {
		case i >= 0:
			return 1 + len(want.Victims) - i
		case !s.running:
			return 1
		default:
			return 0
		}
	}
	safestFirst := func(a, b standing) int {
		if order := doom(a) - doom(b); order != 0 {
			return order
		}
		return CompareNames(a.name, b.name)
	}
	for _, s := range slices.SortedFunc(slices.Values(present), safestFirst) {
		if room[s.version] > 0 {
			room[s.version]--
		} else {
			leave = append(leave, s.name)
		}
	}
	for _, group := range want.Groups {
		for version := group.Spec.Version(); room[version] > 0; room[version]-- {
			start = append(start, group.Spec)
		}
	}
	return leave, start
}

// backoff spaces the restarts of one replica. The zero value is ready.
type backoff struct{ failures int }

// next returns the wait after a failure that ended a run of the given length.
// The first restart is at once, since most deaths are accidents.
func (b *backoff) next(ran time.Duration) time.Duration {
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
