// Package gate fronts one engine, so that it is drained before it is stopped
// whoever sends the signal. It counts the requests of every router, so routers
// need agree on nothing, and a request that comes too late is retried, not lost.
package gate

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/unit"
	"muster/internal/replica/fleet"
	"muster/internal/replica/fleet/child"
)

// DefaultDrainTimeout is long, because whoever sent SIGTERM has a deadline of
// its own, and giving up before that one gains nothing.
const DefaultDrainTimeout = 10 * time.Minute

// Options describe a gate. Listen and Command are required.
type Options struct {
	// Listen is the address that routers reach.
	Listen string
	// Command starts the engine. It holds {port}, unless EnginePort is set.
	Command []string
	// EnginePort is the engine's port on loopback; zero picks a free one.
	EnginePort int
	// DrainTimeout bounds the wait for requests; zero means DefaultDrainTimeout.
	DrainTimeout time.Duration
	// StopGrace is the engine's time between SIGTERM and SIGKILL; zero means child.StopGraceOf its command.
	StopGrace time.Duration
	// Say is told what the gate does.
	Say func(format string, a ...any)
}

// Run starts the engine and relays to it until ctx ends, then drains and stops
// it. It returns the engine's exit status, or 128 plus the signal that ended
// it. An error means that the engine was never started.
//
// Run does an init process's duties for the whole of this process: it reaps
// every child, and passes SIGHUP, SIGQUIT, SIGUSR1 and SIGUSR2 on to the engine.
func Run(ctx context.Context, opt Options) (status int, err error) {
	if opt.Say == nil {
		opt.Say = func(string, ...any) {}
	}
	listener, err := opt.prepare()
	if err != nil {
		return 0, err
	}
	defer listener.Close()
	port := opt.EnginePort
	if port == 0 {
		var release func()
		if port, release, err = fleet.ReservePort(fleet.DefaultPorts); err != nil {
			return 0, err
		}
		defer release()
	}
	// Each kind has its own channel, so that a burst of one cannot crowd out the other.
	signals, children := make(chan os.Signal, 8), make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2)
	signal.Notify(children, syscall.SIGCHLD)
	defer signal.Stop(signals)
	defer signal.Stop(children)

	engine, err := startEngine(fleet.Expand(opt.Command, "{port}", strconv.Itoa(port)))
	if err != nil {
		return 0, err
	}
	g := &gate{opt: opt, engine: engine, relay: newRelay(port), signals: signals, children: children}
	server := &http.Server{Handler: g.relay, ReadHeaderTimeout: time.Minute, ErrorLog: log.New(sayWriter(opt.Say), "", 0)}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) }) // It ends with Shutdown.
	opt.Say("listening on %s, for the engine (pid %d) on port %d", listener.Addr(), engine.pid, port)

	grace := cmp.Or(opt.StopGrace, child.StopGraceOf(opt.Command))
	if g.await(ctx.Done(), nil); engine.ended {
		opt.Say("the engine ended by itself, with status %d", engine.status)
		grace = 0
	} else {
		g.drain()
	}
	// The port stays open meanwhile, so that late requests get the marked refusal.
	if engine.stop(grace) && grace > 0 {
		opt.Say("the engine was still there %s after SIGTERM, and was killed", unit.Seconds(grace))
	}
	flush, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if server.Shutdown(flush) != nil {
		server.Close()
	}
	serving.Wait()
	return engine.status, nil
}

// prepare checks the options and opens the gate's port.
func (opt Options) prepare() (listener net.Listener, err error) {
	check := fleet.CheckCommand
	if len(opt.Command) > 0 && !strings.Contains(strings.Join(opt.Command, " "), "{port}") {
		if opt.EnginePort == 0 {
			return nil, invalid.Errorf("the command has no {port}; put {port} where the engine takes its port, or name its fixed port with --engine-port")
		}
		check = fleet.CheckProgram
	}
	if err := check(opt.Command); err != nil {
		return nil, err
	}
	address := opt.Listen
	if _, err := strconv.Atoi(address); err == nil {
		address = "127.0.0.1:" + address
	}
	_, portText, err := net.SplitHostPort(address)
	if _, portErr := strconv.ParseUint(portText, 10, 16); err != nil || portErr != nil {
		return nil, invalid.Errorf("--listen is %q; write it like :8000 or 127.0.0.1:8000", opt.Listen)
	}
	if opt.EnginePort != 0 && portText == strconv.Itoa(opt.EnginePort) {
		return nil, invalid.Errorf("the gate and the engine cannot both have port %d; give the engine another", opt.EnginePort)
	}
	if listener, err = net.Listen("tcp", address); err != nil {
		return nil, fmt.Errorf("%w; choose another --listen address", err)
	}
	return listener, nil
}

type gate struct {
	opt               Options
	engine            *engine
	relay             *relay
	signals, children <-chan os.Signal
	// askedToStop is set by the first SIGINT or SIGTERM.
	askedToStop bool
}

func (g *gate) drain() {
	began, timeout := time.Now(), cmp.Or(g.opt.DrainTimeout, DefaultDrainTimeout)
	empty := g.relay.close()
	g.opt.Say("draining: %d in flight, for at most %s", g.relay.inFlight(), unit.Seconds(timeout))
	g.await(empty, time.After(timeout))
	if left := g.relay.inFlight(); left > 0 {
		g.opt.Say("stopping the engine with %d still in flight", left)
	} else {
		g.opt.Say("drained in %s; stopping the engine", unit.Since(began))
	}
}

// await handles signals until done, the deadline, the engine's end, or a second
// Ctrl-C. A second SIGTERM changes nothing: a kubelet that restarts repeats it.
func (g *gate) await(done <-chan struct{}, deadline <-chan time.Time) {
	for !g.engine.ended {
		select {
		case <-done:
			return
		case <-deadline:
			return
		case <-g.children:
			g.engine.reap()
		case received := <-g.signals:
			switch sig, _ := received.(syscall.Signal); {
			case sig == syscall.SIGINT && g.askedToStop && deadline != nil:
				return
			case sig == syscall.SIGINT || sig == syscall.SIGTERM:
				g.askedToStop = true
			default:
				_ = syscall.Kill(g.engine.pid, sig) // It may just have ended.
			}
		}
	}
}

// sayWriter passes net/http's complaints on as the gate's own lines.
type sayWriter func(format string, a ...any)

func (say sayWriter) Write(line []byte) (int, error) {
	say("%s", line)
	return len(line), nil
}
