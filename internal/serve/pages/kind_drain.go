package pages

import (
	"strconv"

	"muster/internal/step/drain"
)

func drainDetail(r *drain.DrainReport) detail {
	d := outcomeDetail(r.Outcome)
	if r.TimedOut {
		d.Badges = append(d.Badges, badge{"timed out", warn})
	}
	if r.Failed > 0 {
		d.Badges = append(d.Badges, badge{"requests failed", warn})
	}
	d.Rest = []block{facts("",
		fact{"Replica", r.Replica},
		fact{"Cause", r.Cause},
		fact{"In flight at the start", strconv.Itoa(r.InFlight)},
		fact{"Drained in", r.Drain.String()},
		fact{"Timeout", r.Timeout.String()},
		fact{"Interrupted at the timeout", ifSet(r.Interrupted)},
		fact{"Failed on the replica", ifSet(r.Failed)},
		fact{"Left by their clients", ifSet(r.Left)},
		fact{"Stopped in", when(r.Stopped, r.Stop.String())})}
	return d
}

func drainsBlock(drains []drain.DrainReport) block {
	t := &table{Header: []string{"Replica", "In flight", "Drained in", "Timeout", "Interrupted", "Failed", "Stopped in"}}
	for _, r := range drains {
		t.Rows = append(t.Rows, []string{
			r.Replica, strconv.Itoa(r.InFlight), r.Drain.String(), r.Timeout.String(), strconv.Itoa(r.Interrupted), strconv.Itoa(r.Failed), when(r.Stopped, r.Stop.String()),
		})
	}
	return block{Title: "Drained", Table: t}
}
