package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/shirou/gopsutil/v4/process"
	"golang.org/x/sync/errgroup"
)

// A router is a command and its configuration file. Both may hold {port},
// {port2}, {engine} and {dir}.
type router struct {
	name    string
	command []string
	config  string
}

func routers(muster string) []router {
	gateway := strings.Fields("--host 127.0.0.1 --port {port} --prometheus-host 127.0.0.1 --prometheus-port {port2} --worker-urls http://{engine} --policy cache_aware --log-level error")
	return []router{
		{name: "haproxy", command: []string{"haproxy", "-db", "-f", "{dir}/config"}, config: `
global
  maxconn 9000
defaults
  mode http
  option http-no-delay
  timeout connect 5s
  timeout client 10m
  timeout server 10m
listen pool
  bind 127.0.0.1:{port}
  balance leastconn
  http-reuse always
  option httpchk GET /health
  server engine {engine} check
`},
		{name: "muster", command: []string{
			muster, "serve", "--dir", "{dir}/state", "--listen", "127.0.0.1:{port}", "--admin", "127.0.0.1:{port2}", "--replica", "http://{engine}",
		}},
		{name: "nginx", command: []string{"nginx", "-p", "{dir}", "-e", "stderr", "-c", "{dir}/config"}, config: `
daemon off; master_process off; pid pid;
events { worker_connections 18000; }
http {
  access_log off; client_max_body_size 64m; client_body_buffer_size 1m; keepalive_requests 100000000;
  client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
  upstream pool { least_conn; server {engine}; keepalive 256; keepalive_requests 100000000; }
  server {
    listen 127.0.0.1:{port};
    location / { proxy_pass http://pool; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off; }
  }
}`},
		{name: "smg", command: append([]string{"smg", "launch"}, gateway...)},
		{name: "vllm-router", command: append([]string{"vllm-router"}, gateway...)},
	}
}

// A running router.
type running struct {
	address string
	dir     string
	command *exec.Cmd
	process *process.Process
}

func freePort() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	defer listener.Close()
	_, port, err := net.SplitHostPort(listener.Addr().String())
	return port, err
}

func (r router) start(ctx context.Context, engine string) (_ *running, err error) {
	var ports [2]string
	for i := range ports {
		if ports[i], err = freePort(); err != nil {
			return nil, err
		}
	}
	p := &running{address: "127.0.0.1:" + ports[0]}
	if p.dir, err = os.MkdirTemp("", "muster-cost"); err != nil {
		return nil, err
	}
	fill := strings.NewReplacer("{port}", ports[0], "{port2}", ports[1], "{engine}", engine, "{dir}", p.dir).Replace
	if err = p.launch(r, fill); err == nil {
		err = p.awaitReady(ctx)
	}
	if err != nil {
		log, _ := os.ReadFile(filepath.Join(p.dir, "log")) // there is none if it never started
		p.stop()
		return nil, fmt.Errorf("%w\n%s", err, log[max(len(log)-1000, 0):])
	}
	return p, nil
}

func (p *running) launch(r router, fill func(string) string) error {
	if err := os.WriteFile(filepath.Join(p.dir, "config"), []byte(fill(r.config)), 0o600); err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(p.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	command := exec.Command(r.command[0])
	for _, argument := range r.command[1:] {
		command.Args = append(command.Args, fill(argument))
	}
	command.Stdout, command.Stderr = log, log
	if err := command.Start(); err != nil {
		return err
	}
	p.command = command
	p.process, err = process.NewProcess(int32(command.Process.Pid))
	return err
}

func (p *running) awaitReady(ctx context.Context) (err error) {
	for end := time.Now().Add(30 * time.Second); ctx.Err() == nil && time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		if _, err = smallCall.drive(ctx, p.address, 200*time.Millisecond); err == nil {
			break
		}
	}
	return err
}

func (p *running) stop() {
	if p.command != nil {
		_ = p.command.Process.Signal(syscall.SIGKILL)
		_ = p.command.Wait() // it reports the kill
	}
	_ = os.RemoveAll(p.dir)
}

// cpuPerUnit is the router's user and system time, in microseconds, for each
// unit of the work.
func (p *running) cpuPerUnit(ctx context.Context, w work, period time.Duration) (float64, error) {
	before, err := p.process.Times()
	if err != nil {
		return 0, err
	}
	units, err := w.drive(ctx, p.address, period)
	if err != nil {
		return 0, err
	}
	after, err := p.process.Times()
	if err != nil {
		return 0, err
	}
	return (after.User + after.System - before.User - before.System) * 1e6 / float64(units), nil
}

// memoryPerStream is the growth of the router's resident memory, in KB, for each
// of n open streams.
func (p *running) memoryPerStream(ctx context.Context, n int) (float64, error) {
	before, err := p.process.MemoryInfo()
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	opening, ctx := errgroup.WithContext(ctx)
	opening.SetLimit(128)
	clients := make([]*client, n)
	defer func() {
		for _, c := range clients {
			if c != nil {
				_ = c.conn.Close()
			}
		}
	}()
	for i := range clients {
		opening.Go(func() (err error) {
			if err = ctx.Err(); err == nil {
				clients[i], err = hold(p.address)
			}
			return err
		})
	}
	if err := opening.Wait(); err != nil {
		return 0, fmt.Errorf("open %d streams: %w", n, err)
	}
	after, err := p.process.MemoryInfo()
	if err != nil {
		return 0, err
	}
	return (float64(after.RSS) - float64(before.RSS)) / 1024 / float64(n), nil
}
