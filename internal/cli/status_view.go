package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"muster/internal/base/printable"
	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/record/telemetry"
	"muster/internal/replica/pool"
	"muster/internal/serve/api"
)

func (a *app) writeStatus(w io.Writer, status api.Status) {
	for i, p := range status.Pools {
		if i > 0 {
			fmt.Fprintln(w)
		}
		fmt.Fprintf(w, "%s at %s: %d serving (%d wanted), %d in flight, %d waiting\n",
			a.colors.bold("Pool "+printable.Line(p.Name)), printable.Line(status.ListenURL), p.Serving, p.Desired, p.InFlight, p.Waiting)
		rows := poolRows(p, status.Changes)
		for _, row := range rows {
			row[1] = a.pastable(row[1], p.Name)
		}
		a.table(w, nil, rows)
		a.writeKinds(w, p.Kinds)
		if replicas := status.Only(p.Name).Replicas; len(replicas) > 0 {
			fmt.Fprintln(w)
			a.table(w, []string{"NAME", "STATE", "IN-FLIGHT", "SERVED", "PID", "URL", "NOTE"}, replicaRows(replicas, p))
		}
		a.writeRouters(w, p.Routers)
		a.writeWarnings(w, p.Warnings, p.Name)
	}
	for _, p := range status.Earlier {
		fmt.Fprintf(w, "Process %d (%s) has handed over to %d, and is finishing %s.\n", p.PID, printable.Line(p.Version), status.PID, unit.Count(p.InFlight, "request"))
	}
	a.writeWarnings(w, status.Warnings, "")
}

func (a *app) writeKinds(w io.Writer, kinds []pool.KindStatus) {
	if len(kinds) > 0 {
		fmt.Fprintln(w)
		a.table(w, []string{"KIND", "CONTINUED", "SERVED", "NOTE"}, pool.KindRows(kinds))
	}
}

func (a *app) writeWarnings(w io.Writer, warnings []string, pool string) {
	for _, warning := range warnings {
		fmt.Fprintln(w, a.colors.warn("warning:"), printable.Line(a.pastable(warning, pool)))
	}
}

func poolRows(p api.Pool, changes []change.View) [][]string {
	rows := [][]string{
		{"Model", p.Model},
		{"Target", targetLine(p)},
		{"Latency", latencyLine(p.Live)},
		{"Demand", demandLine(p)},
		{"Spare", spareLine(p)},
		{"Cache", p.CacheUse()},
		{"Sessions", p.Sessions()},
		{"Short of", p.Shortage()},
		{"Failover", failoverLine(p)},
		{"Totals", fmt.Sprintf("%d requests, %d refused, %d retried, %d continued; %d ejections, %d restarts",
			p.Counts.Requests, p.Counts.Refused, p.Counts.Retries, p.Counts.Continuations, p.Counts.Ejections, p.Counts.Restarts)},
	}
	if p.Version != nil {
		rows = append(rows, []string{"Version", describeVersion(*p.Version)})
	}
	if scale := p.Autoscale; scale != nil {
		line := fmt.Sprintf("%d to %d replicas", scale.Min, scale.Max)
		if scale.DryRun {
			line += ", as a dry run"
		}
		rows = append(rows, []string{"Autoscale", line})
	}
	for _, difference := range p.Differences {
		rows = append(rows, []string{"Changed", difference})
	}
	rows = append(rows, []string{"Under way", changeLine(p, changes)})
	return slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" })
}

func targetLine(p api.Pool) string {
	switch {
	case p.Target.IsZero():
		return "none; give --target, or measure a replica"
	case p.InsideTarget == nil:
		return fmt.Sprintf("%s: %s", p.Target, p.Attainment())
	case *p.InsideTarget:
		return fmt.Sprintf("%s: met, with %s", p.Target, p.Attainment())
	default:
		return fmt.Sprintf("%s: MISSED, with %s", p.Target, p.Attainment())
	}
}

func latencyLine(live telemetry.Live) string {
	var parts []string
	for i, latency := range []telemetry.Latency{live.TTFT, live.TPOT, live.E2E} {
		if latency.Median > 0 {
			parts = append(parts, fmt.Sprintf("%s %s / %s", []string{"ttft", "tpot", "e2e"}[i], latency.Median, latency.Tail))
		}
	}
	if parts == nil {
		return ""
	}
	return fmt.Sprintf("%s (median / p%g)", strings.Join(parts, ", "), live.Percentile)
}

