package route

import (
	"testing"

	"muster/internal/traffic/wire"
)

// unforgetting keeps its text in any case, as a Response does for its last event.
type unforgetting struct {
	wire.Stream
	size int
}

func (s *unforgetting) Kept() int { return s.size }
func (*unforgetting) Forget()     {}

func TestWhatAStreamCannotForgetStillCountsAgainstMemory(t *testing.T) {
	stream := new(unforgetting)
	x := &exchange{router: new(Router), stream: stream}
	x.router.memory.limit = 10_000
	for _, stream.size = range []int{1000, 20_000, 90_000} {
		if x.keepWithinMemory(); x.router.memory.used.Load() < int64(stream.size) {
			t.Errorf("%d of %d bytes are counted", x.router.memory.used.Load(), stream.size)
		}
	}
	if x.keepNothing(); x.router.memory.used.Load() != 0 {
		t.Errorf("%d bytes are counted after its end", x.router.memory.used.Load())
	}
}
