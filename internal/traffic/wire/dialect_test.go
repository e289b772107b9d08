package wire

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"math/rand/v2"
	"mime/multipart"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

const userAsks = `"model":"m","stream":true,"messages":[{"role":"user","content":"q"}]`

var provedEverywhere = Continuation{Chat: true, Messages: true, OllamaChat: true, Count: ByTokenizer}

func relayAll(s Stream, events string) string {
	var out []byte
	for event := range Events(strings.NewReader(events), s.Framing()) {
		var step Step
		if out, step = s.Relay(out, event); step.Last {
			break
		}
	}
	return string(out)
}

// said writes Anthropic's events from a short form: "<" opens the message, "[0"
// and "{0" open a text and a tool block, "0 text" adds, "]0" closes, "> 2" ends.
func said(steps ...string) string {
	var out []byte
	for _, step := range steps {
		switch rest := step[1:]; step[0] {
		case '<':
			out = appendOwnEvent(out, "message_start", `,"message":{"id":%q,"usage":{"input_tokens":9}}`, rest)
		case '[':
			out = appendOwnEvent(out, "content_block_start", `,"index":%s,"content_block":{"type":"text","text":""}`, rest)
		case '{':
			out = appendOwnEvent(out, "content_block_start", `,"index":%s,"content_block":{"type":"tool_use"}`, rest)
		case ']':
			out = appendOwnEvent(out, "content_block_stop", `,"index":%s`, rest)
		case '>':
			tokens, reason, _ := strings.Cut(rest, " ")
			out = appendOwnEvent(out, "message_delta", `,"delta":{"stop_reason":%s},"usage":{"output_tokens":%s}`, reason, tokens)
			out = appendOwnEvent(out, "message_stop", "")
		default:
			out = appendOwnEvent(out, "content_block_delta", `,"index":%c,"delta":{"type":"text_delta","text":%q}`, step[0], rest)
		}
	}
	return string(out)
}

func TestAMessageReadsAsOneAcrossACut(t *testing.T) {
	for name, c := range map[string]struct {
		fields        string
		trims         bool
		second, later []string
	}{
		"text":         {second: []string{"<b", "[0", "0c", "]0", `>1 "end_turn"`}, later: []string{"0c", "]0", `>3 "end_turn"`}},
		"nothing more": {second: []string{"<b", `>1 "end_turn"`}, later: []string{"]0", `>3 "end_turn"`}},
		"then a tool":  {second: []string{"<b", "{0", "]0", `>5 "tool_use"`}, later: []string{"]0", "{1", "]1", `>7 "tool_use"`}},
		"a template that trims": {
			trims: true, second: []string{"<b", "[0", "0\nc", "]0", `>1 "end_turn"`}, later: []string{"0c", "]0", `>3 "end_turn"`},
		},
		"a stop string": {
			fields: `,"stop_sequences":["\nEND"]`, second: []string{"<b", "[0", "0E", "0ND", "0 more"},
			later: []string{"]0", `>3 "stop_sequence","stop_sequence":"\nEND"`},
		},
		"almost a stop string": {
			fields: `,"stop_sequences":["\nEND"]`, second: []string{"<b", "[0", "0E", "]0", `>1 "end_turn"`}, later: []string{"0E", "]0", `>3 "end_turn"`},
		},
	} {
		t.Run(name, func(t *testing.T) {
			call, engine := mustRead(t, Messages, `{"max_tokens":9,`+userAsks+c.fields+`}`), Engine{Continuation: provedEverywhere}
			engine.Trims = c.trims
			call.Body(engine)
			first, s := said("<a", "[0", "0a b\n"), call.Stream()
			got := relayAll(s, first)
			body, err := s.Continue(engine, &wordMeter{})
			if sent := gjson.ParseBytes(body.Bytes()); err != nil || sent.Get("max_tokens").Int() != 7 || strings.TrimSpace(sent.Get("messages.1.content").Str) != "a b" {
				t.Fatalf("continued with %s, %v", body.Bytes(), err)
			}
			got += relayAll(s, said(c.second...))
			if got = string(s.AppendEnd([]byte(got), true)); got != first+said(c.later...) || s.Err() != nil {
				t.Errorf("got (%v)\n%swant\n%s", s.Err(), got, first+said(c.later...))
			}
		})
	}
}

