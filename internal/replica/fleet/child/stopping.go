package child

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"muster/internal/replica/engine"
	"muster/internal/replica/fleet"
)

const (
	// DefaultStopGrace is the time between SIGTERM and SIGKILL. It is short
	// because the replica is drained by then, and llama-server can linger idle.
	DefaultStopGrace = 5 * time.Second
	// closingTime is how long a port may stay open after a replica was stopped,
	// as a container's does while its runtime cleans up.
	closingTime = 10 * time.Second
)

// StopGraceOf adds the time that the engine which a command names needs to stop.
func StopGraceOf(command []string) time.Duration {
	return DefaultStopGrace + engine.StartedBy(command).Traits().StopTime
}

// stopGrace also asks the engine what it is, since a script hides its name.
func stopGrace(ctx context.Context, command []string, port int, key string) time.Duration {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	client := engine.NewClient("http://"+fleet.Loopback(port), engine.Options{Key: key})
	defer client.Close()
	return max(StopGraceOf(command), DefaultStopGrace+client.Owner(ctx).Traits().StopTime)
}

func listens(port int) bool {
	conn, err := net.DialTimeout("tcp", fleet.Loopback(port), time.Second)
	if err == nil {
		conn.Close()
	}
	return err == nil
}

// outlives reports whether a port stays open although its replica's processes are gone.
func outlives(ctx context.Context, port int) bool {
	return fleet.Lasts(ctx, closingTime, func() bool { return listens(port) })
}

// A stray is an engine that muster may not or cannot stop. While it is there
// it shows as trouble, and its devices go to no new replica.
type stray struct {
	what  string
	gpus  []string
	there func() bool
}

func outOfReach(record childRecord) stray {
	return stray{gpus: record.GPUs, there: func() bool { return listens(record.Port) }, what: fmt.Sprintf(
		"%s was not stopped: its processes are gone, but port %d still answers; stop what listens there, "+
			"and run an engine that is in a container or a service with --start-command and --stop-command", record.Name, record.Port)}
}

func (f *Fleet) setStraysLocked(strays []stray) {
	f.strays = strays
	var lines []string
	for _, s := range strays {
		lines = append(lines, s.what)
	}
	if len(f.busyGPUsLocked()) > 0 && len(lines) > 0 {
		lines = append(lines, "meanwhile no new replica is given the same GPUs")
	}
	f.Report(fleet.Event{Kind: fleet.Trouble, Topic: "strays", Evidence: strings.Join(lines, "; ")})
}

func (f *Fleet) addStray(s stray) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.strays) < MaxChildren {
		f.setStraysLocked(append(f.strays, s))
	}
}

// forgetStrays frees the devices of those that have ended. Only Run calls it.
func (f *Fleet) forgetStrays() {
	f.mu.Lock()
	before := slices.Clone(f.strays)
	f.mu.Unlock()
	count := len(before)
	left := slices.DeleteFunc(before, func(s stray) bool { return !s.there() })
	if len(left) == count {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.setStraysLocked(append(left, f.strays[count:]...))
	f.reconcileLocked()
}
