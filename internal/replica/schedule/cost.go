package schedule

const (
	// defaultBytesPerToken holds for English until an engine reports its usage.
	defaultBytesPerToken = 4
	// placeholderPerByte only ranks replicas while no speed is known; nothing
	// is held on its account.
	placeholderPerByte = 1e-5
	// costMemory is about how many prefills the fit remembers.
	costMemory = 512
	// enoughSamples is how many prefills are timed before the fit is trusted.
	enoughSamples = 4
	// contextUnit scales the attention term to about the size of the linear one.
	contextUnit = 32 << 10
)

// size is the work in one prefill.
type size struct {
	fresh     float64 // bytes that are not cached
	attention float64 // each of them times the bytes before it, in contextUnit
}

func sizeOf(bytes int, cached float64) size {
	total := float64(bytes)
	return size{fresh: total - cached, attention: (total - cached) * (total + cached) / (2 * contextUnit)}
}

// The terms of a costModel.
const (
	termLatency   = iota // seconds to a first token that do not occupy the replica
	termFresh            // seconds for each byte
	termAttention        // seconds for each unit of attention
	terms
)

// costModel predicts a prefill's time on a typical replica of the pool, by a
// least-squares fit to the prefills timed lately. It counts in bytes, so it
// needs no tokenizer.
type costModel struct {
	weights [terms]float64
	// The decayed sums of the normal equations.
	xx [terms][terms]float64
	xy [terms]float64

	samples   int
	measured  float64 // seconds for each byte by the measurement, or zero
	meanFresh float64 // of the timed prefills
	meanTime  float64
}

// start sets the speed to assume until prefills have been timed.
func (c *costModel) start(bytesPerS float64) {
	if c.samples >= enoughSamples {
		return
	}
	c.weights, c.measured = [terms]float64{termFresh: placeholderPerByte}, 0
	if bytesPerS > 0 {
		c.measured = 1 / bytesPerS
		c.weights[termFresh] = c.measured
	}
}

func (c *costModel) known() bool { return c.measured > 0 || c.samples >= enoughSamples }

func (c *costModel) latency() float64 { return c.weights[termLatency] }

func (c *costModel) seconds(z size) float64 {
	return c.weights[termFresh]*z.fresh + c.weights[termAttention]*z.attention
}

// observe takes one prefill's time. One that followed another on its replica
// was timed from that one's first token, and so paid no latency. It returns
// the time as it was counted, and what the fit had expected.
func (c *costModel) observe(z size, followed bool, took float64) (counted, expected float64) {
	x := [terms]float64{termLatency: 1, termFresh: z.fresh, termAttention: z.attention}
	if followed {
		x[termLatency] = 0
	}
	expected = c.seconds(z) + x[termLatency]*c.latency()
	share := 1 / float64(min(c.samples+1, costMemory))
	// One odd request must not move the fit far. A lasting change still does.
	const outsized = 8
	switch usual := c.meanFresh + 1; {
	case c.samples < enoughSamples:
		expected = took
	case z.fresh > outsized*usual && took < expected/outsized: // its bytes were not text: an image, say
		c.meanFresh += outsized * usual * share
		return 0, 0
	default: // it may have stalled
		took = min(took, 3*expected+c.meanTime+c.latency())
	}
	c.samples++
	c.meanFresh += (z.fresh - c.meanFresh) * share
	c.meanTime += (took - c.meanTime) * share

	// Long prompts are scaled down, or a few of them would decide the whole fit.
	scale := (c.meanFresh + 1) / (c.meanFresh + 1 + (z.fresh+z.attention)/4)
	for i := range terms {
		for j := range terms {
			c.xx[i][j] += (scale*scale*x[i]*x[j] - c.xx[i][j]) * share
		}
		c.xy[i] += (scale*scale*x[i]*took - c.xy[i]) * share
	}
	if c.samples >= enoughSamples {
		c.solve(share)
	}
	return took, expected
}

// solve finds the best weights that are not negative. Part of one imagined
// sample settles what the real ones leave open. It says that attention is free,
// so that noise on short prompts is not extrapolated to long ones. And it says
// that bytes cost what was measured, or nothing: prompts of one length, sent one
// at a time, cannot tell work from latency, and only work is a reason to hold.
func (c *costModel) solve(share float64) {
	imagined := share * (BlockBytes*BlockBytes + c.xx[termFresh][termFresh]) / 4
	if c.fit(imagined, c.xx[termLatency][termLatency] > 0); c.latency() < 0 {
		c.fit(imagined, false)
	}
}

// fit solves the normal equations, with the latency term eliminated or left out.
func (c *costModel) fit(imagined float64, withLatency bool) {
	const l, f, a = termLatency, termFresh, termAttention
	var inverse float64
	if withLatency {
		inverse = 1 / c.xx[l][l]
	}
	xx := func(i, j int) float64 { return c.xx[i][j] - c.xx[l][i]*c.xx[l][j]*inverse }
	xy := func(i int) float64 { return c.xy[i] - c.xx[l][i]*c.xy[l]*inverse }
	ff, fa, aa := xx(f, f)+imagined, xx(f, a), xx(a, a)+imagined
	fy, ay := xy(f)+imagined*c.measured, xy(a)

	attention := max((ff*ay-fa*fy)/(ff*aa-fa*fa), 0)
	fresh := (fy - fa*attention) / ff
	if fresh < 0 {
		fresh, attention = 0, max(ay/aa, 0)
	}
	c.weights = [terms]float64{l: (c.xy[l] - c.xx[l][f]*fresh - c.xx[l][a]*attention) * inverse, f: fresh, a: attention}
}

// average is the mean of the values added lately.
type average struct {
	value float64
	count int
}

func (a *average) add(v float64) {
	const memory = 128
	a.count = min(a.count+1, memory)
	a.value += (v - a.value) / float64(a.count)
}
