package child

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"muster/internal/base/pause"
	"muster/internal/base/secret"
	"muster/internal/replica/fleet/folder"
)

const (
	// pollEvery paces waits that no signal can end, such as for an adopted process.
	pollEvery = 25 * time.Millisecond
	shell     = "/bin/sh"
)

// process is the leader of a session of its own. It stands for all its members,
// since engines fork workers, and some give them their own groups or sessions.
type process struct {
	PID int `json:"pid"`
	// Born tells this process from a later one with the same pid.
	Born string `json:"born"`

	// mark and log, where set, prove that a process is a member; see members.
	mark, log string
	// since spares a look at the processes that are older than the leader.
	since uint64
}

// launch is everything that spawn needs.
type launch struct {
	argv []string
	env  []string
	log  string
	mark mark
	// tied processes die with muster, where the system can arrange it.
	tied bool
}

// spawn starts a process that can outlive muster, and calls record before the
// command runs. Until then a shell holds the pid and waits on a pipe; if muster
// dies first the shell exits. So no engine ever runs without having been recorded.
func spawn(l launch, record func(process)) (process, error) {
	path, err := exec.LookPath(l.argv[0])
	if err = errors.Join(err, secret.CheckUnsealed(l.argv)); err != nil {
		return process{}, err
	}
	held, release, err := os.Pipe()
	if err != nil {
		return process{}, err
	}
	defer held.Close()
	defer release.Close()

	cmd := exec.Command(path, l.argv[1:]...)
	if _, err := os.Stat(shell); err == nil {
		const script = `read -r muster_recorded <&3 && exec "$@" 3<&-`
		cmd = exec.Command(shell, append([]string{"-c", script, "muster", path}, l.argv[1:]...)...)
		cmd.ExtraFiles = []*os.File{held}
	}
	cmd.Env = append(l.env, l.mark.variable())
	cmd.SysProcAttr = sessionAttributes(l.tied)
	// A replica with no log is better than no replica, when the disk is full.
	if log, err := folder.OpenLog(l.log); err == nil {
		defer log.Close()
		cmd.Stdout, cmd.Stderr = log, log
	}
	if err := cmd.Start(); err != nil {
		return process{}, err
	}
	p := process{PID: cmd.Process.Pid, mark: l.mark.replica, since: startOf(cmd.Process.Pid)}
	p.Born, _ = inspect(p.PID)
	record(p)
	// If either fails the process has ended already, which its watcher reports.
	_, _ = release.WriteString("\n")
	_ = cmd.Process.Release()
	return p, nil
}

func (p process) alive() bool {
	born, alive := inspect(p.PID)
	return p.PID > 1 && alive && born == p.Born
}

// ended reports whether the leader has ended and how, and reaps it if it is our child.
func (p process) ended() (how string, ended bool) {
	born, alive := inspect(p.PID)
	if born != p.Born {
		return "ended", true
	}
	var status syscall.WaitStatus
	switch pid, err := syscall.Wait4(p.PID, &status, syscall.WNOHANG, nil); {
	case errors.Is(err, syscall.ECHILD) && !alive:
		return endOfAdopted(p.PID), true
	case pid != p.PID:
		return "", false
	default:
		return describeEnd(status), true
	}
}

// endOfAdopted can tell how a process ended only until its parent has collected it.
func endOfAdopted(pid int) string {
	if status := zombieStatus(pid); status != 0 {
		return describeEnd(status)
	}
	return "ended"
}

func describeEnd(status syscall.WaitStatus) string {
	if status.Signaled() {
		return "was killed by " + unix.SignalName(status.Signal())
	}
	return fmt.Sprintf("exited with status %d", status.ExitStatus())
}

// await returns once the leader has ended, or with ctx's error. It polls
// because a blocking wait could not be called off, and children outlive muster.
func (p process) await(ctx context.Context, adopted bool) (how string, err error) {
	childEnded := make(chan os.Signal, 1)
	signal.Notify(childEnded, syscall.SIGCHLD)
	defer signal.Stop(childEnded)
	every := time.Second
	if adopted {
		every = 2 * pollEvery
	}
	tick := time.NewTicker(every)
	defer tick.Stop()
	for {
		if how, ended := p.ended(); ended {
			return how, nil
		}
		select {
		case <-childEnded:
		case <-tick.C:
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
}

// stop sends SIGTERM, then SIGKILL after grace, and returns once the last
// member is gone. If ctx ends first it sends SIGKILL and returns the error.
func (p process) stop(ctx context.Context, grace time.Duration) (killed bool, err error) {
	members := p.members()
	if grace > 0 {
		signalGroups(members, syscall.SIGTERM, syscall.SIGCONT) // A frozen process must run to obey.
	}
	for deadline := time.Now().Add(grace); len(members) > 0; members = p.members(members...) {
		if !time.Now().Before(deadline) {
			killed = true
			signalGroups(members, syscall.SIGKILL)
		}
		if !pause.For(ctx, pollEvery) {
			signalGroups(p.members(members...), syscall.SIGKILL)
			return true, ctx.Err()
		}
	}
	if p.PID > 1 {
		p.ended()
	}
	return killed, nil
}
