package config

import (
	"os"
	"path/filepath"
	"slices"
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

func TestCommandsLoseOnlyTheirSecrets(t *testing.T) {
	for line, want := range map[string]string{
		"llama-server --api-key abc -m m.gguf":            "llama-server --api-key *** -m m.gguf",
		"vllm serve m --api-key one two --port {port}":    "vllm serve m --api-key *** *** --port {port}",
		"tgi --hf-token=abc --max-tokens 5 --tokenizer t": "tgi --hf-token=*** --max-tokens 5 --tokenizer t",
		"env HF_TOKEN='a b' LANG=C run":                   "env HF_TOKEN=*** LANG=C run",
		"sh -c 'KEY=abc exec run --api-key def --fast'":   "sh -c 'KEY=*** exec run --api-key *** --fast'",
		"run --model https://me:pw@host/m":                "run --model https://me:***@host/m",
		"run --api-key-file keys.txt --no-auth -m x":      "run --api-key-file keys.txt --no-auth -m x",
	} {
		argv, err := splitCommand(line)
		before := slices.Clone(argv)
		if got := secret.ShowCommand(argv); err != nil || got != want || !slices.Equal(argv, before) {
			t.Errorf("%s\n got %s (%v), leaving %q\nwant %s", line, got, err, argv, want)
		}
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
