package serve

import (
	"strings"
	"testing"

	"muster/internal/config"
)

func TestAnAddressThatNeedsAKeyIsRefusedBeforeItIsBound(t *testing.T) {
	// No system has this port, so even the wrong order binds nothing: it fails with another error.
	settings := func() (*config.Config, error) {
		return &config.Config{Dir: t.TempDir(), Listen: "0.0.0.0:65536", Admin: "127.0.0.1:0"}, nil
	}
	err := Run(t.Context(), t.Context(), Options{Settings: settings}, nil)
	if err == nil || !strings.Contains(err.Error(), "no API key exists") {
		t.Errorf("got %v; want the refusal for want of a key", err)
	}
}
