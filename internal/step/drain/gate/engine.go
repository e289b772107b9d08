package gate

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"
)

// engine is the gate's child, which leads a process group of its own, so that
// a terminal's Ctrl-C reaches only the gate.
type engine struct {
	pid    int
	ended  bool
	status int
}

func startEngine(argv []string) (*engine, error) {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = becomeInit()
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start the engine: %w", err)
	}
	e := &engine{pid: cmd.Process.Pid}
	_ = cmd.Process.Release() // reap does the waiting. Release cannot fail on Unix.
	return e, nil
}

// reap collects every child that has ended, the engine's orphans included.
func (e *engine) reap() {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		switch {
		case errors.Is(err, syscall.EINTR):
		case pid <= 0:
			return
		case pid == e.pid && status.Signaled():
			e.ended, e.status = true, 128+int(status.Signal())
		case pid == e.pid:
			e.ended, e.status = true, status.ExitStatus()
		}
	}
}

// stop ends the engine's process group, and reports whether that took SIGKILL.
func (e *engine) stop(grace time.Duration) (killed bool) {
	// A process stuck in a GPU's driver outlasts even SIGKILL.
	const killPatience = 30 * time.Second
	if e.signalAndWait(syscall.SIGTERM, grace) {
		return false
	}
	if !e.signalAndWait(syscall.SIGKILL, killPatience) && !e.ended {
		e.status = 128 + int(syscall.SIGKILL)
	}
	return true
}

func (e *engine) signalAndWait(sig syscall.Signal, patience time.Duration) (gone bool) {
	_ = syscall.Kill(-e.pid, sig) // The group may be empty already.
	for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		if e.reap(); e.ended && syscall.Kill(-e.pid, 0) != nil {
			return true
		}
		if !time.Now().Before(deadline) {
			return false
		}
	}
}
