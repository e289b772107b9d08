package secret

import (
	"slices"
	"strings"
	"testing"
)

func TestTextLosesOnlyItsSecrets(t *testing.T) {
	for text, want := range map[string]string{
		"postgres://app:p@ss@db/muster?sslmode=off": "postgres://app:***@db/muster?sslmode=off",
		"host=db password=abc user=me":              "host=db password=*** user=me",
		"GET /m?x=1&sig=abc&y=2":                    "GET /m?x=1&sig=***&y=2",
		"Authorization: Bearer abcdefgh1234":        "Authorization: Bearer ***",
		"Authorization: token abcdefgh1234":         "Authorization: token ***",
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

func TestAStartCommandLosesThePasswordsOfItsTools(t *testing.T) {
	for command, want := range map[string]string{
		"sshpass -p hunter2 ssh -p 2222 gpu1 docker run -u 1000:1000 -p 80:80": "sshpass -p *** ssh -p 2222 gpu1 docker run -u 1000:1000 -p 80:80",
		"ssh gpu1 docker login -u me -p hunter2 registry":                      "ssh gpu1 docker login -u me -p *** registry",
		"/usr/bin/curl -fsu me:hunter2 http://gpu1:80/start":                   "/usr/bin/curl -fsu me:*** http://gpu1:80/start",
		"curl -H X-Nomad-Token:hunter2 -H PRIVATE-TOKEN:hunter2 -H X-Id:7":     "curl -H X-Nomad-Token:*** -H PRIVATE-TOKEN:*** -H X-Id:7",
	} {
		if got := strings.Join(MaskCommand(strings.Fields(command)), " "); got != want {
			t.Errorf("as words: got %q, want %q", got, want)
		}
		if got := MaskCommand([]string{"sh", "-c", command})[2]; got != want {
			t.Errorf("as a script: got %q, want %q", got, want)
		}
	}
}

func BenchmarkMaskLogLine(b *testing.B) {
	const line = "slot update_slots: id  0 | task 12 | prompt processing progress, n_past = 512, n_tokens = 512, progress = 1.000000"
	b.SetBytes(int64(len(line)))
	for b.Loop() {
		MaskText(line)
	}
}

func TestCommandsLoseOnlyTheirSecrets(t *testing.T) {
	for want, argv := range map[string][]string{
		"llama-server --api-key *** -m m.gguf":            strings.Fields("llama-server --api-key abc -m m.gguf"),
		"vllm serve m --api-key *** *** --port {port}":    strings.Fields("vllm serve m --api-key one two --port {port}"),
		"tgi --hf-token=*** --max-tokens 5 --tokenizer t": strings.Fields("tgi --hf-token=abc --max-tokens 5 --tokenizer t"),
		"env HF_TOKEN=*** LANG=C run":                     {"env", "HF_TOKEN=a b", "LANG=C", "run"},
		"sh -c 'KEY=*** exec run --api-key *** --fast'":   {"sh", "-c", "KEY=abc exec run --api-key def --fast"},
		"run --model https://me:***@host/m":               strings.Fields("run --model https://me:pw@host/m"),
		"run --api-key-file keys.txt --no-auth -m x":      strings.Fields("run --api-key-file keys.txt --no-auth -m x"),
	} {
		before := slices.Clone(argv)
		if got := ShowCommand(argv); got != want || !slices.Equal(argv, before) {
			t.Errorf("got %s, leaving %q\nwant %s", got, argv, want)
		}
	}
}