func TestWhatOtherProtocolsDoNotContinue(t *testing.T) {
	text, line := said("<a", "[0", "0a"), `{"message":{"content":"a"},"done":false}`+"\n"
	for _, c := range []struct {
		protocol               Protocol
		fields, events, saying string
	}{
		{Messages, `,"tool_choice":{"type":"auto"},"thinking":{"type":"disabled"}`, text, ""},
		{Messages, `,"tool_choice":{"type":"any"}`, text, "tool_choice"},
		{Messages, `,"thinking":{"type":"enabled"}`, text, "thinking"},
		{Messages, `,"output_config":{"format":{}}`, text, "output_config.format"},
		{Messages, "", text + said("]0", "{1"), "a tool call"},
		{OllamaChat, `,"think":false,"format":""`, line, ""},
		{OllamaChat, `,"format":"json"`, line, "format"},
		{OllamaChat, "", `{"message":{"thinking":"a"}}` + "\n", "reasoning"},
		{OllamaChat, "", `{"message":{"tool_calls":[{}]}}` + "\n", "a tool call"},
		{OllamaGenerate, "", `{"response":"a"}` + "\n", "chat template"},
	} {
		s := mustRead(t, c.protocol, "{"+userAsks+c.fields+"}").Stream()
		relayAll(s, c.events)
		if err := s.CanContinue(provedEverywhere); (err == nil) != (c.saying == "") || !strings.Contains(fmt.Sprint(err), c.saying) || !s.Delivered() {
			t.Errorf("%s %s: %v, want %q", c.fields, c.events, err, c.saying)
		}
		// Plain text in Messages can go on over chat.
		if err := s.CanContinue(Continuation{Chat: true}); (err == nil) != (c.protocol == Messages && c.saying == "") {
			t.Errorf("%s: with chat's proof alone: %v", c.events, err)
		}
	}
}

func randomBase64(seed byte, size int) string {
	file := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(file)
	return base64.StdEncoding.EncodeToString(file)
}

func TestInlineMediaCountsForLittleOfAPrompt(t *testing.T) {
	prompt := func(p Protocol, message, file string) []byte {
		return bytes.Join(mustRead(t, p, `{"messages":[`+strings.ReplaceAll(message, "FILE", file)+`]}`).Request().Prompt, nil)
	}
	one, other := randomBase64(1, 90_000), randomBase64(2, 90_000)
	for _, c := range []struct {
		protocol Protocol
		message  string
		files    int
	}{
		{Chat, `{"content":[{"image_url":{"url":"data:image/png;base64,FILE"}},{"text":"what is it"}]}`, 1},
		{Chat, `{"content":[{"input_audio":{"data" : "FILE"}}]}`, 1},
		{Messages, `{"content":[{"source":{"type":"base64","data":"FILE"}}]}`, 1},
		{OllamaChat, `{"images":["FILE", "FILE"]}`, 2},
		{Chat, `{"content":"FILE"}`, 0},
		{Chat, `{"content":[{"text":"data:FILE"}]}`, 0},
		{Chat, `{"content":"decode {\"data\":\"FILE\"} and [\"FILE\"]"}`, 0},
	} {
		got := prompt(c.protocol, c.message, one)
		if c.files == 0 {
			if string(got) != strings.ReplaceAll(c.message, "FILE", one) {
				t.Errorf("%s: text was left out", c.message)
			}
			continue
		}
		escaped := prompt(c.protocol, c.message, strings.ReplaceAll(one, "/", `\/`))
		if len(got)/mediaBytes != c.files || len(escaped) != len(got) || bytes.Equal(got, prompt(c.protocol, c.message, other)) {
			t.Errorf("%s: %d bytes, %d if escaped, or the same as with another file", c.message, len(got), len(escaped))
		}
		if !bytes.HasPrefix(prompt(c.protocol, c.message+`,{"content":"and now"}`, one), got) {
			t.Errorf("%s: the next turn does not extend it", c.message)
		}
	}
}

