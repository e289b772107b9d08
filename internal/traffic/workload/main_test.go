package workload

import (
	"testing"

	"muster/internal/testkit"
)

func TestMain(m *testing.M) { testkit.RunSeeded(m) }
