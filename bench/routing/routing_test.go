package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"muster/bench/rules"
	"muster/internal/base/slo"
	"muster/internal/replica/sim"
)

func TestSearchFindsTheEdgeFromEitherSide(t *testing.T) {
	for _, guess := range []float64{1, 36, 37, 900} {
		if got := highestRate(guess, func(rate float64) bool { return rate <= 36.5 }); got > 36.5 || got < 36.3 {
			t.Errorf("from %v it found %v", guess, got)
		}
	}
	if got := highestRate(10, func(float64) bool { return false }); got != 0 {
		t.Errorf("with no rate that holds it found %v", got)
	}
	if got := highestRate(10, func(float64) bool { return true }); !math.IsInf(got, 1) {
		t.Errorf("with every rate holding it found %v", got)
	}
}

// bursty is an invented trace: quiet but for two bursts, with one prompt in ten long.
func bursty() trace {
	random := rand.New(rand.NewPCG(1, 1))
	t := trace{target: slo.Target{TTFT: time.Second, TPOT: 100 * ms}}
	var at time.Duration
	for i := range 1500 {
		gap := time.Second
		if i%750 >= 550 {
			gap /= 15
		}
		at += time.Duration(random.ExpFloat64() * float64(gap))
		r := sim.ReplayRequest{At: at, InputTokens: 200 + random.IntN(2000), OutputTokens: 5 + random.IntN(10)}
		if random.IntN(10) == 0 {
			r.InputTokens += 8000
		}
		t.requests = append(t.requests, r)
	}
	return t
}

func TestMusterCarriesMoreThroughBurstsAlsoWithFourRouters(t *testing.T) {
	s := standard(bursty(), 0)
	baseline := s.highestRate(leastInFlight, 20)
	for _, who := range []contender{muster, fourRouters("four routers", rules.Sharing{Period: 100 * ms, Delay: 20 * ms})} {
		if got := s.run(who, 1.2*baseline, false); !got.Held {
			t.Errorf("%s missed %d at 1.2 times the %.1f/s of least in flight", who.name, got.Misses, baseline)
		}
	}
}

func TestFourRoutersCarryNineTenthsOfOnesRate(t *testing.T) {
	s := standard(bursty(), 0)
	one, four := s.highestRate(muster, 20), s.highestRate(fourRouters("four routers", rules.Sharing{Period: 100 * ms, Delay: 20 * ms}), 20)
	if t.Logf("one router carries %.1f/s, and four %.1f/s", one, four); one == 0 || four < 0.9*one {
		t.Error("that is under 0.9")
	}
}

func TestCommandReadsTheTracesAndNamesBadInput(t *testing.T) {
	var azure, mooncake strings.Builder
	azure.WriteString("TIMESTAMP,ContextTokens,GeneratedTokens\n")
	for i, r := range bursty().requests[:750] {
		fmt.Fprintf(&azure, "%s,%d,%d\n", time.Date(2023, 11, 16, 18, 0, 0, 0, time.UTC).Add(r.At).Format("2006-01-02 15:04:05.0000000"), 2*r.InputTokens, r.OutputTokens)
		fmt.Fprintf(&mooncake, `{"timestamp": %d, "input_length": 500, "output_length": 5, "hash_ids": [%d]}`+"\n", r.At.Milliseconds(), i)
	}
	folder := t.TempDir()
	for name, text := range map[string]string{
		"azure-conv-2023.csv": azure.String(), "azure-code-2023.csv": azure.String(),
		"mooncake-conversation.jsonl": mooncake.String(), "mooncake-synthetic.jsonl": mooncake.String(),
	} {
		if err := os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	var out strings.Builder
	if err := run([]string{"-seeds=1", "-only=bursts", folder}, &out); err != nil || strings.Count(out.String(), " of 525 ") != 3 {
		t.Errorf("%v, with\n%s", err, &out)
	}
	for cause, args := range map[string][]string{
		"TRACES_FOLDER": nil, "azure-conv": {t.TempDir()}, "choose from": {"-only=best", folder},
	} {
		if err := run(args, &out); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q gave %v", args, err)
		}
	}
}
