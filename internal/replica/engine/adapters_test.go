package engine

import "testing"

func TestOnlyAdaptersThatChangeEveryAnswerAreInTheFingerprint(t *testing.T) {
	plain := Identity{Kind: VLLM, Model: "m", Models: []string{"m"}}
	named, applied := plain, plain
	named.Models, named.Adapters = []string{"m", "sql"}, []string{"sql"}
	applied.Adapters = []string{"sql.gguf at scale 1"}
	if named.Fingerprint() != plain.Fingerprint() || applied.Fingerprint() == plain.Fingerprint() {
		t.Errorf("named: %v; applied: %v", plain.Differences(named), plain.Differences(applied))
	}

	named.Version = "2"
	stored := digest(`engine="vllm"` + "\n" + `version="2"` + "\n" + `model="m"` + "\n" + `context length=""` + "\n" +
		`template=""` + "\n" + `weights=""` + "\n" + `adapters="sql"` + "\n")
	if !named.Accepted(plain, []string{stored}) || named.Accepted(plain, nil) {
		t.Error("a fingerprint that was stored with its adapters is not honoured")
	}
}
