package main

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"muster/internal/replica/sim"
	"muster/internal/traffic/workload"
)

// report writes the benchmark's tables, in Markdown.
type report struct {
	out      io.Writer
	sessions []workload.Session
	seeds    uint64
	alone    bool
}

// cell is one router at one count of agents, with a summary for each seed.
type cell struct {
	turns, chats []sim.SessionSummary
}

// A figure is one way to write a cell.
type figure struct {
	name  string
	write func(cell) string
}

var (
	goodRate = figure{"", func(c cell) string {
		rates := each(c.turns, func(s sim.SessionSummary) float64 { return s.GoodPerS })
		return fmt.Sprintf("%.2f ± %.2f", mean(rates), (slices.Max(rates)-slices.Min(rates))/2)
	}}
	details = []figure{
		{"all turns a second", func(c cell) string {
			return fmt.Sprintf("%.2f", mean(each(c.turns, func(s sim.SessionSummary) float64 { return s.WholePerS })))
		}},
		{"cache hits", func(c cell) string {
			return fmt.Sprintf("%.0f%%", 100*mean(each(c.turns, func(s sim.SessionSummary) float64 { return s.HitShare })))
		}},
		{"wait in the router, p99 / worst, s", func(c cell) string {
			return fmt.Sprintf("%.0f / %.0f",
				slices.Max(each(c.turns, func(s sim.SessionSummary) float64 { return s.WaitP99.Seconds() })),
				slices.Max(each(c.turns, func(s sim.SessionSummary) float64 { return s.LongestWait.Seconds() })))
		}},
	}
	chatMisses = figure{"chats that missed, worst seed", func(c cell) string {
		return fmt.Sprintf("%.2f%%", 100*slices.Max(each(c.chats, func(s sim.SessionSummary) float64 { return s.MissShare })))
	}}
)

func (r report) row(cells ...string) { fmt.Fprintf(r.out, "| %s |\n", strings.Join(cells, " | ")) }

func (r report) table(c benchCase) error {
	head := []string{"Turns a second inside the target, by agents"}
	for _, agents := range c.agents {
		head = append(head, strconv.Itoa(agents))
	}
	fmt.Fprintf(r.out, "\n## %s\n\n", c.title)
	r.row(head...)
	fmt.Fprintln(r.out, strings.Repeat("|---", len(head))+"|")
	for _, who := range c.contenders {
		if who.isPeer && r.alone {
			continue
		}
		cells := make([]cell, len(c.agents))
		for i, agents := range c.agents {
			var err error
			if cells[i], err = r.play(c, who, agents); err != nil {
				return err
			}
		}
		figures := []figure{goodRate}
		if !who.isPeer {
			figures = append(figures, details...)
		}
		if len(cells[0].chats) > 0 {
			figures = append(figures, chatMisses)
		}
		for _, f := range figures {
			row := []string{who.name}
			if f.name != "" {
				row[0] = "· " + f.name
			}
			for _, got := range cells {
				row = append(row, f.write(got))
			}
			r.row(row...)
		}
	}
	return nil
}

func (r report) play(c benchCase, who contender, agents int) (got cell, err error) {
	for seed := range r.seeds {
		s := standard(r.sessions, agents, seed)
		if c.change(&s); len(s.sessions) == 0 {
			return got, fmt.Errorf("no session in this half of the trace fits the context of table %s", c.name)
		}
		s.Router = who.router(s)
		result := s.Run(s.sessions)
		if got.turns = append(got.turns, result.Summary(result.Turns)); len(s.Chats) > 0 {
			got.chats = append(got.chats, result.Summary(result.Chats))
		}
	}
	return got, nil
}

func each(summaries []sim.SessionSummary, of func(sim.SessionSummary) float64) (values []float64) {
	for _, s := range summaries {
		values = append(values, of(s))
	}
	return values
}

func mean(values []float64) (sum float64) {
	for _, v := range values {
		sum += v
	}
	return sum / float64(len(values))
}
