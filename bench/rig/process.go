package rig

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/shirou/gopsutil/v4/process"
)

// Process is a server that a benchmark started. Its starter must end it.
type Process struct {
	// Address is its host and port.
	Address string

	argv     []string
	log      string
	patience time.Duration
	cmd      *exec.Cmd
	exited   chan struct{}
}

// URL is the server's base.
func (p *Process) URL() string { return "http://" + p.Address }

// Ports come from below the ranges that the kernel and muster hand out, so that
// none is taken while its replica restarts.
const firstPort, portCount = 10_000, 10_000

var (
	portOffset = rand.Int64N(portCount)
	portsTried atomic.Int64
)

func freePort() (port string, err error) {
	for range 100 {
		port = strconv.FormatInt(firstPort+(portOffset+portsTried.Add(1))%portCount, 10)
		var listener net.Listener
		if listener, err = net.Listen("tcp", "127.0.0.1:"+port); err == nil {
			return port, listener.Close()
		}
	}
	return "", fmt.Errorf("find a free port: %w", err)
}

func (g *Rig) newProcess(port string, argv []string) *Process {
	return &Process{Address: "127.0.0.1:" + port, argv: argv, patience: g.Patience, log: filepath.Join(g.Dir, port+".log")}
}

func (p *Process) start() error {
	log, err := os.Create(p.log)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd, exited := exec.Command(p.argv[0], p.argv[1:]...), make(chan struct{})
	cmd.Stdout, cmd.Stderr = log, log
	cmd.Env = append(os.Environ(), "HF_HUB_OFFLINE=1") // the gateways would look for a tokenizer
	if err := cmd.Start(); err != nil {
		return err
	}
	p.cmd, p.exited = cmd, exited
	go func() {
		defer close(exited)
		_ = cmd.Wait() // most end by a signal
	}()
	return nil
}

// Await waits until ready returns nil. It fails, with the end of the process's
// log, if the process exits first.
func (p *Process) Await(ctx context.Context, ready func() error) error {
	for deadline := time.Now().Add(p.patience); ; {
		err := ready()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-p.exited:
			err = fmt.Errorf("it ended with %v", p.cmd.ProcessState)
		case <-time.After(50 * time.Millisecond):
			if time.Now().Before(deadline) {
				continue
			}
		}
		log, _ := os.ReadFile(p.log) // the cause is reported without it too
		return fmt.Errorf("wait for %s: %w\n%s", filepath.Base(p.argv[0]), err, log[max(len(log)-1000, 0):])
	}
}

var client = &http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}

// Call makes a request that must be answered with 200, and returns the reply.
func (p *Process) Call(ctx context.Context, method, path, body string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, method, p.URL()+path, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = errors.Join(fmt.Errorf("%s %s: %s", method, path, response.Status), err)
	}
	return string(reply), err
}

func (p *Process) awaitHealth(ctx context.Context) error {
	return p.Await(ctx, func() error {
		_, err := p.Call(ctx, http.MethodGet, "/health", "")
		return err
	})
}

// Signal sends the process a signal.
func (p *Process) Signal(signal syscall.Signal) error { return p.cmd.Process.Signal(signal) }

// Kill sends SIGKILL and waits for the end. It may be called again.
func (p *Process) Kill() {
	if p.cmd != nil {
		_ = p.cmd.Process.Kill() // it may have ended already
		<-p.exited
	}
}

// Stop sends SIGTERM and waits for the end, killing a process that will not go.
func (p *Process) Stop() {
	if p.cmd != nil && p.Signal(syscall.SIGTERM) == nil {
		defer time.AfterFunc(p.patience, p.Kill).Stop()
		<-p.exited
	}
}

// Restart stops the process, and returns once a new one is healthy on its port.
func (p *Process) Restart(ctx context.Context) error {
	p.Stop()
	if err := p.start(); err != nil {
		return err
	}
	return p.awaitHealth(ctx)
}

// Usage is what a process has used so far.
type Usage struct {
	// CPU is user and system time.
	CPU time.Duration
	// Resident is its memory now, in bytes.
	Resident float64
}

// Usage asks the kernel what the process has used.
func (p *Process) Usage() (Usage, error) {
	handle := process.Process{Pid: int32(p.cmd.Process.Pid)}
	times, err := handle.Times()
	if err != nil {
		return Usage{}, fmt.Errorf("read the CPU time of %s: %w", p.argv[0], err)
	}
	memory, err := handle.MemoryInfo()
	if err != nil {
		return Usage{}, fmt.Errorf("read the memory of %s: %w", p.argv[0], err)
	}
	return Usage{CPU: time.Duration((times.User + times.System) * float64(time.Second)), Resident: float64(memory.RSS)}, nil
}
