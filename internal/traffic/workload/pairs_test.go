package workload

import (
	"strings"
	"testing"

	"muster/internal/base/invalid"
)

func TestBadLengthsAreRefused(t *testing.T) {
	for _, text := range []string{"", "512", "512/", "1/2/3", "-1/4", "1/99999999", strings.Repeat("1/1 ", maxPairs+1)} {
		if _, err := ParsePairs(text); !invalid.Is(err) || !strings.Contains(err.Error(), "512/128") {
			t.Errorf("%.20q gave %v", text, err)
		}
	}
}
