package serve

import (
	"os"
	"runtime"
)

// heapPadding is how much more garbage may gather between two collections.
const heapPadding = 16 << 20

// padHeap spaces out garbage collections while the server runs. A router with
// few open requests has a heap of a few megabytes, and would collect every
// thousand or two calls, at a tenth of its CPU. The padding is never touched, so
// it is not resident; unlike a higher GOGC, it does not grow with the heap.
func (s *Server) padHeap() {
	if os.Getenv("GOGC") != "" {
		return
	}
	padding := make([]byte, heapPadding)
	<-s.running.Done()
	runtime.KeepAlive(padding)
}
