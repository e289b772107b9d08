package testkit

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// client keeps no connection open, which a test would take for a leak.
var client = &http.Client{Timeout: Patience, Transport: &http.Transport{DisableKeepAlives: true}}

// Process is a program started for a test, in a process group of its own.
type Process struct {
	URL string // set by StartServer, such as http://127.0.0.1:41234
	PID int

	log     string
	exited  chan struct{}
	exitErr error
	kill    func()
}

// Start runs argv with env added to this process's environment. The program
// and its group are killed when the test ends, or when the test binary dies.
func Start(t testing.TB, argv []string, env ...string) *Process {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "output.log"))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), env...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}

	p := &Process{PID: cmd.Process.Pid, log: log.Name(), exited: make(chan struct{})}
	guard, err := newAtExit(`kill -s KILL -- "-$1"`, strconv.Itoa(p.PID))
	go func() {
		p.exitErr = cmd.Wait()
		close(p.exited)
	}()
	p.kill = sync.OnceFunc(func() {
		_ = syscall.Kill(-p.PID, syscall.SIGKILL) // it may have ended already
		<-p.exited
		guard.cancel()
	})
	t.Cleanup(p.kill)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// StartServer is Start with a free port in place of {port} in argv and env. It
// returns once readyPath answers 200.
func StartServer(t testing.TB, argv []string, readyPath string, env ...string) *Process {
	t.Helper()
	port := strconv.Itoa(FreePort(t))
	withPort := func(words []string) (filled []string) {
		for _, word := range words {
			filled = append(filled, strings.ReplaceAll(word, "{port}", port))
		}
		return filled
	}
	p := Start(t, withPort(argv), withPort(env)...)
	p.URL = "http://127.0.0.1:" + port
	Eventually(t, argv[0]+" to be ready", func() bool {
		select {
		case <-p.exited:
			t.Fatalf("%s exited at start (%v):\n%s", argv[0], p.exitErr, p.Output())
		default:
		}
		response, err := client.Get(p.URL + readyPath)
		if err != nil {
			return false
		}
		defer response.Body.Close()
		return response.StatusCode == http.StatusOK
	})
	return p
}

// StartSim runs `muster sim` with the given flags as a separate process.
func StartSim(t testing.TB, flags ...string) *Process {
	t.Helper()
	return StartServer(t, SimCommand(t, flags...), "/health")
}

// Kill sends SIGKILL to the process group and waits for the program to end. It
// may be called again.
func (p *Process) Kill() { p.kill() }

// Signal sends sig to the program alone.
func (p *Process) Signal(sig syscall.Signal) error { return syscall.Kill(p.PID, sig) }

// Wait blocks until the program ends, and returns what exec.Cmd.Wait did.
func (p *Process) Wait() error {
	<-p.exited
	return p.exitErr
}

// Output is what the program has written so far, on both its outputs.
func (p *Process) Output() string {
	text, err := os.ReadFile(p.log)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// atExit is a shell command that runs when this process ends, even by SIGKILL
// or a test's timeout, when no clean-up in Go runs. The shell waits on a pipe
// that only this process holds open.
type atExit struct {
	shell *exec.Cmd
	pipe  io.Closer
}

func newAtExit(script, argument string) (*atExit, error) {
	shell := exec.Command("/bin/sh", "-c", "read _; "+script, "sh", argument)
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of the way of Ctrl-C
	pipe, err := shell.StdinPipe()
	if err == nil {
		err = shell.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start a clean-up shell: %w", err)
	}
	return &atExit{shell, pipe}, nil
}

// cancel ends the shell without running its command.
func (a *atExit) cancel() {
	if a != nil {
		_ = a.shell.Process.Kill()
		_ = a.shell.Wait() // "killed" is the expected result
	}
}
