package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"muster/internal/base/invalid"
	"muster/internal/base/secret"
	"muster/internal/replica/engine"
)

// Options are the settings of New. Only Dir is required.
type Options struct {
	// Dir is the state folder, and Pool the pool's name.
	Dir, Pool string
	GPUs      GPUs
	Ports     Ports // default: DefaultPorts
	// Engine says how to reach the replicas. Its key is the only one that they inherit.
	Engine engine.Options
	// Hooks, if given, make the replicas at Desired.Addresses the managed
	// ones, in place of children.
	Hooks Hooks
	// DNS lists names whose every address is a replica: http://NAME:PORT, or
	// http://_SERVICE._tcp.NAME for SRV records.
	DNS         []string
	Resolver    Resolver      // default: the system's
	LookUpEvery time.Duration // default: DefaultLookUpEvery
	StopGrace   time.Duration // default: what the engine needs
	MaxLogBytes int64         // default: DefaultMaxLogBytes
}

// part is one source of a local fleet's replicas.
type part interface {
	run(ctx context.Context, report func(Event)) error
	apply(want Desired) error
	has(name string) bool
	terminate(ctx context.Context, name string) error
	restart(ctx context.Context, name string) error
}

// local joins the sources that need no cluster. It always has children, so
// that those of an earlier run are found and drained whatever is wanted now.
type local struct {
	children *children
	hooked   *hooked // nil without hooks
	parts    []part
}

// New returns the fleet of child processes, addresses and DNS names. Bad
// options are invalid.Errorf errors.
func New(opt Options) (Fleet, error) {
	if err := errors.Join(opt.GPUs.Check(), opt.Hooks.check()); err != nil {
		return nil, err
	}
	folder, logBytes := poolFolder(opt.Dir, opt.Pool), cmp.Or(opt.MaxLogBytes, DefaultMaxLogBytes)
	f := &local{children: &children{folder: folder, gpus: opt.GPUs, ports: opt.Ports, key: opt.Engine.Key, grace: opt.StopGrace, logBytes: logBytes}}
	if len(opt.Hooks.Stop) > 0 {
		f.hooked = &hooked{folder: folder, hooks: opt.Hooks, engine: opt.Engine, logBytes: logBytes}
		f.parts = []part{f.children, f.hooked}
	} else {
		f.parts = []part{f.children, &listed{}}
	}
	seen := map[string]bool{}
	for _, name := range opt.DNS {
		base, err := parseDNS(name)
		if err != nil {
			return nil, err
		}
		if !seen[base.String()] {
			resolver := cmp.Or(opt.Resolver, Resolver(net.DefaultResolver))
			f.parts = append(f.parts, &dns{base: base, resolver: resolver, every: cmp.Or(opt.LookUpEvery, DefaultLookUpEvery)})
		}
		seen[base.String()] = true
	}
	return f, nil
}

func (f *local) Run(ctx context.Context, report func(Event)) error {
	var synced atomic.Int32
	group, ctx := errgroup.WithContext(ctx)
	for _, p := range f.parts {
		group.Go(func() error {
			return p.run(ctx, func(event Event) {
				if event.Kind != Synced || int(synced.Add(1)) == len(f.parts) {
					report(event)
				}
			})
		})
	}
	return group.Wait()
}

func (f *local) Apply(_ context.Context, want Desired) error {
	for _, group := range want.Groups {
		secret.RegisterCommand(group.Spec.Command)
	}
	for _, p := range f.parts {
		own := want
		if f.hooked != nil && p == part(f.children) {
			own = Desired{}
		}
		if err := p.apply(own); err != nil {
			return err
		}
	}
	return nil
}

func (f *local) Terminate(ctx context.Context, name string) error {
	for _, p := range f.parts {
		if p.has(name) {
			return p.terminate(ctx, name)
		}
	}
	return nil
}

func (f *local) Restart(ctx context.Context, name string) error {
	for _, p := range f.parts {
		if p.has(name) {
			return p.restart(ctx, name)
		}
	}
	return fmt.Errorf("there is no replica %s", name)
}

// CommandAt returns the command that started the replica at a URL, if f knows it.
func CommandAt(f Fleet, url string) []string {
	l, ok := f.(*local)
	if !ok {
		return nil
	}
	if l.hooked != nil {
		l.hooked.mu.Lock()
		defer l.hooked.mu.Unlock()
		if i := slices.IndexFunc(l.hooked.all, func(p *place) bool { return p.URL == url }); i >= 0 {
			return l.hooked.all[i].Spec.Command
		}
		return nil
	}
	l.children.mu.Lock()
	defer l.children.mu.Unlock()
	if i := slices.IndexFunc(l.children.all, func(c *child) bool { return "http://"+loopback(c.Port) == url }); i >= 0 {
		return l.children.all[i].Spec.Command
	}
	return nil
}

func (f *local) Stop(ctx context.Context) error { return f.children.stop(ctx) }

func (f *local) Check(spec Spec) error {
	switch {
	case spec.Image != "":
		return invalid.Errorf("an image can be deployed only on Kubernetes; give the engine's command after --")
	case f.hooked != nil && len(spec.Command) == 0:
		return invalid.Errorf("a stop command needs a start command beside it, to bring the replica back")
	case f.hooked != nil:
		return checkHook(spec.Command)
	default:
		return f.children.gpus.checkCommand(spec.Command)
	}
}

func (f *local) Fits(count int) error {
	if f.hooked != nil {
		return nil
	}
	return f.children.fits(count)
}

func (f *local) Traits() Traits {
	if f.hooked != nil {
		return Traits{Local: true, InPlace: true}
	}
	return Traits{Local: true, Scales: true, Slots: f.children.gpus.Slots()}
}

func (f *local) Faults() Faults { return f }

func (f *local) Kill(ctx context.Context, name string) error {
	if f.hooked != nil && f.hooked.has(name) {
		return f.hooked.kill(ctx, name)
	}
	if !f.children.has(name) {
		return fmt.Errorf("kill %s: %w: muster did not start it, and has no kill command", name, ErrUnsupported)
	}
	return f.children.kill(name)
}

func (f *local) Freeze(_ context.Context, name string) error {
	if !f.children.has(name) {
		return fmt.Errorf("freeze %s: %w: muster did not start it", name, ErrUnsupported)
	}
	return f.children.freeze(name)
}

func (f *local) Slow(_ context.Context, name string, factor float64) error {
	if !f.children.has(name) {
		return fmt.Errorf("slow %s: %w: muster did not start it", name, ErrUnsupported)
	}
	return f.children.slow(name, factor)
}

func (f *local) Thaw(_ context.Context, name string) error {
	f.children.thaw(name)
	return nil
}
