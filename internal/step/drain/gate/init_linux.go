package gate

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// becomeInit makes this process the parent of the engine's orphans, as PID 1 is
// anyway, and returns the engine's attributes. If the gate is killed, so is the engine.
func becomeInit() *syscall.SysProcAttr {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // Without it, the real init reaps them.
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
