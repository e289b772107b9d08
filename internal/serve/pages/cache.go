package pages

import (
	"strconv"

	"muster/internal/serve/api"
)

// CacheFacts sums up the pool's sessions and caches. It is empty for a pool with no session.
func (v poolView) CacheFacts() []fact {
	if v.Sessions() == "" {
		return nil
	}
	c := v.Cache
	return facts("",
		fact{"Sessions resident", strconv.Itoa(c.Resident)},
		fact{"Sessions waiting", strconv.Itoa(c.Waiting)},
		fact{"Longest wait so far", ifSet(c.LongestWait)},
		fact{"Cache hits" + when(c.HitsEstimated, ", estimated"), shareOf(c.HitShare)},
		fact{"KV tokens taken", api.RoomTaken(c.Cache)}).Facts
}

// CacheTable has each replica's part in that.
func (v poolView) CacheTable() table {
	t := table{Header: []string{"Replica", "Sessions", "KV tokens taken", "Cache hits"}}
	for _, r := range v.Replicas {
		t.Rows = append(t.Rows, []string{r.Name, strconv.Itoa(r.Cache.Resident), api.RoomTaken(r.Cache), shareOf(r.Cache.HitShare)})
	}
	return t
}

func shareOf(share *float64) string {
	if share == nil {
		return ""
	}
	return percent(*share)
}
