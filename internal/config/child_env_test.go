package config

import (
	"slices"
	"strings"
	"testing"

	"muster/internal/base/secret"
	"muster/internal/replica/fleet"
)

func TestAChildInheritsNoSecretButItsOwnPoolsKey(t *testing.T) {
	kept := []string{"KEY_OF_A", "HF_TOKEN", "PGID", "OTEL_SERVICE_NAME", "MUSTER_DIR"}
	withheld := []string{"KEY_OF_B", "PGPASSWORD", "PGPASSFILE", "MUSTER_STORE", "MUSTER_TOKEN", "OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"}
	mustLoad(t, "pools:\n  a:\n    engine-key-env: KEY_OF_A\n  b:\n    engine-key-env: KEY_OF_B\n", "")
	for _, name := range slices.Concat(kept, withheld) {
		t.Setenv(name, "value of "+name)
	}
	env := secret.ChildEnv("value of KEY_OF_A")
	for _, name := range slices.Concat(kept, withheld) {
		if got := slices.Contains(env, name+"=value of "+name); got != slices.Contains(kept, name) {
			t.Errorf("%s is inherited: %v", name, got)
		}
	}
}

func TestPortsAreARange(t *testing.T) {
	if got := mustLoad(t, "ports: 9000-9009", "").Pools[0].Ports; got != (fleet.Ports{First: 9000, Last: 9009}) || mustLoad(t, "", "").Pools[0].Ports != fleet.DefaultPorts {
		t.Errorf("got %v", got)
	}
	for _, bad := range []string{"9000", "9009-9000", "0-10", "65000-70000"} {
		if _, err := load(t, "", "--ports "+bad); err == nil || !strings.Contains(err.Error(), "FIRST-LAST") {
			t.Errorf("%s gave %v", bad, err)
		}
	}
}
