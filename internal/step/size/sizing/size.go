// Package sizing is the arithmetic of a pool's size, and the policy that scales
// it. It does no I/O and reads no clock, so that a replay and the live loop run
// the same code.
package sizing

import "math"

// MaxReplicas is the largest count that Needed returns. A sum that reaches it
// has a unit wrong.
const MaxReplicas = 1_000_000

// HoursPerMonth is a twelfth of a year, as clouds bill it.
const HoursPerMonth = 730

// tolerance is the share by which a quotient may exceed a whole number and
// still be that number: 120/min ÷ 40/min is 3, whatever binary fractions say.
const tolerance = 1e-9

// Needed is the demand divided by what one replica carries, rounded up.
// perReplica must be positive.
func Needed(demand, perReplica float64) int {
	return int(math.Ceil(min(demand/perReplica*(1-tolerance), MaxReplicas)))
}

// SurvivingZone is the smallest pool in equal zones that still has base
// replicas after it loses one zone. zones must be at least 2.
func SurvivingZone(base, zones int) int {
	return zones * ((base + zones - 2) / (zones - 1))
}
