package testkit

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// Operator runs the muster binary in a state folder of its own, as a person at
// a terminal would.
type Operator struct {
	// Dir is the state folder.
	Dir string
	// Env is added to the environment of every command.
	Env []string

	t testing.TB
}

// killRecorded ends the children that muster has recorded in the state folder.
// They are made to outlive it, so killing muster is not enough.
const killRecorded = `for pid in $(find "$1" -name children.json -exec sed -n 's/.*"pid": \([1-9][0-9]*\).*/\1/p' {} +); do kill -s KILL -- "-$pid"; done 2>/dev/null`

// NewOperator returns an operator with an empty state folder. Replicas still
// running when the test ends are killed.
func NewOperator(t testing.TB) *Operator {
	t.Helper()
	o := &Operator{Dir: filepath.Join(t.TempDir(), "state"), t: t}
	guard, err := newAtExit(killRecorded, o.Dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = guard.pipe.Close() // this sets it off
		_ = guard.shell.Wait() // it fails if none was left
	})
	return o
}

func (o *Operator) env() []string {
	// Without the last, a binary built with the race detector sleeps 1 s at exit.
	return append([]string{"MUSTER_DIR=" + o.Dir, "NO_COLOR=1", "GORACE=halt_on_error=1 atexit_sleep_ms=0"}, o.Env...)
}

// Ran is a command that has ended.
type Ran struct {
	Stdout, Stderr string
	Code           int
}

// Try runs a muster command to its end, whatever its exit code.
func (o *Operator) Try(args ...string) Ran {
	o.t.Helper()
	ctx, cancel := context.WithTimeout(o.t.Context(), 3*Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, Binary(o.t), args...)
	cmd.Env = append(os.Environ(), o.env()...)
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		if _, exited := errors.AsType[*exec.ExitError](err); !exited {
			o.t.Fatal(err)
		}
	}
	return Ran{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
}

// Run runs a muster command that must succeed, and returns its standard output.
func (o *Operator) Run(args ...string) string {
	o.t.Helper()
	ran := o.Try(args...)
	if ran.Code != 0 {
		o.t.Fatalf("muster %s: exit %d\n%s%s", strings.Join(args, " "), ran.Code, ran.Stderr, ran.Stdout)
	}
	return ran.Stdout
}

// JSON is Run with --json, decoded into result.
func (o *Operator) JSON(result any, args ...string) {
	o.t.Helper()
	out := o.Run(append([]string{"--json"}, args...)...)
	if err := json.Unmarshal([]byte(out), result); err != nil {
		o.t.Fatalf("muster %s: %v in %s", strings.Join(args, " "), err, out)
	}
}

// Start runs a muster command in the background.
func (o *Operator) Start(args ...string) *Process {
	o.t.Helper()
	return Start(o.t, append([]string{Binary(o.t)}, args...), o.env()...)
}

// Server is a running muster. Its URL is the listen port's.
type Server struct {
	*Process
	Admin string

	t testing.TB
}

// AnyPorts are the flags that put a server on free loopback ports.
var AnyPorts = []string{"--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"}

var listening = regexp.MustCompile(`listening on (\S+), admin on (\S+)\n`)

// Serve starts `muster serve` on free ports, and returns once it listens. Its
// output is logged if the test fails.
func (o *Operator) Serve(args ...string) *Server {
	o.t.Helper()
	return o.StartServer("serve", args...)
}

// StartServer is Serve for any command that serves, such as up.
func (o *Operator) StartServer(command string, args ...string) *Server {
	o.t.Helper()
	s := &Server{Process: o.Start(slices.Concat([]string{command}, AnyPorts, args)...), t: o.t}
	o.t.Cleanup(func() {
		if o.t.Failed() || strings.Contains(s.Output(), "DATA RACE") {
			o.t.Errorf("muster %s wrote:\n%s", command, s.Output())
		}
	})
	s.URL, s.Admin = s.awaitMatch(listening, 1), s.awaitMatch(listening, 2)
	return s
}

// AwaitOutput waits until the server has written a match of pattern, and returns it.
func (s *Server) AwaitOutput(pattern string) string {
	s.t.Helper()
	return s.awaitMatch(regexp.MustCompile(pattern), 0)
}

func (s *Server) awaitMatch(pattern *regexp.Regexp, group int) string {
	s.t.Helper()
	var match []string
	Eventually(s.t, "muster to write "+pattern.String(), func() bool {
		ended := false
		select {
		case <-s.exited:
			ended = true
		default:
		}
		if match = pattern.FindStringSubmatch(s.Output()); match == nil && ended {
			s.t.Fatalf("muster ended (%v) before it wrote %s", s.exitErr, pattern)
		}
		return match != nil
	})
	return match[group]
}

// Stop sends SIGTERM and waits for a clean exit.
func (s *Server) Stop() {
	s.t.Helper()
	if err := errors.Join(s.Signal(syscall.SIGTERM), s.Wait()); err != nil {
		s.t.Fatalf("stopping muster: %v", err)
	}
}

// Replica is a row of `muster status --json`.
type Replica struct {
	Name     string `json:"name"`
	Pool     string `json:"pool"`
	URL      string `json:"url"`
	State    string `json:"state"`
	InFlight int    `json:"in_flight"`
	PID      int    `json:"pid"`
	Reason   string `json:"reason"`
	Version  string `json:"version"`
}

// Replicas asks the running server for its replicas.
func (o *Operator) Replicas() []Replica {
	o.t.Helper()
	var status struct {
		Replicas []Replica `json:"replicas"`
	}
	o.JSON(&status, "status")
	return status.Replicas
}

// AwaitReplicas waits until the replicas satisfy done, and returns them.
func (o *Operator) AwaitReplicas(what string, done func([]Replica) bool) (replicas []Replica) {
	o.t.Helper()
	Eventually(o.t, what, func() bool {
		replicas = o.Replicas()
		return done(replicas)
	})
	return replicas
}

// AwaitServing waits until exactly n replicas serve, and returns them all.
func (o *Operator) AwaitServing(n int) []Replica {
	o.t.Helper()
	return o.AwaitReplicas("the replicas to serve", func(replicas []Replica) bool {
		serving := 0
		for _, r := range replicas {
			if r.State == "serving" {
				serving++
			}
		}
		return serving == n
	})
}

// SimCommand is the command that starts a simulated replica, with {port}.
func SimCommand(t testing.TB, flags ...string) []string {
	t.Helper()
	return append([]string{Binary(t), "sim", "--port", "{port}"}, flags...)
}
