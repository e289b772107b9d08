package procedure

import (
	"strings"
	"testing"

	"muster/internal/step/measure"
	"muster/internal/step/size"
)

func TestOnlyManyReplicasFromAWeakEstimateAreRefused(t *testing.T) {
	weak, simulated := &measure.Report{Weakness: "the budget is too short"}, &measure.Report{Weakness: "the budget is too short"}
	simulated.Simulated = true
	sized := &size.Sizing{Base: 23, Sum: "A peak of 12/min ÷ 32/h", Measurement: &size.Basis{}}
	err := checkCount(24, weak, sized, 2)
	for _, phrase := range []string{"24 on a machine with 2 cores", sized.Sum, weak.Weakness, "--replicas N"} {
		if err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("want %q in: %v", phrase, err)
		}
	}
	for name, err := range map[string]error{
		"a few":                   checkCount(8, weak, sized, 2),
		"a core for each":         checkCount(24, weak, sized, 24),
		"a sound estimate":        checkCount(24, &measure.Report{}, sized, 2),
		"simulated replicas":      checkCount(24, simulated, sized, 2),
		"the operator's own rate": checkCount(24, weak, &size.Sizing{Base: 23}, 2),
		"many spares":             checkCount(24, weak, &size.Sizing{Base: 2, Measurement: sized.Measurement}, 2),
	} {
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}
