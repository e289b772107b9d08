package printable

import "testing"

func TestUntrustedTextCannotSteerATerminal(t *testing.T) {
	const text = "a\x1b[2J\x1b]0;title\x07b\r\u009b\u202ec\x1b\n\td"
	if got := Text(text); got != "abc\n\td" {
		t.Errorf("Text gave %q", got)
	}
	if got := Line(text); got != "abc d" {
		t.Errorf("Line gave %q", got)
	}
}

func TestACommandIsQuotedAsForAShell(t *testing.T) {
	if got, want := Command([]string{"run", "--port={port}", "a b", "", "it's", "$HOME"}), `run --port={port} 'a b' '' 'it'\''s' '$HOME'`; got != want {
		t.Errorf("got %s; want %s", got, want)
	}
}
