package checklist

import (
	"fmt"
	"strings"
	"time"

	"muster/internal/serve/pages"
	"muster/internal/step/drill"
)

// aims says what each step is for, to a reader who has never used muster.
var aims = map[string]string{
	"measure": "Load one replica with representative traffic, and find the rate at which it still meets the latency target.",
	"size":    "Divide the peak by that rate, round up, and add headroom for lost replicas.",
	"route":   "Put identical, stateless, health-checked replicas behind one address.",
	"drain":   "Before every removal, send the replica nothing new and let its requests finish.",
	"drill":   "Kill a replica and roll a deploy under load, and time what happens.",
}

// page writes the Markdown page around file. It needs the measurement.
func (a Artifacts) page(steps []pages.Step, file string) string {
	var out strings.Builder
	m := a.Measurement
	fmt.Fprintf(&out, "# Checklist: an LLM inference pool within %s\n\n", m.Goal())
	fmt.Fprintf(&out, "The workload is %s. The figures hold for one pool's hardware, so rerun the steps for yours.\n", describe(m.Mix))
	if m.Simulated {
		out.WriteString("\n**The replicas were simulated: no figure here comes from a real engine.**\n")
	}
	out.WriteString("\n## The five steps\n\n")
	for _, step := range steps {
		mark := " "
		if step.State == pages.Current {
			mark = "x"
		}
		fmt.Fprintf(&out, "- [%s] **%s.** %s\n  - %s\n", mark, capital(step.Name), aims[step.Name], a.finding(step))
	}
	if a.Drill != nil {
		writeDrill(&out, a.Drill)
	}
	fmt.Fprintf(&out, "\n## Run it on your own engine\n\nSave this as `muster.yaml` in an empty folder:\n\n```yaml\n%s```\n", file)
	fmt.Fprintf(&out, "\nThen give your own peak, such as `120/min`, and your engine's command:\n\n```sh\n%s\n```\n", runLine)
	out.WriteString("\nmuster takes the five steps and prints your figures beside these. With `--checklist` it refuses a file that names a command, an address or a path.\n")
	return out.String()
}

// finding is a step's result, as Markdown.
func (a Artifacts) finding(step pages.Step) string {
	if step.Entry == 0 {
		return "Not done."
	}
	text := strings.TrimSuffix(step.Figure+": "+step.Detail, ": ")
	switch step.Name {
	case "measure":
		text = a.Measurement.Summary() + " The engine is " + a.engine()
	case "size":
		text = a.Sizing.Sum
	}
	text = pages.Markdown(fmt.Sprintf("%s. %s.", step.Time.UTC().Format(time.DateOnly), capital(text)))
	if step.State != pages.Current {
		text += fmt.Sprintf(" *Marked %s.*", step.State)
	}
	return text
}

func capital(text string) string {
	if text == "" {
		return ""
	}
	return strings.ToUpper(text[:1]) + text[1:]
}

func writeDrill(out *strings.Builder, report *drill.Report) {
	out.WriteString("\n## The drill\n")
	rows := [][]string{drill.Columns()}
	for _, s := range report.Scenarios {
		row := s.Row()
		for i, cell := range row {
			if cell == "-" {
				row[i] = "–" // a hyphen would be escaped, and the page is also read as plain text
			}
		}
		rows = append(rows, row)
	}
	pages.WriteMarkdownTable(out, rows)
	out.WriteString("\nDetected, moved and restored count from the fault: until the pool acted, until the requests it held up were moving again, " +
		"and until the pool was at full strength. The last column is the share of requests inside the target.\n")
}