func demandLine(p api.Pool) string {
	switch {
	case p.PerReplica == 0:
		return fmt.Sprintf("%s; the capacity is not measured, which `muster measure --replica NAME` does", p.Live.Demand)
	case p.Headroom == nil:
		return fmt.Sprintf("%s, and no replica to carry it", p.Live.Demand)
	case *p.Headroom <= 0 && p.Live.Demand <= p.Capacity:
		return fmt.Sprintf("%s of a capacity of %s, but NO headroom: %s", p.Live.Demand.InUnitOf(p.Capacity), p.Capacity, cmp.Or(p.Strain(), "it is full"))
	case *p.Headroom < 0:
		return fmt.Sprintf("%s, OVER the capacity of %s", p.Live.Demand.InUnitOf(p.Capacity), p.Capacity)
	default:
		return fmt.Sprintf("%s of a capacity of %s: %.0f%% headroom", p.Live.Demand.InUnitOf(p.Capacity), p.Capacity, *p.Headroom*100)
	}
}

func spareLine(p api.Pool) string {
	switch {
	case p.CanLoseOne == nil:
		return ""
	case *p.CanLoseOne:
		return "it could lose a replica now"
	case p.Strain() != "":
		return "it could not lose a replica now: " + p.Strain()
	default:
		return "it could not lose a replica now"
	}
}

func failoverLine(p api.Pool) string {
	c := p.Continuation
	if c == nil {
		return ""
	}
	if !c.Chat && !c.Completions {
		return "cut streams end with an error: " + cmp.Or(c.Reason, "continuation is not proved")
	}
	var proved, unproved []string
	// The reason is about chat or completions, whichever was not proved.
	add := func(protocol string, continued bool, reason string) {
		switch {
		case continued:
			proved = append(proved, protocol)
		case reason == "":
			unproved = append(unproved, protocol)
		default:
			unproved = append(unproved, protocol+" ("+reason+")")
		}
	}
	add("chat", c.Chat, c.Reason)
	add("completions", c.Completions, c.Reason)
	add("Messages", c.Chat, "") // over chat, where its own route cannot
	add("Ollama chat", c.OllamaChat, "")
	line := "cut streams are continued for " + strings.Join(proved, ", ") + c.Caveat()
	if unproved != nil {
		line += "; not for " + strings.Join(unproved, ", ")
	}
	return line
}

func changeLine(p api.Pool, changes []change.View) string {
	var parts []string
	if held := p.Change; held != nil {
		parts = append(parts, fmt.Sprintf("%s by %s, for %s", held.What, held.Actor, unit.Seconds(time.Since(held.Since).Round(time.Second))))
		if held.Step != "" {
			parts[0] += ": " + held.Step
		}
	}
	for _, c := range changes {
		if c.Pool == p.Name || c.Pool == "" {
			parts = append(parts, fmt.Sprintf("`muster watch %s` follows %s", c.ID, c.What))
		}
	}
	return strings.Join(parts, "; ")
}

func replicaRows(replicas []api.Replica, p api.Pool) (rows [][]string) {
	for _, r := range replicas {
		pid := "-"
		if r.PID != 0 {
			pid = strconv.Itoa(r.PID)
		}
		rows = append(rows, []string{r.Name, string(r.State), strconv.Itoa(r.InFlight), strconv.FormatInt(r.Served, 10), pid, r.URL, replicaNote(r, p)})
	}
	return rows
}

func replicaNote(r api.Replica, p api.Pool) string {
	var notes []string
	add := func(applies bool, format string, args ...any) {
		if applies {
			notes = append(notes, fmt.Sprintf(format, args...))
		}
	}
	add(r.Canary, "canary")
	add(r.Identity.Simulated, "simulated")
	add(p.Version != nil && r.Version != "" && r.Version != p.Version.ID, "version %s", r.Version)
	add(len(r.GPUs) > 0, "GPU %s", strings.Join(r.GPUs, ","))
	add(r.Restarts > 0, "restarts: %d", r.Restarts)
	add(r.Outside > 0, "%d in flight from elsewhere", r.Outside)
	add(r.Cache.Resident > 0, "%s", unit.Count(r.Cache.Resident, "session"))
	add(r.Cache.Room > 0 && p.Sessions() != "", "KV %s", api.RoomTaken(r.Cache))
	add(r.Reason != "", "%s", r.Reason)
	return strings.Join(notes, "; ")
}
