package testkit

import (
	"flag"
	"log"
	"testing"
)

// RunSeeded is the TestMain of a package whose property tests use rapid: they
// draw the same cases on every run. -rapid.seed=0 draws new ones.
func RunSeeded(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		log.Fatal(err)
	}
	m.Run()
}
