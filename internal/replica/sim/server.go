package sim

import (
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// ErrCrashed is how Run and Serve end after a prompt held Options.Poison.
var ErrCrashed = errors.New("the simulated replica crashed on a poison prompt")

// Server is one simulated replica behind the OpenAI protocol. Its text is a
// function of its model, its weights and the text before it, so an answer
// that is cut and continued elsewhere equals the uninterrupted one.
type Server struct {
	options Options
	seed    digest
	readyAt time.Time
	pacer   pacer
	routes  *http.ServeMux
	crashed chan struct{}
	// promptTokens counts those that have been prefilled or found cached, and cachedTokens the latter.
	promptTokens, cachedTokens atomic.Int64

	mu          sync.Mutex
	faults      Faults
	changed     chan struct{} // closed and replaced when faults change
	pausedUntil time.Time
	stats       Stats
	open        int      // requests held, probes included
	memory      []string // see Options.KeepState
}

// New returns a replica that generates once Run or Serve is called.
func New(options Options) *Server {
	options = options.withDefaults()
	s := &Server{
		options: options,
		seed:    emptyDigest.add(options.Model + "\n" + options.Weights + "\n"),
		readyAt: time.Now().Add(options.StartupDelay),
		crashed: make(chan struct{}, 1),
		faults:  options.Faults,
		changed: make(chan struct{}),
	}
	if options.ServiceTime > 0 {
		s.pacer = &slotPacer{server: s, slots: make(chan struct{}, options.Slots)}
	} else {
		s.pacer = newStepPacer(s)
	}
	s.routes = s.newRoutes()
	return s
}

// Run generates until ctx ends, and then returns nil, or until a crash.
func (s *Server) Run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	wg.Go(func() { s.pacer.run(ctx) })
	select {
	case <-ctx.Done():
		return nil
	case <-s.crashed:
		return ErrCrashed
	}
}

// Serve is Run with the replica on listener. Like a real engine at SIGTERM it
// does not drain: at the end it closes every connection, cutting its streams.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// Real engines close an idle connection after 5 s, which routers must survive.
	server := &http.Server{Handler: s, ReadHeaderTimeout: time.Minute, IdleTimeout: 5 * time.Second}
	served := make(chan error, 1)
	go func() {
		served <- server.Serve(listener)
		cancel()
	}()
	runErr := s.Run(ctx)
	_ = server.Close()
	if err := <-served; !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve the simulated replica: %w", err)
	}
	return runErr
}

// ServeHTTP answers one request.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Server", Owner)
	switch {
	case time.Now().Before(s.readyAt):
		writeError(w, r, http.StatusServiceUnavailable, "loading model")
	case r.URL.Path != "/health" && !s.authorized(r):
		writeError(w, r, http.StatusUnauthorized, "invalid API key")
	default:
		r.Body = http.MaxBytesReader(w, r.Body, maxBodyBytes)
		s.routes.ServeHTTP(w, r)
	}
}

func (s *Server) authorized(r *http.Request) bool {
	key := s.options.APIKey
	return key == "" || subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+key)) == 1
}

// Stats returns the request counts so far.
func (s *Server) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stats
}

// SetFaults replaces the faults in force; the zero value clears them all.
func (s *Server) SetFaults(f Faults) {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.changed)
	s.faults, s.changed = f, make(chan struct{})
}

func (s *Server) currentFaults() (Faults, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.faults, s.changed
}

// awaitUnhung blocks while the replica hangs or pauses, and reports whether ctx is live.
func (s *Server) awaitUnhung(ctx context.Context) bool {
	for ctx.Err() == nil {
		faults, changed := s.currentFaults()
		s.mu.Lock()
		paused := time.Until(s.pausedUntil)
		s.mu.Unlock()
		var resumed <-chan time.Time
		if paused > 0 {
			resumed = time.After(paused)
		} else if !faults.Hang {
			return true
		}
		select {
		case <-resumed:
		case <-changed:
		case <-ctx.Done():
		}
	}
	return false
}
