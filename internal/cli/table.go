package cli

import (
	"fmt"
	"io"
	"os"
	"strings"

	"charm.land/lipgloss/v2"
	"golang.org/x/term"

	"muster/internal/base/printable"
)

// palette paints text for a terminal. The zero palette leaves text plain.
type palette struct{ enabled bool }

func paletteFor(w io.Writer) palette {
	return palette{isTerminal(w) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
}

// isTerminal reports whether a reader or writer is an interactive terminal.
func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func (p palette) bold(s string) string  { return p.paint(lipgloss.NewStyle().Bold(true), s) }
func (p palette) faint(s string) string { return p.paint(lipgloss.NewStyle().Faint(true), s) }
func (p palette) good(s string) string {
	return p.paint(lipgloss.NewStyle().Foreground(lipgloss.Green), s)
}
func (p palette) warn(s string) string {
	return p.paint(lipgloss.NewStyle().Foreground(lipgloss.Yellow), s)
}
func (p palette) bad(s string) string {
	return p.paint(lipgloss.NewStyle().Foreground(lipgloss.Red), s)
}

func (p palette) paint(style lipgloss.Style, text string) string {
	if !p.enabled {
		return text
	}
	return style.Render(text)
}

// verdict colours the words that name a state or a verdict, and no others.
func (p palette) verdict(word string) string {
	switch word {
	case "serving", "passed":
		return p.good(word)
	case "warming", "draining", "skipped", "warning":
		return p.warn(word)
	case "unhealthy", "failed":
		return p.bad(word)
	case "drained":
		return p.faint(word)
	default:
		return word
	}
}

// table writes aligned columns under a header, which may be nil. Cells may hold
// untrusted text. Rows are never wrapped, so that grep and awk work on them.
func (a *app) table(w io.Writer, header []string, rows [][]string) {
	if header != nil {
		rows = append([][]string{header}, rows...)
	}
	var widths []int
	cells := make([][]string, len(rows))
	for r, row := range rows {
		for c, cell := range row {
			if c == len(widths) {
				widths = append(widths, 0)
			}
			cell = printable.Line(cell)
			cells[r] = append(cells[r], cell)
			widths[c] = max(widths[c], lipgloss.Width(cell))
		}
	}
	for r, row := range cells {
		paint := a.colors.verdict
		if r == 0 && header != nil {
			paint = a.colors.bold
		}
		var line strings.Builder
		for c, cell := range row {
			line.WriteString(paint(cell) + strings.Repeat(" ", widths[c]-lipgloss.Width(cell)+2))
		}
		fmt.Fprintln(w, strings.TrimRight(line.String(), " "))
	}
}
