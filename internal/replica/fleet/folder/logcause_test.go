package folder

import (
	"strings"
	"testing"

	"muster/internal/replica/fleet"
)

func TestALogsCauseIsItsLineOfFailure(t *testing.T) {
	const oom, weights = "torch.OutOfMemoryError: CUDA out of memory.", "gguf_init_from_file: failed to open GGUF file 'b.gguf'"
	traceback := strings.Repeat("  File \"core.py\", line 7\n", 40) + "RuntimeError: Engine core initialization failed."
	for log, want := range map[string]fleet.LogCause{
		oom + "\n" + traceback: {Line: oom, Memory: true},
		"projected to use 4096 of 81000 MiB of free memory\n" + weights + "\nexiting due to model loading error": {Line: weights, Other: true},
		"warning: cannot open the cache\nfatal: bad magic\nbye":                                                  {Line: "fatal: bad magic"},
		"listening": {},
	} {
		if got := fleet.CauseIn(endWithCause(log, 15)); got != want {
			t.Errorf("%.60q gives %+v, want %+v", log, got, want)
		}
	}
}
