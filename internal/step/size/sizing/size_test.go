package sizing

import (
	"math"
	"testing"
)

func TestRoundingErrorNeverAddsAReplica(t *testing.T) {
	for each := 1; each <= 200; each++ {
		for n := 1; n <= 60; n++ {
			peak, perReplica := float64(n*each)/60, float64(each)/60
			if got := Needed(peak, perReplica); got != n {
				t.Fatalf("%d/min ÷ %d/min = %d", n*each, each, got)
			}
			if got := Needed(peak+0.01/60, perReplica); got != n+1 {
				t.Fatalf("%d.01/min ÷ %d/min = %d", n*each, each, got)
			}
		}
	}
}

func TestReferenceValues(t *testing.T) {
	for name, c := range map[string]struct{ got, want float64 }{
		"Erlang C, 14 slots, load 10": {ErlangC(14, 10), 0.174131934},
		"Erlang C, overloaded":        {ErlangC(10, 10), 1},
		"3 of 4 at 0.9":               {ChanceOfEnough(3, 4, 0.9), 0.9477},
		"8 of 9":                      {ChanceOfEnough(8, 9, 0.99), 0.996564270},
		"8 of 10":                     {ChanceOfEnough(8, 10, 0.99), 0.999886151},
		"64 of 65":                    {ChanceOfEnough(64, 65, 0.99), 0.861978240},
		"always up":                   {ChanceOfEnough(3, 3, 1), 1},
	} {
		if math.Abs(c.got-c.want) > 1e-9 {
			t.Errorf("%s: got %.9f, want %.9f", name, c.got, c.want)
		}
	}
	if got := TotalForChance(8, 0.99, 0.999); got != 10 {
		t.Errorf("8 are up 99.9%% of the time in a pool of %d, want 10", got)
	}
}

func TestPoolSurvivesAZoneWithNoneToSpare(t *testing.T) {
	for zones := 2; zones <= 6; zones++ {
		for base := 1; base <= 40; base++ {
			n := SurvivingZone(base, zones)
			if each := n / zones; n%zones != 0 || n-each < base || (each-1)*(zones-1) >= base {
				t.Fatalf("a base of %d in %d zones got %d", base, zones, n)
			}
		}
	}
}
