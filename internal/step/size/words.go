package size

import (
	"fmt"
	"math"
	"strconv"
)

// Percent writes a share with the digits that matter: 48.3%, 0.11%, 99.989%.
func Percent(share float64) string {
	const finest = 6
	digits := 1
	if edge := 100 * min(share, math.Abs(1-share)); edge > 0 && edge < 1 {
		digits = min(1-int(math.Floor(math.Log10(edge))), finest)
	}
	scale := math.Pow10(digits)
	return strconv.FormatFloat(math.Round(100*share*scale)/scale, 'f', -1, 64) + "%"
}

// roundedUp writes a quotient and, if it is not whole, what it became.
func roundedUp(quotient float64, whole int) string {
	shown := math.Round(quotient*100) / 100
	switch {
	case math.Abs(quotient-float64(whole)) < 1e-6:
		return strconv.Itoa(whole)
	case shown == float64(whole-1):
		return fmt.Sprintf("just over %d, rounded up to %d", whole-1, whole)
	case shown == float64(whole):
		return fmt.Sprintf("just under %d, rounded up to %d", whole, whole)
	default:
		return fmt.Sprintf("%g, rounded up to %d", shown, whole)
	}
}
