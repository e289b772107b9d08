package sim

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"time"
)

// inference wraps a handler that generates, with the counting and refusals
// that all of them share. The handler reports whether its client left early.
func (s *Server) inference(handle func(http.ResponseWriter, *http.Request) (abandoned bool)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		probe := r.UserAgent() == ProbeAgent
		if status, message := s.admit(probe); status != http.StatusOK {
			_, _ = io.Copy(io.Discard, r.Body)
			writeError(w, r, status, message)
			return
		}
		s.release(probe, handle(w, r))
	}
}

func (s *Server) admit(probe bool) (status int, message string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if probe {
		s.stats.Probes++
	} else {
		s.stats.Seen++
	}
	switch {
	case s.faults.FailRequests && !probe:
		return http.StatusInternalServerError, "simulated failure"
	case s.faults.QueueFull && !probe, s.open >= s.options.Slots+s.options.MaxQueue:
		return http.StatusServiceUnavailable, "the request queue is full"
	}
	s.open++
	if !probe {
		s.stats.Held++
		s.stats.MostHeld = max(s.stats.MostHeld, s.stats.Held)
	}
	return http.StatusOK, ""
}

func (s *Server) release(probe, abandoned bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open--
	if probe {
		return
	}
	s.stats.Held--
	if abandoned {
		s.stats.Abandoned++
	}
}

// readBody decodes the request's body, or answers 400 and reports false. It
// reads to the end, which is what lets net/http notice a client that leaves.
func readBody[T any](w http.ResponseWriter, r *http.Request, into *T) bool {
	body, err := io.ReadAll(r.Body)
	if err == nil {
		err = json.Unmarshal(body, into)
	}
	if err != nil {
		writeError(w, r, http.StatusBadRequest, "invalid request body: "+err.Error())
	}
	return err == nil
}

func (s *Server) chat(w http.ResponseWriter, r *http.Request) bool {
	body := &request{chat: true}
	return readBody(w, r, body) && s.generate(w, r, body, openAI)
}

func (s *Server) completions(w http.ResponseWriter, r *http.Request) bool {
	body := &request{}
	return readBody(w, r, body) && s.generate(w, r, body, openAI)
}

// dialect writes a reply in the shapes of one protocol.
type dialect interface {
	greet()  // opens the stream, once
	deltas() // streams what is new
	end()    // ends the stream
	whole()  // answers a request that does not stream
}

func openAI(r *reply) dialect { return r }

func (s *Server) generate(w http.ResponseWriter, r *http.Request, body *request, speak func(*reply) dialect) (abandoned bool) {
	if s.options.EmbeddingsOnly {
		writeError(w, r, http.StatusNotImplemented, "this model only computes embeddings")
		return false
	}
	if err := body.validate(); err != nil {
		writeError(w, r, http.StatusBadRequest, err.Error())
		return false
	}
	if s.holds(body, s.options.PauseOn) {
		s.mu.Lock()
		s.pausedUntil = time.Now().Add(s.options.PauseFor)
		s.mu.Unlock()
	}
	if s.holds(body, s.options.Poison) {
		signal(s.crashed)
		<-r.Context().Done()
		return false
	}
	a, err := s.plan(body)
	if err != nil {
		writeError(w, r, http.StatusBadRequest, err.Error())
		return false
	}

	body.ReturnIDs = body.ReturnIDs && !s.options.NoTokenIDs
	out := newReply(w, body, a, s.options.Model)
	spoken := speak(out)
	if body.Stream && s.options.EarlyRole {
		spoken.greet()
		out.flush()
	}
	switch {
	case !s.follow(r.Context(), out, spoken):
		return true
	case body.Stream:
		spoken.end()
	default:
		spoken.whole()
	}
	return false
}

func (s *Server) holds(r *request, trigger string) bool {
	return trigger != "" && strings.Contains(s.prompted(r), trigger)
}

// follow produces the answer as the pacer allows, streaming it if asked, and
// reports whether it got to the end. All n choices share one sequence.
func (s *Server) follow(ctx context.Context, out *reply, spoken dialect) bool {
	a, stream := out.answer, out.request.Stream
	j := newJob(a.prompt, a.tokens)
	defer s.pacer.submit(j)()

	var keepAlive <-chan time.Time
	if stream && s.options.KeepAlive > 0 {
		keepAlive = time.Tick(s.options.KeepAlive)
	}
	for sent := 0; ; out.flush() {
		select {
		case <-ctx.Done():
			return false
		case <-keepAlive:
			out.write(": keep-alive\n\n")
			continue
		case <-j.wake:
		}
		done := j.done.Load()
		tokens := int(j.tokens.Load())
		out.cached = int(j.cached.Load())
		if stream {
			spoken.greet()
		}
		for chunk := s.options.TokensPerChunk; sent+chunk <= tokens || done && sent < tokens; {
			sent += chunk
			if a.advance(sent); stream {
				spoken.deltas()
			}
		}
		if done { // An answer that has nothing left to say still takes a step.
			a.advance(a.tokens)
		}
		// A stop string ends the work early; otherwise the slot is held to the end.
		if done || a.finished() && sent < a.tokens {
			return true
		}
	}
}
