package procedure

import (
	"fmt"

	"muster/internal/base/unit"
	"muster/internal/step/measure"
	"muster/internal/step/size"
)

const (
	// fewReplicas may be started from a weak estimate on any machine.
	fewReplicas = 8
	// fewSimulated is more, since a simulated replica mostly sleeps.
	fewSimulated = 32
)

// checkCount refuses to start count replicas on a machine with that many cores
// if they are many, and nothing but a weak estimate calls for them.
func checkCount(count int, measured *measure.Report, sizing *size.Sizing, cores int) error {
	most := max(fewReplicas, cores)
	if measured.Simulated {
		most = max(most, fewSimulated)
	}
	// Headroom past one spare, and an autoscaler's minimum, are the operator's own choice.
	if min(count, sizing.Base+1) <= most || sizing.Measurement == nil || measured.Weakness == "" {
		return nil
	}
	return fmt.Errorf("no replica was started: %d on a machine with %s are too many to start from a weak estimate.\n"+
		"The sum: %s.\nThe cause: %s.\n"+
		"Mend that and run up again, or choose the count with --replicas N. "+
		"The measurement is kept, so `muster serve --replicas N -- COMMAND` goes on from it",
		count, unit.Count(cores, "core"), sizing.Sum, measured.Weakness)
}