func BenchmarkLookingForMediaInPlainText(b *testing.B) {
	messages, parts := []byte(strings.Repeat("the quiet river at dawn. ", 16_000)), make([][]byte, 0, 1)
	for b.Loop() {
		appendWithoutMedia(parts, messages)
	}
}

func form(fields ...string) (contentType string, body []byte) {
	var out bytes.Buffer
	w := multipart.NewWriter(&out)
	file, _ := w.CreateFormFile("file", `a "b".wav`)
	_, _ = io.WriteString(file, "RIFF\r\n--\r\n\r\nname=\"model\"\xff")
	for pair := range slices.Chunk(fields, 2) {
		_ = w.WriteField(pair[0], pair[1])
	}
	_ = w.Close()
	return w.FormDataContentType(), out.Bytes()
}

func TestAnUploadIsReadAndRenamedInPlace(t *testing.T) {
	contentType, body := form("stream", "true", "model", "ears")
	call, refusal := Audio.Read(contentType, body)
	if refusal != nil || call.Request().Model != "ears" || !call.Request().Stream {
		t.Fatalf("%v, %+v", refusal, call)
	}
	if got := call.Body(Engine{Model: "whisper"}).Bytes(); !bytes.Equal(got, bytes.Replace(body, []byte("ears"), []byte("whisper"), 1)) {
		t.Errorf("renamed: %q", got)
	}
	for cut := range len(body) - len("\r\n") {
		if _, refusal := Audio.Read(contentType, body[:cut]); refusal == nil {
			t.Fatalf("a form cut at %d of %d passed", cut, len(body))
		}
	}
	if _, refusal := Audio.Read(form("model", "a", "model", "b")); refusal == nil || refusal.Code != "duplicate_field" {
		t.Errorf("two models: %v", refusal)
	}
	if _, refusal := Audio.Read("application/json", []byte("{}")); refusal == nil || !strings.Contains(refusal.Message, "curl -F") {
		t.Errorf("JSON: %v", refusal)
	}
}

func TestATranscriptIsWholeOnlyWithItsEnd(t *testing.T) {
	const delta, chunk = `data: {"type":"transcript.text.delta","delta":"a"}` + "\n\n", `data: {"choices":[{"delta":{"content":"a"}}]}` + "\n\n"
	for events, whole := range map[string]bool{
		delta + `data: {"type":"transcript.text.done","text":"a"}` + "\n\n":             true,
		chunk + `data: {"choices":[{"finish_reason":"stop"}]}` + "\n\ndata: [DONE]\n\n": true,
		`{"text":"a"}` + "\n\n":    true,
		delta:                      false,
		chunk + "data: [DONE]\n\n": false,
	} {
		call, _ := Audio.Read(form("stream", "true"))
		if got := relayAll(call.Stream(), events); (call.Stream().Err() == nil) != whole || (whole && got != events) || (!whole && strings.Contains(got, "DONE")) {
			t.Errorf("%s gave %s, %v", events, got, call.Stream().Err())
		}
	}
}

func FuzzOtherProtocols(f *testing.F) {
	f.Add(`{"max_tokens":9,"options":{"num_predict":9},`+userAsks+`}`, said("<a", "[0", "0a b\n"))
	f.Add("{"+userAsks+"}", `{"message":{"content":"a "}}`+"\n")
	f.Add("--b\r\nContent-Disposition: form-data; name=model\r\n\r\nm\r\n--b--", "")
	f.Fuzz(func(t *testing.T, body, events string) {
		for _, p := range []Protocol{Messages, OllamaChat, Scoring, Audio} {
			call, refusal := p.Read("multipart/form-data; boundary=b", []byte(body))
			if refusal != nil {
				continue
			}
			engine := Engine{Model: "other", Continuation: provedEverywhere}
			call.Body(engine)
			if s := call.Stream(); s != nil {
				relayAll(s, events)
				if next, err := s.Continue(engine, &wordMeter{}); err == nil && next != nil {
					if _, refusal := p.Read("", next.Bytes()); refusal != nil {
						t.Fatalf("continued with %s: %v", next.Bytes(), refusal)
					}
				}
				relayAll(s, events)
				s.AppendEnd(nil, true)
			}
		}
	})
}
