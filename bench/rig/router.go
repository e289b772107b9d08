package rig

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Setup says which router to start, and before what.
type Setup struct {
	Name string
	// Replicas are hosts and ports that are already healthy.
	Replicas []string

	// Flags are added to muster's serve.
	Flags []string
	// State is muster's state folder; by default an empty one.
	State string
	// Children is how many replicas muster itself starts, with Command.
	Children int
	Command  []string

	// Policy is a gateway's.
	Policy string
	// Timeout is how long HAProxy and nginx let a replica be silent; by default 10 minutes.
	Timeout time.Duration
	// Lean spares HAProxy the copy of each request that its retries need.
	Lean bool
	// TLS has muster, HAProxy or nginx serve clients over TLS.
	TLS bool
}

// Label is the router's name, with its policy if that was chosen.
func (s Setup) Label() string {
	if s.Policy == "" {
		return s.Name
	}
	return fmt.Sprintf("%s, `%s`", s.Name, s.Policy)
}

// Router is a running router.
type Router struct {
	*Process
	Setup
	// Clients is the host and port for inference, after "https://" if it has TLS.
	Clients string
}

// StartRouter returns once the router has all its replicas in rotation, and has
// been sent no inference. The caller must Close it.
func (g *Rig) StartRouter(ctx context.Context, s Setup) (*Router, error) {
	port, err := freePort()
	if err != nil {
		return nil, err
	}
	port2, err := freePort()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(g.Dir, s.Name)
	if err != nil {
		return nil, err
	}
	tlsPort, err := freePort()
	if err == nil && s.TLS {
		err = writeCertificate(filepath.Join(dir, "tls.pem"))
	}
	if err != nil {
		return nil, err
	}
	s.State = cmp.Or(s.State, filepath.Join(dir, "state"))
	l, err := g.launchOf(s)
	if err != nil {
		return nil, err
	}
	values := strings.NewReplacer("{port}", port, "{port2}", port2, "{tls}", tlsPort, "{dir}", dir)
	if err := os.WriteFile(filepath.Join(dir, "config"), []byte(values.Replace(l.config)), 0o600); err != nil {
		return nil, err
	}
	r := &Router{Process: g.newProcess(port, fill(l.command, values)), Setup: s}
	if r.Clients = r.Address; s.TLS {
		r.Clients = "https://127.0.0.1:" + tlsPort
	}
	if s.Children > 0 {
		r.argv = slices.Concat(r.argv, []string{"--replicas", strconv.Itoa(s.Children), "--"}, s.Command)
	}
	if err := r.start(); err != nil {
		return nil, err
	}
	if err := r.AwaitServing(ctx); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (g *Rig) launchOf(s Setup) (launch, error) {
	switch s.Name {
	case Muster:
		binary, err := g.Binary()
		return launch{command: slices.Concat(
			[]string{binary, "serve", "--dir", s.State, "--listen", "127.0.0.1:{port}", "--admin", "127.0.0.1:{port2}"},
			strings.Fields(s.each(" --replica http://{address}")+s.ifTLS(" --listen 127.0.0.1:{tls} --tls-cert {dir}/tls.pem --tls-key {dir}/tls.pem")), s.Flags)}, err
	case HAProxy:
		return s.haproxy(), nil
	case Nginx:
		return s.nginx(), nil
	case SMG:
		// By default it reads the replicas' load only every 10 s, and may refuse past 4,096 requests.
		return s.gateway(SMG + " launch --disable-tokenizer-autoload --load-monitor-interval 1 --max-concurrent-requests 0"), nil
	case VLLMRouter:
		return s.gateway(VLLMRouter), nil
	default:
		return launch{}, fmt.Errorf("there is no router named %q", s.Name)
	}
}

// AwaitServing waits until every replica is in rotation, as far as the router tells.
func (r *Router) AwaitServing(ctx context.Context) error {
	if r.Name == HAProxy || r.Name == Nginx {
		return r.awaitHealth(ctx)
	}
	return r.Await(ctx, func() error {
		serving, err := r.serving(ctx)
		if want := len(r.Replicas) + r.Children; err == nil && serving != want {
			return fmt.Errorf("%s replicas serve", Of(serving, want))
		}
		return err
	})
}

func (r *Router) serving(ctx context.Context) (int, error) {
	if r.Name != Muster {
		workers, err := r.Call(ctx, http.MethodGet, "/workers", "")
		return strings.Count(workers, `"is_healthy":true`), err
	}
	status, err := r.Status(ctx)
	if err != nil || len(status.Pools) == 0 {
		return 0, err
	}
	return status.Pools[0].Serving, nil
}

// Close ends the router, and any replicas that it started.
func (r *Router) Close() {
	if r.Children > 0 {
		r.Stop() // they would outlive a kill
	}
	r.Kill()
}
