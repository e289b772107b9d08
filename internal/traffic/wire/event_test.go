package wire

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"
)

// split feeds a stream in pieces through one reused buffer, as a socket does.
func split(framing Framing, stream string, size int, each func(Event)) {
	splitter := Splitter{Framing: framing}
	drain := func() {
		for event, ok := splitter.Next(); ok; event, ok = splitter.Next() {
			each(event)
		}
	}
	buf := make([]byte, size)
	for stream != "" {
		n := copy(buf, stream)
		stream = stream[n:]
		splitter.Feed(buf[:n])
		drain()
		clear(buf)
	}
	splitter.End()
	drain()
}

func TestEventsAreTheSameHoweverTheBytesArrive(t *testing.T) {
	for _, c := range []struct {
		framing Framing
		stream  string
		want    []string
	}{
		{SSE, "data: é\n\n: ping\n\nevent: error\r\ndata:x\r\n\r\ndata: a\ndata: b\n\ndata: [DONE]", []string{"|é", "|", "error|x", "|a\nb", "|[DONE]"}},
		{NDJSON, "{\"a\":1}\r\n\n{\"b\":2}", []string{`|{"a":1}`, "|", `|{"b":2}`}},
	} {
		for size := 1; size <= len(c.stream); size++ {
			var got []string
			var raw string
			split(c.framing, c.stream, size, func(e Event) {
				got, raw = append(got, fmt.Sprintf("%s|%s", e.Name, e.Data)), raw+string(e.Raw)
			})
			if diff := cmp.Diff(c.want, got); diff != "" || strings.TrimRight(raw, "\n") != c.stream {
				t.Fatalf("in pieces of %d: raw %q\n%s", size, raw, diff)
			}
		}
	}
}

func TestEventsEndWithTheReadersErrorAndDropTheHalfEvent(t *testing.T) {
	var got []string
	for event, err := range Events(io.MultiReader(strings.NewReader("data: a\n\ndata: b"), iotest.ErrReader(io.ErrUnexpectedEOF)), SSE) {
		got = append(got, fmt.Sprintf("%s %v", event.Data, err))
	}
	if diff := cmp.Diff([]string{"a <nil>", " unexpected EOF"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestAnEndlessEventIsRefused(t *testing.T) {
	var splitter Splitter
	piece := bytes.Repeat([]byte("x"), MaxEventBytes/2+1)
	for range 2 {
		splitter.Feed(piece)
		splitter.Next()
	}
	if !errors.Is(splitter.Err(), ErrEventTooLarge) {
		t.Errorf("Err() = %v", splitter.Err())
	}
}

// FuzzStream relays any bytes, as a first leg and as a continuation, and wants
// the same result however they are split.
func FuzzStream(f *testing.F) {
	f.Add(sse(role, content(" é"), finish("stop"), usageChunk(3, 1), "[DONE]"), uint8(3))
	f.Add("data: {\"usage\":{},\"choices\":[{\"text\":\"\\nD\"}]}\r\n\r\n: x\n\nevent: error\ndata: {}\n\n", uint8(1))
	f.Fuzz(func(t *testing.T, stream string, size uint8) {
		relay := func(size int, continued bool) string {
			engine := Engine{Continuation: Continuation{Chat: true, Usage: RunningUsage, Trims: true}}
			call := mustRead(t, Chat, `{"stream":true,"stop":"N\nDX","messages":[{"role":"user"}]}`)
			call.Body(engine)
			s := call.Stream()
			if continued {
				feed(s, sse(content("EN\n")))
				if _, err := s.Continue(engine, nil); err != nil {
					t.Fatal(err)
				}
			}
			return fmt.Sprint(feedIn(s, stream, size), s.Err(), s.Usage())
		}
		for _, continued := range []bool{false, true} {
			if whole, pieces := relay(len(stream)+1, continued), relay(int(size)+1, continued); whole != pieces {
				t.Fatalf("whole: %q\npieces: %q", whole, pieces)
			}
		}
	})
}
