package kube

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"muster/internal/record/lead"
	"muster/internal/replica/fleet"
)

// The lead is lost after each method has begun: during its read, or while the
// API server asks for its first write again.
func TestNoWriteIsSentOnceItsFenceForbidsIt(t *testing.T) {
	errDeposed := errors.New("deposed")
	for name, c := range map[string]struct {
		lostAt string
		writes int32
		do     func(ctx context.Context, s *scene, to fleet.Spec) error
	}{
		"roll":   {http.MethodGet, 0, func(ctx context.Context, s *scene, to fleet.Spec) error { return s.Roll(ctx, s.declared.Spec, to) }},
		"retry":  {http.MethodPatch, 1, func(ctx context.Context, s *scene, to fleet.Spec) error { return s.Roll(ctx, s.declared.Spec, to) }},
		"canary": {http.MethodGet, 0, func(ctx context.Context, s *scene, to fleet.Spec) error { return s.StartCanary(ctx, to, time.Hour) }},
		"scale":  {http.MethodGet, 0, func(ctx context.Context, s *scene, _ fleet.Spec) error { return s.Scale(ctx, 2, nil) }},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			deployment, _ := json.Marshal(s.deployment)
			var lost atomic.Bool
			var writes atomic.Int32
			api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				lost.CompareAndSwap(false, r.Method == c.lostAt)
				w.Header().Set("Content-Type", "application/json")
				if r.Method == http.MethodGet {
					_, _ = w.Write(deployment) // As a list of autoscalers, it is empty.
					return
				}
				writes.Add(1)
				w.Header().Set("Retry-After", "0")
				w.WriteHeader(http.StatusTooManyRequests)
			}))
			defer api.Close()
			var err error
			if s.client, err = newClient(&rest.Config{Host: api.URL}, "llm"); err != nil {
				t.Fatal(err)
			}
			to := s.declared.Spec
			to.Image = "engine:2"
			err = c.do(lead.WithFence(t.Context(), func() error {
				if lost.Load() {
					return errDeposed
				}
				return nil
			}), s, to)
			if !errors.Is(err, errDeposed) || errors.Is(err, fleet.ErrAway) || writes.Load() != c.writes {
				t.Errorf("%d writes were sent, want %d; the error is %v", writes.Load(), c.writes, err)
			}
		})
	}
}

func TestAnEvictionWaitsForItsBudgetToCatchUp(t *testing.T) {
	s := newScene(t)
	s.put("1", "a", "10.0.0.1")
	var asked atomic.Int32
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if asked.Add(1) == 1 {
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		s.vanish("1")
		w.WriteHeader(http.StatusCreated)
	}))
	defer api.Close()
	s.pods["1"].Namespace = "llm"
	var err error
	if s.client, err = newClient(&rest.Config{Host: api.URL}, "llm"); err != nil {
		t.Fatal(err)
	}
	if err := s.Evict(t.Context(), "a"); err != nil || asked.Load() != 2 {
		t.Errorf("after %d calls the eviction gives %v", asked.Load(), err)
	}
}
