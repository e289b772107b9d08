package pages

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"

	"muster/internal/base/printable"
	"muster/internal/record/store"
)

// Text returns a whole entry for a terminal, with no control characters.
func Text(e store.Entry) string {
	var out strings.Builder
	c := newCard(e, nil)
	fmt.Fprintf(&out, "#%d %s\n\n", e.ID, printable.Line(c.byline()))
	for line := range strings.Lines(printable.Text(c.summary())) {
		fmt.Fprintf(&out, "  %s\n", strings.TrimRight(line, "\n"))
	}
	for _, b := range c.blocks() {
		out.WriteString("\n" + when(b.Title != "", printable.Line(b.Title)+"\n"))
		columns := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
		for _, row := range b.rows() {
			if line := mapJoin(row, printable.Line, "\t"); strings.TrimSpace(line) != "" {
				fmt.Fprintf(columns, "  %s\n", line)
			}
		}
		_ = columns.Flush() // a Builder takes everything
	}
	return out.String()
}

func writeMarkdownEntry(w io.Writer, c card) {
	fmt.Fprintf(w, "\n### Entry %d\n\n%s\n\n", c.ID, Markdown(c.byline()))
	for line := range strings.Lines(c.summary()) {
		fmt.Fprintf(w, "> %s\n", Markdown(line))
	}
	for _, b := range c.blocks() {
		if b.Title != "" {
			fmt.Fprintf(w, "\n**%s**\n", Markdown(b.Title))
		}
		WriteMarkdownTable(w, b.rows())
	}
}

// WriteMarkdownTable writes rows, the first as the header, after a blank line. Every cell stays text.
func WriteMarkdownTable(w io.Writer, rows [][]string) {
	fmt.Fprintln(w)
	for i, row := range rows {
		fmt.Fprintf(w, "| %s |\n", mapJoin(row, Markdown, " | "))
		if i == 0 {
			fmt.Fprintln(w, strings.Repeat("|---", len(row))+"|")
		}
	}
}

func mapJoin(cells []string, escape func(string) string, separator string) string {
	escaped := make([]string, len(cells))
	for i, cell := range cells {
		escaped[i] = escape(cell)
	}
	return strings.Join(escaped, separator)
}

var (
	// Entities stand for what not every Markdown dialect lets a backslash escape.
	markdownEscaper = strings.NewReplacer(
		"&", "&amp;", "<", "&lt;", ">", "&gt;", "|", "&#124;", "~", "&#126;", "$", "&#36;", "[", "&#91;", "]", "&#93;",
		`\`, `\\`, "`", "\\`", "*", `\*`, "_", `\_`, "#", `\#`)
	blockStart = regexp.MustCompile(`^(?:[-+=]|\d+[.)](?:\s|$))`)
)

// Markdown makes text one line that stays text.
func Markdown(text string) string {
	text = markdownEscaper.Replace(printable.Line(text))
	if blockStart.MatchString(text) {
		at := strings.IndexAny(text, "-+=.)")
		text = fmt.Sprintf("%s&#%d;%s", text[:at], text[at], text[at+1:])
	}
	return text
}

func (c card) byline() string {
	parts := []string{string(c.Kind)}
	for _, b := range c.Detail.Badges {
		parts = append(parts, b.Text)
	}
	who := joined(" as ", when(c.Actor.Declared != "", c.Actor.Declared+" (declared)"), c.Actor.Credential+" (verified)")
	return joined(" · ", strings.Join(parts, ", "), date(c.Time), "pool "+c.Pool, "by "+who)
}

func (c card) summary() string {
	if c.RedactedBy != 0 {
		return fmt.Sprintf("The content was removed by entry %d.", c.RedactedBy)
	}
	return c.Summary
}

// blocks is all that the entry shows, with each plot as its description.
func (c card) blocks() []block {
	notes := []fact{{"Why", c.Reason()}}
	for _, r := range c.Rests {
		notes = append(notes, fact{c.Relation(), joined(" ", string(r.Kind), fmt.Sprintf("#%d", r.ID))})
	}
	for _, failure := range c.Detail.Failures {
		notes = append(notes, fact{"Failure", failure})
	}
	for i, line := range strings.Split(c.Detail.Log, "\n") {
		notes = append(notes, fact{when(i == 0, "Its log ends"), line})
	}
	for _, warning := range c.Detail.Warnings {
		notes = append(notes, fact{"Warning", warning})
	}
	return slices.DeleteFunc(slices.Concat([]block{facts("", notes...)}, c.Detail.Lead, c.Detail.Rest), block.isEmpty)
}

// rows is a block as a table. The first row is its header, which may be blank.
func (b block) rows() [][]string {
	if b.Table != nil {
		return append([][]string{b.Table.Header}, b.Table.Rows...)
	}
	rows := [][]string{{"", ""}}
	for _, f := range b.Facts {
		rows = append(rows, []string{f.Name, f.Value})
	}
	for _, p := range b.Plots {
		rows = append(rows, []string{"Plot", p.Description})
	}
	for _, t := range b.Sum {
		rows = append(rows, []string{joined(" ", t.Sign, t.Value), t.Meaning})
	}
	for _, c := range b.Diff {
		rows[0] = []string{"Changed", "From", "To"}
		rows = append(rows, []string{c.Name, c.From, c.To})
	}
	return rows
}
