package unit

import (
	"encoding/json"
	"math"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"muster/internal/base/invalid"
	"muster/internal/testkit"
)

func TestMain(m *testing.M) { testkit.RunSeeded(m) }

// wantInvalid checks that err gives exit code 2 and says each of the phrases.
func wantInvalid(t *testing.T, err error, phrases ...string) {
	t.Helper()
	if !invalid.Is(err) {
		t.Errorf("got %v; want an Invalid error that says %q", err, phrases)
		return
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Errorf("%q does not say %q", err, phrase)
		}
	}
}

func TestRateReadsAsPeopleWriteIt(t *testing.T) {
	for _, text := range []string{"120/min", "2/s", "7200/h", " 120 / Minute ", "2 req/s", "120 per min", "2rps", "120 rpm", "172800/day"} {
		if got, err := ParseRate(text); err != nil || got != 2 {
			t.Errorf("%q: got %v, %v; want 2 a second", text, float64(got), err)
		}
	}
	for text, cause := range map[string]string{
		"120": "no unit", "1,200/min": "comma", "0/s": "above zero", "-1/s": "above zero", "1e999/s": "above zero",
		"3/week": "unit is not", "fast": "not a number", "": "not a number", "NaN/s": "not a number",
	} {
		_, err := ParseRate(text)
		wantInvalid(t, err, cause, "120/min")
	}
}

func TestExactRateReadsBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := Rate(rapid.Float64Range(1e-5, 1e7).Draw(t, "rate"))
		if got, err := ParseRate(want.Exact()); err != nil || math.Abs(float64(got/want)-1) > 1e-12 {
			t.Fatalf("%s read back as %v, %v", want.Exact(), float64(got), err)
		}
	})
}

func TestUnitsPrintShort(t *testing.T) {
	for want, got := range map[string]interface{ String() string }{
		"40/min": Rate(40.0 / 60), "12.3/s": Rate(12.345), "30/h": Rate(30.0 / 3600), "1500/s": Rate(1500), "0/s": Rate(0),
		"340ms": Seconds(340 * time.Millisecond), "1.2s": Seconds(1200 * time.Millisecond), "1s": Seconds(time.Second - 1),
		"1m": Seconds(time.Minute), "2m5s": Seconds(125 * time.Second), "2h": Seconds(2 * time.Hour), "3d4h": Seconds(76 * time.Hour),
		"-5s": Seconds(-5 * time.Second), "20µs": Seconds(20 * time.Microsecond),
	} {
		if got.String() != want {
			t.Errorf("got %s; want %s", got, want)
		}
	}
}

func TestRatesCompareInOneUnit(t *testing.T) {
	if got := Rate(1.5).InUnitOf(10) + " " + Rate(20).InUnitOf(1); got != "1.5/s 1200/min" {
		t.Errorf("got %s", got)
	}
}

func TestUnitsAreNumbersInJSON(t *testing.T) {
	type figures struct {
		Rate Rate    `json:"rate_per_s"`
		Took Seconds `json:"took_s"`
	}
	want := figures{2.5, Seconds(1100 * time.Millisecond)}
	data, err := json.Marshal(want)
	if err != nil || string(data) != `{"rate_per_s":2.5,"took_s":1.1}` {
		t.Fatalf("got %s, %v", data, err)
	}
	var got figures
	if err := json.Unmarshal(data, &got); err != nil || got != want {
		t.Errorf("read back %+v, %v", got, err)
	}
	wantInvalid(t, json.Unmarshal([]byte(`{"took_s":1e30}`), &got), "too long")
}

func TestDurationsReadAsPeopleWriteThem(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"90s": 90 * time.Second, "15 min": 15 * time.Minute, "2 Minutes": 2 * time.Minute, "1d12h": 36 * time.Hour, "30 days": 720 * time.Hour, "5 sec": 5 * time.Second,
	} {
		if got, err := ParseDuration(text); err != nil || got != want {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"60", "-1s", "nand", "99999999d", ""} {
		_, err := ParseDuration(text)
		wantInvalid(t, err, "90s")
	}
}
