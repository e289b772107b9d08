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

func TestThePublicFormHoldsOnlyWhatIsKnownToBeSafe(t *testing.T) {
	const log = "cannot reach collector.acme.de from gpu-node-7"
	for _, c := range []struct {
		entry         Entry
		summary, data string
	}{{
		Entry{Kind: KindDeploy, Actor: alice, Why: "a faster kernel", Summary: "Rolled back run --cache data/hfcache: " + log, Data: json.RawMessage(
			`{"error": "` + log + `", "took_s": 1.50, "result": "rolled-back", "to": {"id": "0a1b2c3d", "command": ["run", "--cache", "data/hfcache"]},
			"canary": {"replica": "gpu-node-7"}, "started": [{"replica": "r4"}], "added_later": "gpu-node-7", "by_host": {"gpu-node-7": 1}}`)},
		"The deploy of version 0a1b2c3d ended after 1.5s: rolled back.",
		`{"error":"[hidden]","took_s":1.50,"result":"rolled-back","to":{"id":"0a1b2c3d","command":["[hidden]"]},` +
			`"canary":{"replica":"[hidden]"},"started":[{"replica":"r4"}],"added_later":"[hidden]","by_host":{}}`,
	}, {
		Entry{Kind: KindCheck, Actor: alice, Summary: log, Data: json.RawMessage(
			`{"passed": true, "findings": [{"check": "routes", "level": "passed"}, {"check": "state", "level": "skipped", "detail": "` + log + `"}]}`)},
		"The check passed. It skipped these: state.",
		`{"passed":true,"findings":[{"check":"routes","level":"passed"},{"check":"state","level":"skipped","detail":"[hidden]"}]}`,
	}, {
		Entry{Kind: KindHealth, Actor: Muster, Why: log, Summary: "Ejected r1: " + log,
			Data: json.RawMessage(`{"time": "2026-03-01T10:00:00Z", "replica": "r1", "kind": "ejected", "evidence": "` + log + `"}`)},
		"The health of r1 changed: ejected.",
		`{"time":"2026-03-01T10:00:00Z","replica":"r1","kind":"ejected","evidence":"[hidden]"}`,
	}, {
		Entry{Kind: KindConfiguration, Actor: alice, Summary: "deployment acme/engine", Data: json.RawMessage(`{"settings": [
			{"key": "deployment", "value": "acme/engine", "where": "acme.yaml line 1"}, {"key": "listen", "value": "8080", "private": true},
			{"key": "model", "value": "data/hfcache/qwen"}, {"key": "target", "value": "ttft=2s,tpot=80ms"}, {"key": "max-wait", "value": "1m30s"}]}`)},
		"Put a configuration in force.",
		`{"settings":[{"key":"deployment","value":"[hidden]","where":"[hidden]"},{"key":"listen","value":"[hidden]","private":true},` +
			`{"key":"model","value":"qwen"},{"key":"target","value":"ttft=2s,tpot=80ms"},{"key":"max-wait","value":"1m30s"}]}`,
	}} {
		got := c.entry.published()
		if got.Summary != c.summary || string(got.Data) != c.data {
			t.Errorf(" got %s %s\nwant %s %s", got.Summary, got.Data, c.summary, c.data)
		}
		if keeps := c.entry.Actor != Muster; (got.Why == c.entry.Why) != keeps {
			t.Errorf("the reason of %s became %q", c.entry.Actor, got.Why)
		}
	}
}
