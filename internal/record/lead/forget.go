package lead

import (
	"context"
	"fmt"
	"slices"

	"muster/internal/base/invalid"
)

// Forget is the operator's word or a proof: silence alone is never a reason, since
// a router that is cut off from the store goes on routing. One that reports again is listed again.
func (m *member) Forget(ctx context.Context, name string) error {
	if name == m.name {
		return errReporting(name)
	}
	forgotten, err := m.opt.Store.DeleteRouter(ctx, m.opt.Pool, name, m.silence())
	if forgotten || err != nil {
		m.Hurry()
		return err
	}
	v, err := m.read(ctx)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(v.peers, func(p Peer) bool { return p.Name == name }) {
		return errReporting(name)
	}
	return invalid.Errorf("pool %s has no router %q; `muster status` lists them", m.opt.Pool, name)
}

func errReporting(name string) error {
	return invalid.Errorf("router %s is reporting, and only a silent one can be forgotten; stop it with SIGTERM, and it leaves the list by itself", name)
}

// ForgetHint tells the operator how to end the wait for a silent router.
func ForgetHint(name string) string {
	return fmt.Sprintf("if it is gone for good, run `muster forget %s`", name)
}
