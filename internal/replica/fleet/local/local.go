// Package local joins the fleets that need no cluster into the one that a pool has.
package local

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"muster/internal/base/invalid"
	"muster/internal/base/secret"
	"muster/internal/replica/engine"
	"muster/internal/replica/fleet"
	"muster/internal/replica/fleet/child"
	"muster/internal/replica/fleet/dns"
	"muster/internal/replica/fleet/hook"
	"muster/internal/replica/fleet/listed"
)

// Options are the settings of New. Only Dir is required.
type Options struct {
	// Dir is the state folder, and Pool the pool's name.
	Dir, Pool string
	GPUs      child.GPUs
	Ports     fleet.Ports // default: DefaultPorts
	// Engine says how to reach the replicas. Its key is the only one that they inherit.
	Engine engine.Options
	// Hooks, if given, make the replicas at Desired.Addresses the managed
	// ones, in place of children.
	Hooks hook.Hooks
	// DNS is a name whose every address is a replica: http://NAME:PORT, or
	// http://_SERVICE._tcp.NAME for SRV records.
	DNS      string
	Resolver dns.Resolver // default: the system's
	// Standby says that another process has custody of the replicas; see fleet.Custodian.
	Standby bool
}

// part is one source of a local fleet's replicas.
type part interface {
	Run(ctx context.Context, report func(fleet.Event)) error
	Apply(ctx context.Context, want fleet.Desired) error
	Has(name string) bool
	Terminate(ctx context.Context, name string) error
	Restart(ctx context.Context, name string) error
}

// starter is the part that starts the pool's managed replicas.
type starter interface {
	Check(spec fleet.Spec) error
	Fits(count int) error
	Traits() fleet.Traits
}

// local joins the sources that need no cluster. It always has children, so
// that those of an earlier run are found and drained whatever is wanted now.
type local struct {
	// Faults are the children's, but for Kill.
	fleet.Faults
	children *child.Fleet
	hooked   *hook.Fleet // nil without hooks
	starter  starter
	parts    []part
	// kept has the children, and then the starter if that is another.
	kept []*kept
	// ran ends when Run has.
	ran    context.Context
	endRan context.CancelFunc
}

// New returns the fleet of child processes, addresses and DNS names. Bad
// options are invalid.Errorf errors.
func New(opt Options) (fleet.Fleet, error) {
	if err := errors.Join(opt.GPUs.Check(), opt.Hooks.Check()); err != nil {
		return nil, err
	}
	f := &local{children: child.New(child.Options{Dir: opt.Dir, Pool: opt.Pool, GPUs: opt.GPUs, Ports: opt.Ports, Key: opt.Engine.Key})}
	f.Faults = f.children
	f.ran, f.endRan = context.WithCancel(context.Background())
	f.kept = []*kept{keep(f.children, !opt.Standby)}
	if len(opt.Hooks.Stop) > 0 {
		f.hooked = hook.New(opt.Dir, opt.Pool, opt.Hooks, opt.Engine)
		f.kept = append(f.kept, keep(f.hooked, !opt.Standby))
		f.starter, f.parts = f.hooked, []part{f.kept[0], f.kept[1]}
	} else {
		f.starter, f.parts = f.children, []part{f.kept[0], &listed.Fleet{}}
	}
	if opt.DNS != "" {
		named, err := dns.New(opt.DNS, cmp.Or(opt.Resolver, dns.Resolver(net.DefaultResolver)))
		if err != nil {
			return nil, err
		}
		f.parts = append(f.parts, named)
	}
	return f, nil
}

func (f *local) Run(ctx context.Context, report func(fleet.Event)) error {
	defer f.endRan()
	var synced atomic.Int32
	group, ctx := errgroup.WithContext(ctx)
	for _, p := range f.parts {
		group.Go(func() error {
			return p.Run(ctx, func(event fleet.Event) {
				if event.Kind != fleet.Synced || int(synced.Add(1)) == len(f.parts) {
					report(event)
				}
			})
		})
	}
	return group.Wait()
}

func (f *local) Apply(ctx context.Context, want fleet.Desired) error {
	for _, group := range want.Groups {
		secret.RegisterCommand(group.Spec.Command)
	}
	for _, p := range f.parts {
		own := want
		if f.hooked != nil && p == part(f.kept[0]) {
			own = fleet.Desired{}
		}
		if err := p.Apply(ctx, own); err != nil {
			return err
		}
	}
	return nil
}

func (f *local) Terminate(ctx context.Context, name string) error {
	for _, p := range f.parts {
		if p.Has(name) {
			return p.Terminate(ctx, name)
		}
	}
	return nil
}

func (f *local) Restart(ctx context.Context, name string) error {
	for _, p := range f.parts {
		if p.Has(name) {
			return p.Restart(ctx, name)
		}
	}
	return fmt.Errorf("there is no replica %s", name)
}

func (f *local) Stop(ctx context.Context) error { return f.children.Stop(ctx) }

func (f *local) Kill(ctx context.Context, name string) error {
	if f.hooked != nil && f.hooked.Has(name) {
		return f.hooked.Kill(ctx, name)
	}
	err := f.children.Kill(ctx, name)
	if errors.Is(err, fleet.ErrUnsupported) {
		return fmt.Errorf("%w, and has no kill command", err)
	}
	return err
}

// Follow does nothing for replicas that the intent or a DNS name describes in full.
func (f *local) Follow(record json.RawMessage) error { return f.Lead(record, nil) }

func (f *local) Lead(record json.RawMessage, seat fleet.Seat) error {
	if f.hooked == nil || !f.kept[1].hasCustody() {
		return nil
	}
	return f.hooked.Lead(record, seat)
}

// CommandAt returns the command that started the replica at a URL, if f knows it.
func CommandAt(f fleet.Fleet, url string) []string {
	if l, ok := f.(*local); ok {
		return l.kept[len(l.kept)-1].commandAt(url)
	}
	return nil
}

func (f *local) Check(spec fleet.Spec) error {
	if spec.Image != "" {
		return invalid.Errorf("an image can be deployed only on Kubernetes; give the engine's command after --")
	}
	return f.starter.Check(spec)
}

func (f *local) Traits() fleet.Traits { return f.starter.Traits() }

func (f *local) Fits(count int) error { return f.starter.Fits(count) }
