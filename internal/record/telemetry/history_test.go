package telemetry

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/base/slo"
	"muster/internal/record/store"
)

// keptHistory refuses what it is given while it is away.
type keptHistory struct {
	awayUntil time.Time
	minutes   []store.Minute
	use       keyUse
}

func (k *keptHistory) AddHistory(_ context.Context, _, _ string, now time.Time, minutes []store.Minute, use []store.KeyUse) error {
	if now.Before(k.awayUntil) {
		return errors.New("away")
	}
	k.minutes = append(k.minutes, minutes...)
	for _, u := range use {
		k.use.add(u)
	}
	return nil
}

func TestEachMinuteAndEachKeysUseIsSavedOnceThoughTheStoreWasAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		kept := &keptHistory{awayUntil: time.Now().Add(90 * time.Second), use: keyUse{}}
		figures, _ := New(Options{History: kept, State: func() []PoolState {
			return []PoolState{{Name: "chat", Capacity: 4, Cache: CacheState{HitShare: new(0.25)}}}
		}})
		figures.SetPool("chat", slo.Target{})
		ctx, stop := context.WithCancel(t.Context())
		go figures.Run(ctx)
		time.Sleep(time.Second / 2)
		for second := range 150 {
			figures.Arrived("chat")
			sample := slo.Sample{Outcome: slo.Whole, TTFT: time.Duration(1+second/60) * time.Second, InputTokens: 100, OutputTokens: 10}
			figures.Observe(&Request{Pool: "chat", Caller: "app", Arrived: time.Now(), Sample: sample, CachedTokens: 25})
			figures.Observe(&Request{Pool: "chat", Caller: "drill", Synthetic: true, Arrived: time.Now(), Sample: sample})
			time.Sleep(time.Second)
		}
		stop()
		synctest.Wait()

		if want := (store.KeyUse{Key: "app", Requests: 150, Input: 15000, Cached: 3750, Output: 1500}); len(kept.use) != 1 || kept.use["app"] != want {
			t.Errorf("the use is %+v, want %+v", kept.use, want)
		}
		points := Points(kept.minutes)
		if len(points) != 3 {
			t.Fatalf("%d minutes were saved", len(points))
		}
		for i, requests := range []int64{60, 60, 30} {
			at := points[i]
			if at.Requests != requests || float64(at.Demand) != float64(requests)/60 || at.Capacity != 4 || *at.HitShare != 0.25 ||
				at.TTFT.Tail.Duration().Round(time.Second) != time.Duration(i+1)*time.Second {
				t.Errorf("minute %d is %+v", i, at)
			}
		}
		if both := Points(slices.Repeat(kept.minutes[:1], 2)); len(both) != 1 || both[0].Demand != 2 || both[0].Capacity != 4 {
			t.Errorf("two routers' minutes give %+v", both)
		}
	})
}
