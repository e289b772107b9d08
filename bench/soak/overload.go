package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"math/bits"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"muster/bench/rig"
	"muster/internal/base/slo"
	"muster/internal/replica/schedule"
	"muster/internal/traffic/load"
	"muster/internal/traffic/workload"
)

const (
	slots        = 5
	overCapacity = 10
)

// A flood is one size of request, sent at overCapacity times what the pool serves.
type flood struct {
	promptTokens int
	serviceTime  time.Duration
}

// The first fills the queue's count; the second its bytes, and then its time.
var floods = []flood{{500, 200 * time.Millisecond}, {87_000, time.Second}}

func (f flood) rate() float64 { return overCapacity * replicas * slots / f.serviceTime.Seconds() }

// memoryBound is the bound that docs/reference/limits.md states, for bodies of one size.
func memoryBound(body int) float64 {
	const idle, perRequest = 80 << 20, 100 << 10
	held := min(schedule.DefaultMaxQueue, schedule.DefaultMaxQueueBytes/body) + replicas*slots
	buffer := 1 << bits.Len(uint(body-1))
	return float64(idle + 2*held*(buffer+perRequest))
}

type flooded struct {
	body, sent, whole, full, late, other int
	example                              string
	peak                                 float64
}

func overload(ctx context.Context, g *rig.Rig, length time.Duration) error {
	table := rig.Table{{"Body", "Offered", "Sent", "Whole", "429, queue full", "Refused, waited too long", "Anything else", "Peak memory", "Bound"}}
	var results []flooded
	for _, f := range floods {
		log.Printf("overload: prompts of %d tokens at %.0f/s", f.promptTokens, f.rate())
		r, err := f.send(ctx, g, length)
		if err != nil {
			return err
		}
		results = append(results, r)
		table.Add(fmt.Sprintf("%d KB", r.body>>10), fmt.Sprintf("%.0f/s for %s", f.rate(), rig.Time(length)), strconv.Itoa(r.sent), strconv.Itoa(r.whole),
			strconv.Itoa(r.full), strconv.Itoa(r.late), strconv.Itoa(r.other), rig.MB(r.peak), rig.MB(memoryBound(r.body)))
	}
	table.Print()
	for _, r := range results {
		g.Judge(r.other == 0 && r.whole > 0, "%d KB: %d requests were neither answered whole nor refused %s", r.body>>10, r.other, r.example)
		g.Judge(r.peak <= memoryBound(r.body), "%d KB: memory peaked at %s (at most %s)", r.body>>10, rig.MB(r.peak), rig.MB(memoryBound(r.body)))
	}
	return nil
}

func (f flood) send(ctx context.Context, g *rig.Rig, length time.Duration) (r flooded, err error) {
	sims, err := g.StartSims(ctx, replicas, "--slots", strconv.Itoa(slots), "--service-time", f.serviceTime.String())
	if err != nil {
		return r, err
	}
	defer sims.Kill()
	router, err := g.StartRouter(ctx, rig.Setup{Name: rig.Muster, Replicas: sims.Addresses(), Flags: []string{"--concurrency", strconv.Itoa(slots)}})
	if err != nil {
		return r, err
	}
	defer router.Close()
	sender := load.New(load.Options{URL: router.URL(), Model: "sim", Mix: workload.FixedMix(f.promptTokens, answerTokens), Timeout: 2 * schedule.DefaultMaxWait})
	defer sender.Close()
	request := sender.Next() // writing each anew would take more CPU than routing it
	r.body = len(request.Body)

	results := make(chan load.Result)
	var sending sync.WaitGroup
	n, start := int(max(f.rate()*length.Seconds(), 1)), time.Now()
	for i := range n {
		sending.Go(func() {
			planned := start.Add(length * time.Duration(i) / time.Duration(n))
			_ = rig.Sleep(ctx, time.Until(planned)) // if ctx has ended, so does Send
			results <- sender.Send(ctx, request, planned, nil)
		})
	}
	sampling := time.NewTicker(50 * time.Millisecond)
	defer sampling.Stop()
	for r.sent < n {
		select {
		case result := <-results:
			r.count(result)
		case <-sampling.C:
			usage, failure := router.Usage()
			r.peak, err = max(r.peak, usage.Resident), cmp.Or(err, failure)
		}
	}
	sending.Wait()
	return r, cmp.Or(ctx.Err(), err)
}

func (r *flooded) count(result load.Result) {
	r.sent++
	switch {
	case result.Outcome == slo.Whole && result.OutputTokens == answerTokens:
		r.whole++
	case result.Status == http.StatusTooManyRequests:
		r.full++
	// A stream has had keep-alives by then, so its refusal is an error event under status 200.
	case (result.Status == http.StatusServiceUnavailable || result.Status == http.StatusOK) &&
		strings.Contains(result.Error, schedule.ErrWaitedTooLong.Error()) && result.E2E >= schedule.DefaultMaxWait:
		r.late++
	default:
		r.other++
		r.example = result.Error
	}
}
