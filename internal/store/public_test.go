package store

import (
	"encoding/json"
	"testing"
)

func TestPublicTextLeavesOutAddressesPathsAndEnvironment(t *testing.T) {
	for text, want := range map[string]string{
		`Get "http://gpu7:8000/health": dial tcp 10.0.0.7:8000: refused`: `Get "[address]": dial tcp [address]: refused`,
		"Added https://gpu7.corp.example.com/v1.":                        "Added [address].",
		"lookup gpu7 on [fd00::53]:53: no such host":                     "lookup [address] on [address]: no such host",
		"from fe80::1 and gpu-7:8000 and db.prod.internal":               "from [address] and [address] and [address]",
		"Alice <alice@example.org>":                                      "Alice <[address]>",
		"/opt/bin/llama-server -m /home/al/secret/m.gguf --host gpu7":    "[path] -m [path]/m.gguf --host [address]",
		"read traces/monday.csv, ./run and ~/notes.":                     "read [path]/monday.csv, [path] and [path].",
		"open '/Users/al/My Models/m.gguf': no such file":                "open '[path]/m.gguf': no such file",
		`CUDA_VISIBLE_DEVICES=0,1 NOTE="a b" vllm --cache=/mnt/big`:      "CUDA_VISIBLE_DEVICES=[hidden] NOTE=[hidden] vllm --cache=[path]",
	} {
		if got := PublicText(text); got != want {
			t.Errorf("PublicText(%q)\n got %q\nwant %q", text, got, want)
		}
	}
}

func TestPublicTextKeepsTheFigures(t *testing.T) {
	for _, text := range []string{
		"120/min ÷ 40/min = 3, + 1 spare = 4 at ttft=2s,tpot=80ms (3/4 serving, 900 tokens/s).",
		"meta-llama/Llama-3.1-8B-Instruct and llama3:70b on llama.cpp b6100, vLLM 0.11.2",
		"2026-12-25T07:48:12.123456Z, 25/12/2026 at 07:48:12, and/or later",
		"/health said 200 while /v1/chat/completions hung",
		"sha256:1234abcd",
	} {
		if got := PublicText(text); got != text {
			t.Errorf("PublicText(%q) = %q", text, got)
		}
	}
}

func TestPublicDataKeepsItsShape(t *testing.T) {
	e := Entry{Data: json.RawMessage(`{"url": "gpu7", "rate_per_s": 1.50, "model": "/Users/al/My Models/m.gguf", "path": "/v1/embeddings",
		"command": ["env", "A_B=c d", "vllm", "--host", "gpu7"], "env": {"HOME": "x"}, "by_replica": {"10.0.0.7:80": null},
		"settings": [{"key": "admin-host", "value": "ops", "private": true}, {"key": "policy", "value": "work"}]}`)}
	want := `{"url":"[address]","rate_per_s":1.50,"model":"[path]/m.gguf","path":"/v1/embeddings",` +
		`"command":["env","A_B=[hidden]","vllm","--host","[address]"],"env":{"HOME":"[hidden]"},"by_replica":{"[address]":null},` +
		`"settings":[{"key":"admin-host","value":"[hidden]","private":true},{"key":"policy","value":"work"}]}`
	if got := string(e.filtered(private).Data); got != want {
		t.Errorf(" got %s\nwant %s", got, want)
	}
}
