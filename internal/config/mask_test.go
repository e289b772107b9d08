package config

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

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
		if got := ShowCommand(argv); err != nil || got != want || !slices.Equal(argv, before) {
			t.Errorf("%s\n got %s (%v), leaving %q\nwant %s", line, got, err, argv, want)
		}
	}
}

func TestTextLosesOnlyItsSecrets(t *testing.T) {
	for text, want := range map[string]string{
		"postgres://app:p@ss@db/muster?sslmode=off": "postgres://app:***@db/muster?sslmode=off",
		"host=db password=abc user=me":              "host=db password=*** user=me",
		"GET /m?x=1&sig=abc&y=2":                    "GET /m?x=1&sig=***&y=2",
		"Authorization: Bearer abcdefgh1234":        "Authorization: Bearer ***",
		"X-Api-Key: abc":                            "X-Api-Key: ***",
		`args: {'api_key': ['abc'], 'port': 1}`:     `args: {'api_key': ['***'], 'port': 1}`,
		"Namespace(api_key='abc', seed=0)":          "Namespace(api_key=***, seed=0)",
		"used mst_ABCDEFGHIJKLMNOPQRSTUVWXYZ twice": "used *** twice",

		"EOS token = 2, max_tokens=16":         "",
		"--tls-key needs tls-cert":             "",
		"send `Authorization: Bearer TOKEN`":   "",
		"http://127.0.0.1:8080/v1 a@b.example": "",
	} {
		if want == "" {
			want = text
		}
		if got := MaskText(text); got != want || MaskText(got) != got {
			t.Errorf("got %q, then %q; want %q", got, MaskText(got), want)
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
	RegisterCommand([]string{"engine", "--api-key", "from-a-file-too", "--alias", "harmless"})
	if got := MaskText("from-a-file, from-a-file-too, harmless"); got != "***, ***, harmless" {
		t.Errorf("got %q", got)
	}
}

func TestMissingKeyNamesItsSourceButNeverAKey(t *testing.T) {
	_, err := KeySource{Env: "MUSTER_TEST_NO_SUCH_KEY"}.Read()
	wantInvalid(t, err, "MUSTER_TEST_NO_SUCH_KEY", "not set")
	if _, err = (KeySource{Env: "a1b2c3d4e5"}).Read(); err == nil || strings.Contains(err.Error(), "a1b2c3d4e5") {
		t.Errorf("a key given in place of a name: %v", err)
	}
}

func TestUntrustedTextCannotSteerATerminal(t *testing.T) {
	const text = "a\x1b[2J\x1b]0;title\x07b\r\u009b\u202ec\x1b\n\td"
	if got := Printable(text); got != "abc\n\td" {
		t.Errorf("Printable gave %q", got)
	}
	if got := OneLine(text); got != "abc d" {
		t.Errorf("OneLine gave %q", got)
	}
}

func BenchmarkMaskLogLine(b *testing.B) {
	const line = "slot update_slots: id  0 | task 12 | prompt processing progress, n_past = 512, n_tokens = 512, progress = 1.000000"
	b.SetBytes(int64(len(line)))
	for b.Loop() {
		MaskText(line)
	}
}
