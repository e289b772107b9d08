package config

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"muster/internal/base/printable"
	"muster/internal/base/secret"
)

func TestQuotedCommandSplitsBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.SliceOfN(rapid.StringOf(rapid.RuneFrom([]rune("ab {}'\"\\$|\né"))), 1, 5).Draw(t, "argv")
		if got, err := splitCommand(printable.Command(want)); err != nil || !cmp.Equal(got, want) {
			t.Fatalf("%s split into %q, %v", printable.Command(want), got, err)
		}
	})
}

func TestSizes(t *testing.T) {
	for text, want := range map[string]int64{"64MB": 64e6, "64MiB": 64 << 20, "64m": 64 << 20, "1.5 GiB": 3 << 29, "4096": 4096} {
		if got, err := parseSize(text); err != nil || got != want {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	if got, err := parseSize("64"); err == nil {
		t.Errorf("64, surely meant as megabytes, was taken as %d bytes", got)
	}
}

func TestAStoresPasswordIsHiddenWhereverItComesBack(t *testing.T) {
	for _, url := range []string{"postgres://app:in-the-user@db/muster", "postgresql://db/muster?user=app&password=in-the-query&sslmode=require"} {
		if _, err := parseStore(url); err != nil {
			t.Fatal(err)
		}
	}
	if got := secret.MaskText("in-the-user in-the-query require muster"); got != "*** *** require muster" {
		t.Errorf("got %q", got)
	}
}
