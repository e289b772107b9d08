package main

import "math"

// highestRate finds, to within 0.5%, the highest rate that holds, searching
// outward from a guess. It is zero if not even a hundredth of the guess holds,
// and infinite for a trace so small that it holds even when sent all at once.
func highestRate(guess float64, holds func(rate float64) bool) float64 {
	const precision, floor, ceiling = 1.005, 0.01, 1e4
	low, high, step := guess, guess, 1.04
	if holds(guess) {
		for high *= step; holds(high); high *= step {
			if low, step = high, step*step; low > guess*ceiling {
				return math.Inf(1)
			}
		}
	} else {
		for low /= step; !holds(low); low /= step {
			if high, step = low, step*step; low < guess*floor {
				return 0
			}
		}
	}
	for high/low > precision {
		if middle := math.Sqrt(low * high); holds(middle) {
			low = middle
		} else {
			high = middle
		}
	}
	return low
}

func mean(values []float64) float64 {
	sum := 0.0
	for _, v := range values {
		sum += v
	}
	return sum / float64(len(values))
}

// gain is the geometric mean of rates over those of a baseline.
func gain(rates, baseline []float64) float64 {
	logs := make([]float64, len(rates))
	for i := range rates {
		logs[i] = math.Log(rates[i] / baseline[i])
	}
	return math.Exp(mean(logs))
}
