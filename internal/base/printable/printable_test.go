package printable

import "testing"

func TestUntrustedTextCannotSteerATerminal(t *testing.T) {
	const text = "a\x1b[2J\x1b]0;title\x07b\r\u009b\u202ec\x1b\n\td"
	if got := Text(text); got != "abc\n\td" {
		t.Errorf("Printable gave %q", got)
	}
	if got := Line(text); got != "abc d" {
		t.Errorf("OneLine gave %q", got)
	}
}
