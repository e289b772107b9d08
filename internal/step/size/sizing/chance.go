package sizing

import (
	"sort"

	"gonum.org/v1/gonum/mathext"
)

// ChanceOfEnough is the chance that at least need of total replicas are up,
// when each is up with the given availability, independently of the others.
func ChanceOfEnough(need, total int, availability float64) float64 {
	switch {
	case need <= 0:
		return 1
	case need > total:
		return 0
	}
	// The binomial's upper tail is a regularised incomplete beta function.
	return mathext.RegIncBeta(float64(need), float64(total-need+1), availability)
}

// TotalForChance is the smallest pool in which need replicas are up with at
// least the given chance, or MaxReplicas if none is.
func TotalForChance(need int, availability, chance float64) int {
	return need + sort.Search(MaxReplicas-need, func(spare int) bool {
		return ChanceOfEnough(need, need+spare, availability) >= chance
	})
}

// ErlangC is the chance that a random arrival finds every slot busy and waits.
// The load is the arrival rate times the mean time in a slot.
func ErlangC(slots int, load float64) float64 {
	if load >= float64(slots) {
		return 1
	}
	// Erlang B's recurrence needs no factorial, so it cannot overflow.
	blocked := 1.0
	for n := 1; n <= slots; n++ {
		blocked = load * blocked / (float64(n) + load*blocked)
	}
	return blocked / (1 - load/float64(slots)*(1-blocked))
}
