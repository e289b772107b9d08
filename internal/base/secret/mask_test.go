package secret

import (
	"testing"
)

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

func BenchmarkMaskLogLine(b *testing.B) {
	const line = "slot update_slots: id  0 | task 12 | prompt processing progress, n_past = 512, n_tokens = 512, progress = 1.000000"
	b.SetBytes(int64(len(line)))
	for b.Loop() {
		MaskText(line)
	}
}
