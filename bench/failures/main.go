// Command failures puts muster, HAProxy and nginx through the same faults, each
// before three fresh simulated replicas under 60 clients, and prints the table
// of docs/evidence.md. It exits non-zero if muster misses a bar.
//
//	go run ./bench/failures [-only kill,hang]
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"slices"
	"strings"

	"muster/bench/rig"
)

var routers = []string{rig.Muster, rig.HAProxy, rig.Nginx}

func main() {
	var names []string
	for _, f := range faults {
		names = append(names, f.name)
	}
	only := flag.String("only", "", "`faults` to run, with commas between, from "+strings.Join(names, ", ")+" (default: all)")
	rig.Main(func(ctx context.Context, g *rig.Rig) error {
		chosen := slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return !rig.Chosen(*only, f.name) })
		if len(chosen) == 0 {
			return errors.New("-only names no fault; choose from " + strings.Join(names, ", "))
		}
		return run(ctx, g, chosen)
	})
}

func run(ctx context.Context, g *rig.Rig, chosen []fault) error {
	table := rig.Table{{"Failure", "What muster does", "Clients of muster", "Of HAProxy", "Of nginx"}}
	var ours []*rig.Tally
	for _, f := range chosen {
		log.Print(f.title)
		questions, err := f.questions(ctx)
		if err != nil {
			return err
		}
		row := []string{f.title, f.response}
		for i, r := range f.tryAll(ctx, g, questions) {
			switch {
			case r.err != nil && routers[i] == rig.Muster:
				return r.err
			case r.err != nil:
				log.Print(r.err)
				row = append(row, rig.NotRun(r.err))
			case r.tally == nil:
				row = append(row, "not tried")
			default:
				row = append(row, f.describe(r.tally))
			}
			if routers[i] == rig.Muster {
				ours = append(ours, r.tally)
			}
		}
		table.Add(row...)
	}
	table.Print()
	for i, f := range chosen {
		t := ours[i]
		g.Judge(t.Whole == t.Sent, "%s: %s answers equal the uninterrupted one %s", f.name, rig.Of(t.Whole, t.Sent), t.Example)
		if f.mostPause > 0 {
			g.Judge(t.LongestPause < f.mostPause, "%s: the longest pause is %s (under %s)", f.name, rig.Time(t.LongestPause), rig.Time(f.mostPause))
		}
	}
	return nil
}

// describe says what one router's clients saw.
func (f fault) describe(t *rig.Tally) string {
	var losses []string
	for _, loss := range []struct {
		count int
		what  string
	}{{t.Cut, "cut"}, {t.Failed, "got an error"}, {t.Wrong, "had wrong text"}} {
		if loss.count > 0 {
			losses = append(losses, fmt.Sprintf("**%d %s**", loss.count, loss.what))
		}
	}
	seen := fmt.Sprintf("all %d whole", t.Sent)
	if len(losses) > 0 {
		seen = fmt.Sprintf("%s, of %d", strings.Join(losses, " and "), t.Sent)
	}
	if f.calls {
		return fmt.Sprintf("%s; slowest %s", seen, rig.Time(t.Slowest))
	}
	return fmt.Sprintf("%s; pause %s, TTFT %s", seen, rig.Time(t.LongestPause), rig.Time(t.Slowest))
}
