package wire

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/tidwall/gjson"
)

func mustRead(t testing.TB, p Protocol, body string) Call {
	t.Helper()
	call, err := p.Read("application/json", []byte(body))
	if err != nil {
		t.Fatalf("Read(%s): %v", body, err)
	}
	return call
}

func TestBadBodiesAreRefusedWithTheCause(t *testing.T) {
	for body, want := range map[string]string{
		``:                                    "it ends at byte 0",
		`[1]`:                                 "an object",
		`{"messages": [`:                      "it ends at byte 14",
		`{"a":"b\"}`:                          "a closing quote",
		`{"a":1,}`:                            "a quoted field name",
		`{'a':1}`:                             `byte 2 is "'"`,
		`{"a":01}`:                            "a comma or }",
		`{"a":True}`:                          "a value",
		`{} {}`:                               "the end",
		`{"model":5}`:                         "model must be a string",
		`{"model":"a","Model":"b"}`:           `"model" twice`,
		`{"model":"a","mod\u0065l":"b"}`:      `"model" twice`,
		`{"session_params":{"id":"x"}}`:       "session_params would tie you to one replica",
		`{"background":true}`:                 "keep the connection open",
		`{"a":` + strings.Repeat("[", 100000): "deeper than the limit of 128",
	} {
		_, err := Chat.Read("", []byte(body))
		if err == nil || err.Status != 400 || !strings.Contains(err.Message, want) {
			t.Errorf("%.40s: got %v, want a 400 saying %q", body, err, want)
		}
	}
}

func TestFieldsAtTheirDefaultNeitherPinNorNeedPrivilege(t *testing.T) {
	call := mustRead(t, Chat, `{"id_slot":-1,"background":false,"priority":0,"lora":[],"chat_template":null,"messages":[{"rid":"x"}]}`)
	if got := call.Request().Privileged; got != nil {
		t.Errorf("privileged = %v", got)
	}
	call = mustRead(t, Chat, `{"priority":-5,"chat\u005ftemplate":"x","Keep_Alive":0,"\u212aeep_alive":1}`)
	if diff := cmp.Diff([]string{"priority", "chat_template", "keep_alive"}, call.Request().Privileged); diff != "" {
		t.Error(diff)
	}
}

func TestALaterTurnExtendsThePromptOfAnEarlierOne(t *testing.T) {
	prompt := func(body string) string { return string(Body(mustRead(t, Chat, body).Request().Prompt).Bytes()) }
	first := prompt(`{"messages":[{"role":"user","content":"a"}],"tools":[{"type":"function"}]}`)
	second := prompt(`{"seed":1,"tools":[{"type":"function"}],"messages":[{"role":"user","content":"a"},{"role":"assistant","content":"b"}]}`)
	if !strings.HasPrefix(second, first) || !strings.HasPrefix(first, `{"type":"function"}`) || first == second {
		t.Errorf("prompts %s and %s", first, second)
	}
}

func TestBodiesAreEditedInPlace(t *testing.T) {
	usage := func(style UsageStyle) Engine { return Engine{Continuation: Continuation{Usage: style}} }
	for _, c := range []struct {
		body   string
		engine Engine
		want   string
	}{
		{`{ "x" : 1.50, "stream":true }`, Engine{}, `{ "x" : 1.50, "stream":true }`},
		{`{"x":1e400,"model" : "alias" }`, Engine{Model: "real"}, `{"x":1e400,"model" : "real" }`},
		{`{}`, Engine{Model: "real"}, `{"model":"real"}`},
		{"\xef\xbb\xbf{}", Engine{}, `{}`},
		{`{"stream":false}`, usage(RunningUsage), `{"stream":false}`},
		{`{"stream":true}`, usage(TimingsUsage), `{"stream":true,"timings_per_token":true}`},
		{`{"stream":true,"stream_options":null}`, usage(FinalUsage), `{"stream":true,"stream_options":{"include_usage":true}}`},
		{
			`{"stream_options":{"x":1,"include_usage":false},"stream":true}`, usage(RunningUsage),
			`{"stream_options":{"x":1,"include_usage":true,"continuous_usage_stats":true},"stream":true}`,
		},
	} {
		if got := string(mustRead(t, Chat, c.body).Body(c.engine).Bytes()); got != c.want {
			t.Errorf("%s became\n%s, want\n%s", c.body, got, c.want)
		}
	}
}

// FuzzBody holds the scanner to encoding/json, and edits to valid results.
func FuzzBody(f *testing.F) {
	f.Add(`{"model":"m","stream":true,"max_tokens":9,"messages":[{"role":"user","content":"a\\\"b"}]}`)
	f.Add(`{"messages":[{"content":"x ","role":"assistant"}],"stop":["ab"],"stream":true,"stream_options":{}}`)
	f.Add(`{"prompt":["p"],"a":[1,-2.5e+3,{"b":null}],"stream":true}`)
	f.Fuzz(func(t *testing.T, body string) {
		s := scanner{src: []byte(body)}
		s.span()
		scanned, valid := s.end() == nil, json.Valid([]byte(body))
		if valid && !scanned && !strings.Contains(s.err.Error(), "nests") {
			t.Fatalf("valid JSON was refused: %v", s.err)
		}
		if plain := !strings.ContainsFunc(body, func(r rune) bool { return r < ' ' || r == '\\' }); scanned && !valid && plain {
			t.Fatal("JSON with a fault outside its strings was taken")
		}
		for _, p := range []Protocol{Chat, Completions} {
			call, refusal := p.Read("", []byte(body))
			if refusal != nil {
				continue
			}
			engine := Engine{Model: "real", Continuation: Continuation{Chat: true, Completions: true, Usage: RunningUsage, Flags: len(body)%2 == 0, Trims: true}}
			edited := call.Body(engine).Bytes()
			if valid && (!json.Valid(edited) || (!strings.Contains(string(edited), `"real"`) && call.Request().Model != "real")) {
				t.Fatalf("edited to %s", edited)
			}
			call.Stream().Relay(nil, Event{Data: []byte(`{"choices":[{"text":" a\n"}],"usage":{"prompt_tokens":1,"completion_tokens":2}}`)})
			if next, _ := call.Stream().Continue(engine, nil); valid && next != nil && !gjson.ValidBytes(next.Bytes()) {
				t.Fatalf("continued with %s", next.Bytes())
			}
		}
	})
}

func BenchmarkRead400KB(b *testing.B) {
	body := []byte(`{"model":"m","messages":[{"role":"user","content":"` + strings.Repeat(`some words, and a \"quote\" now and then, as in code or prose that is sent\n`, 5300) + `"}]}`)
	b.SetBytes(int64(len(body)))
	for b.Loop() {
		if _, err := Chat.Read("", body); err != nil {
			b.Fatal(err)
		}
	}
}

func TestFieldsThatConnectEnginesArePrivileged(t *testing.T) {
	call := mustRead(t, Chat, `{"ec_transfer_params":{"peer":"x"},"disagg_prefill_dp_rank":1}`)
	if diff := cmp.Diff([]string{"ec_transfer_params", "disagg_prefill_dp_rank"}, call.Request().Privileged); diff != "" {
		t.Error(diff)
	}
}
