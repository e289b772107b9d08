package route

import (
	"time"

	"muster/internal/traffic/wire"
)

// keepHeldAlive is called at each output, with what the client is to get for it in
// a.out. That is nothing while a call, an object or hidden reasoning is kept from it.
func (a *attempt) keepHeldAlive(now time.Time) {
	if len(a.out) == 0 && !a.lastSent.IsZero() {
		if now.Sub(a.lastSent) < a.router.options.Limits.KeepAlive {
			return
		}
		if stream, ok := a.stream.(wire.Progressing); ok {
			a.out = stream.AppendProgress(a.out)
		} else {
			a.out = a.stream.AppendKeepAlive(a.out)
		}
	}
	a.lastSent = now
}

// keepWithinMemory counts what the stream keeps against the router's memory. If
// there is none left, the answer flows on and can no longer be continued. What
// its protocol needs in any case, as for the last event of a Response, still counts.
func (x *exchange) keepWithinMemory() {
	need := x.stream.Kept()
	if need <= x.kept {
		return
	}
	more, memory := need+need/4+1<<smallestClass-x.kept, &x.router.memory
	if x.kept += more; memory.used.Add(int64(more)) > memory.limit {
		x.stream.Forget()
		x.keepNothing()
		x.kept = x.stream.Kept()
		memory.used.Add(int64(x.kept))
	}
}

func (x *exchange) keepNothing() {
	x.router.memory.used.Add(-int64(x.kept))
	x.kept = 0
}
