package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"muster/internal/base/secret"
)

func TestMissingKeyNamesItsSourceButNeverAKey(t *testing.T) {
	_, err := KeySource{Env: "MUSTER_TEST_NO_SUCH_KEY"}.Read()
	wantInvalid(t, err, "MUSTER_TEST_NO_SUCH_KEY", "not set")
	if _, err = (KeySource{Env: "a1b2c3d4e5"}).Read(); err == nil || strings.Contains(err.Error(), "a1b2c3d4e5") {
		t.Errorf("a key given in place of a name: %v", err)
	}
}

func TestSecretsOnceSeenAreHiddenAnywhere(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key")
	if err := os.WriteFile(path, []byte("\ufefffrom-a-file\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if key, err := (KeySource{File: path}).Read(); err != nil || key != "from-a-file" {
		t.Fatalf("got %q, %v", key, err)
	}
	secret.RegisterCommand([]string{"engine", "--api-key", "from-a-file-too", "--alias", "harmless"})
	if got := secret.MaskText("from-a-file, from-a-file-too, harmless"); got != "***, ***, harmless" {
		t.Errorf("got %q", got)
	}
}
