package route

import (
	"bytes"
	"net/http"
	"strconv"
	"sync"
	"time"

	"muster/internal/traffic/wire"
)

// A keepAlive writes to a stream's client while the request's own goroutine has
// nothing for it: in the queue, during a prefill, and between two replicas. The
// first one commits the response to status 200.
//
// Its timer has the client's writer from keepWaiting until hush, which the
// writer itself calls before the request's goroutine can use it.
type keepAlive struct {
	// armed belongs to the request's goroutine, which needs no lock while it is unset.
	armed bool

	mu    sync.Mutex
	timer *time.Timer
	// beat is what the timer sends, and nil while it may not.
	beat []byte
	// headless is set while no head has been written, and opened once the timer has written one.
	headless, opened bool
	// replica and wait are for that head.
	replica string
	wait    time.Duration
}

// keepWaiting starts the keep-alives of a stream, or tells them of its latest replica.
func (x *exchange) keepWaiting() {
	stream := x.stream
	if !x.record.Stream {
		return
	} else if stream == nil {
		if stream = x.call.Stream(); stream == nil {
			return
		}
	}
	k := &x.client.alive
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.replica, k.wait = x.record.Replica, x.record.Wait; k.armed {
		return
	}
	k.armed, k.beat, k.headless = true, stream.AppendKeepAlive(nil), !x.committed() && !k.opened
	if own := x.route.KeepAlive; own != nil {
		k.beat = append(own(x.request.Header), k.beat...)
	}
	due := x.router.options.Limits.KeepAlive
	if k.headless {
		due -= time.Since(x.record.Arrived)
	}
	if k.timer != nil {
		k.timer.Reset(due)
		return
	}
	id, kind := x.record.ID, x.streamType(stream)
	k.timer = time.AfterFunc(due, func() { x.client.sendKeepAlive(id, kind, x.router.options.Limits.KeepAlive) })
}

const jsonLines = "application/x-ndjson"

func (x *exchange) streamType(stream wire.Stream) string {
	if x.overPath != "" || stream.Framing() == wire.NDJSON {
		return jsonLines
	}
	return "text/event-stream"
}

func (c *clientWriter) sendKeepAlive(id, contentType string, every time.Duration) {
	k := &c.alive
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.beat == nil {
		return
	}
	if k.headless {
		k.headless, k.opened = false, true
		header := c.ResponseWriter.Header()
		header.Set("Content-Type", contentType)
		header.Set("Cache-Control", "no-cache")
		header.Set("X-Accel-Buffering", "no") // or nginx would keep them from the client
		header.Set(RequestIDHeader, id)
		if k.replica != "" {
			header.Set(ReplicaHeader, k.replica)
			header.Set(WaitHeader, strconv.FormatInt(k.wait.Milliseconds(), 10))
		}
		c.WriteHeader(http.StatusOK)
		c.watch(c.timeout)
	}
	if c.write(k.beat) == nil { // A failed write ends the request's context.
		k.timer.Reset(every)
	}
}

// hush takes the writer back from the timer, and waits for a keep-alive that is under way.
func (k *keepAlive) hush() {
	if !k.armed {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.armed, k.beat = false, nil
	k.timer.Stop()
}

// keptAlive ends the keep-alives, and reports whether they have taken the response's head.
func (x *exchange) keptAlive() bool {
	x.client.alive.hush()
	return x.client.alive.opened
}

// refuseLate ends with an event a stream that has had only keep-alives.
func (x *exchange) refuseLate(e *wire.Error) {
	var events []byte
	if write := x.route.StreamRefusal; write != nil {
		events = write(e, x.request.Header)
	}
	if events == nil {
		events = x.call.Stream().AppendError(nil, e)
	}
	x.record.Status = e.Status
	_ = x.client.sendLast(events) // a client that has left needs no error
}

// deliverLate ends such a stream with a reply that came in one piece, as Ollama's
// does when it is asked only to load a model. That is a line like any other.
func (x *exchange) deliverLate(body []byte) {
	if body = bytes.TrimSpace(body); x.streamType(x.call.Stream()) != jsonLines || bytes.ContainsRune(body, '\n') {
		x.refuse(wire.Errorf(http.StatusBadGateway, "answer_cut", "replica %s answered in one piece, after the stream had begun; send the request with \"stream\": false", x.record.Replica))
		return
	}
	x.record.Status = http.StatusOK
	if x.client.sendLast(append(body, '\n')) != nil {
		x.noteClientLeft()
	}
}
