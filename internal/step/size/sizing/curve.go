package sizing

import (
	"math"
	"time"
)

// Curve is demand in equal steps.
type Curve struct {
	Step time.Duration
	// Rates holds each step's requests a second, or NaN where that is unknown.
	Rates []float64
}

// Duration is the time that the curve covers, gaps included.
func (c Curve) Duration() time.Duration { return time.Duration(len(c.Rates)) * c.Step }

// at is the rate at a time inside the curve.
func (c Curve) at(t time.Duration) float64 { return c.Rates[t/c.Step] }

// mean is the mean rate over the window that ends at the given time, or NaN if
// any of it is unknown. A window that starts before the curve is shortened.
func (c Curve) mean(end, window time.Duration) float64 {
	start := max(end-window, 0)
	if end == start {
		return c.at(end)
	}
	requests := 0.0
	for t := start; t < end; {
		next := min(t.Truncate(c.Step)+c.Step, end)
		requests += c.at(t) * (next - t).Seconds()
		t = next
	}
	return requests / (end - start).Seconds()
}

// known returns the rates that are not gaps.
func (c Curve) known() []float64 {
	rates := make([]float64, 0, len(c.Rates))
	for _, rate := range c.Rates {
		if !math.IsNaN(rate) {
			rates = append(rates, rate)
		}
	}
	return rates
}
