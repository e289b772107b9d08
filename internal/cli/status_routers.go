package cli

import (
	"fmt"
	"io"
	"strconv"

	"muster/internal/record/lead"
)

// writeRouters says nothing of a router that is on its own.
func (a *app) writeRouters(w io.Writer, routers []lead.Status) {
	if len(routers) < 2 {
		return
	}
	var rows [][]string
	for _, r := range routers {
		heard := r.Heard.String() + " ago"
		if r.Self {
			heard = "this one"
		}
		rows = append(rows, []string{r.Name, string(r.Role), strconv.Itoa(r.Serving), strconv.Itoa(r.InFlight), strconv.Itoa(r.Waiting), r.Demand.String(), heard})
	}
	fmt.Fprintln(w)
	a.table(w, []string{"ROUTER", "ROLE", "SERVING", "IN-FLIGHT", "WAITING", "DEMAND", "HEARD"}, rows)
}
