package sim

import (
	"context"
	"fmt"
	"net"
)

// Replica is a Server running in this process on a loopback port.
type Replica struct {
	*Server
	URL string // such as http://127.0.0.1:41234

	cancel  context.CancelFunc
	stopped chan struct{}
}

// Listen starts a replica on a free port. The caller must Kill it.
func Listen(options Options) (*Replica, error) {
	return ListenAt("127.0.0.1:0", options)
}

// ListenAt is Listen on a given address, such as that of a killed replica.
func ListenAt(address string, options Options) (*Replica, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("start a simulated replica: %w", err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	r := &Replica{Server: New(options), URL: "http://" + listener.Addr().String(), cancel: cancel, stopped: make(chan struct{})}
	go func() {
		defer close(r.stopped)
		// However it ends, its clients see a replica that has died.
		_ = r.Serve(ctx, listener)
	}()
	return r, nil
}

// Test is the part of testing.TB that Start needs.
type Test interface {
	Helper()
	Cleanup(func())
	Fatal(args ...any)
}

// Start is Listen for a test, which kills the replica when it ends.
func Start(t Test, options Options) *Replica {
	t.Helper()
	r, err := Listen(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.Kill)
	return r
}

// Kill closes the port and cuts every connection. It may be called again.
func (r *Replica) Kill() {
	r.cancel()
	<-r.stopped
}

// Stopped is closed once the replica has been killed or has crashed.
func (r *Replica) Stopped() <-chan struct{} { return r.stopped }

// Freeze hangs generation while /health stays green. It replaces other faults.
func (r *Replica) Freeze() { r.SetFaults(Faults{Hang: true}) }

// Thaw clears every fault.
func (r *Replica) Thaw() { r.SetFaults(Faults{}) }
