package serve

import (
	"testing"

	"muster/internal/serve/handover"
)

// A process that failed may still be finishing when another of its generation hands over.
// If the heir took that one's end for its predecessor's, both would lead.
func TestOnlyItsOwnPredecessorsEndMakesAProcessLead(t *testing.T) {
	family, _, err := handover.Join[message]()
	if err != nil {
		t.Fatal(err)
	}
	defer family.Close()
	s := &Server{kin: newKin(t.Context(), family, nil, nil, nil, nil)}
	s.kin.predecessor = 200
	for _, pid := range []int{100, 200} {
		s.hear(event{From: handover.Relative{Generation: family.Generation() - 1, PID: pid}, Gone: true})
		if heard := len(s.kin.fromPredecessor) > 0; heard != (pid == 200) {
			t.Errorf("the end of process %d was taken for the predecessor's: %v", pid, heard)
		}
	}
}
