package child

import (
	"context"
	"fmt"
	"sync"
	"syscall"
	"time"

	"muster/internal/base/pause"
	"muster/internal/replica/fleet"
)

// slowPeriod is one cycle of a Slow fault: too long for an engine to catch up
// afterwards, and far too short to be taken for a stall.
const slowPeriod = 250 * time.Millisecond

// injure ends any earlier fault, and calls hurt with the lock held.
func (f *Fleet) injure(fault, name string, hurt func(*child)) error {
	f.mu.Lock()
	c := f.findLocked(name)
	f.mu.Unlock()
	if c == nil {
		return fmt.Errorf("%s %s: %w: muster did not start it", fault, name, fleet.ErrUnsupported)
	}
	f.endFault(c)
	f.mu.Lock()
	defer f.mu.Unlock()
	if c.Process.PID == 0 || !f.Running() {
		return fmt.Errorf("%s is not running", name)
	}
	hurt(c)
	return nil
}

func (f *Fleet) Kill(_ context.Context, name string) error {
	return f.injure("kill", name, func(c *child) {
		c.injured = true
		c.Process.signal(syscall.SIGKILL)
	})
}

func (f *Fleet) Freeze(_ context.Context, name string) error {
	return f.injure("freeze", name, func(c *child) {
		c.Process.signal(syscall.SIGSTOP)
		f.holdBackLocked(c, func(ctx context.Context, _ []member) { <-ctx.Done() })
	})
}

// Slow lets the replica run for only a part of every period.
func (f *Fleet) Slow(_ context.Context, name string, factor float64) error {
	if !(factor > 1 && factor <= 100) {
		return fmt.Errorf("slow %s: the factor is %v, and must be above 1 and at most 100", name, factor)
	}
	running := time.Duration(float64(slowPeriod) / factor)
	return f.injure("slow", name, func(c *child) {
		f.holdBackLocked(c, func(ctx context.Context, members []member) {
			for {
				signalGroups(members, syscall.SIGSTOP)
				if !pause.For(ctx, slowPeriod-running) {
					return
				}
				signalGroups(members, syscall.SIGCONT)
				if !pause.For(ctx, running) {
					return
				}
			}
		})
	})
}

// holdBackLocked runs a fault until it is ended or Run is, then lets c run again.
func (f *Fleet) holdBackLocked(c *child, fault func(context.Context, []member)) {
	ctx, cancel := context.WithCancel(f.Ctx)
	done := make(chan struct{})
	p, earlier := c.Process, c.endFault
	f.Tasks.Go(func() {
		defer close(done)
		fault(ctx, p.members())
		p.signal(syscall.SIGCONT)
	})
	c.endFault = sync.OnceFunc(func() {
		if earlier != nil {
			earlier()
		}
		cancel()
		<-done
	})
}

func (f *Fleet) Thaw(_ context.Context, name string) error {
	f.mu.Lock()
	c := f.findLocked(name)
	f.mu.Unlock()
	if c != nil {
		f.endFault(c)
	}
	return nil
}

func (f *Fleet) endFault(c *child) {
	f.mu.Lock()
	end := c.endFault
	c.endFault = nil
	f.mu.Unlock()
	if end != nil {
		end()
	}
}
