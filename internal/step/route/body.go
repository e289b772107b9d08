package route

import (
	"bytes"
	"compress/gzip"
	"container/list"
	"errors"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"

	"muster/internal/traffic/wire"
)

const (
	// While memory is plentiful, trustedRead is set aside on the word of a
	// Content-Length. Otherwise a body starts with leastRead.
	trustedRead = 1 << 20
	leastRead   = 1 << 10
	// slowUpload is the age from which a body that is still coming gives way to others.
	slowUpload = time.Second
	// maxWindow is what HTTP allows zstd, and unpackers how many bodies are unpacked at once.
	maxWindow = 8 << 20
	unpackers = 8
)

// readBody reads the whole request body into x.body, and unpacks it.
func (x *exchange) readBody() *wire.Error {
	encoding := strings.ToLower(first(x.request.Header, "Content-Encoding"))
	if encoding != "" && encoding != "identity" && encoding != "gzip" && encoding != "zstd" {
		x.client.Header().Set("Accept-Encoding", "zstd, gzip")
		return wire.Errorf(http.StatusUnsupportedMediaType, "compressed_body", "muster does not read a body with Content-Encoding %.20q; send it uncompressed, or in gzip or zstd", encoding)
	}
	refusal := x.fill(x.request.Body, x.request.ContentLength)
	if x.upload != nil {
		refusal = x.endUpload(refusal)
	}
	if refusal != nil || encoding == "" || encoding == "identity" {
		return refusal
	}
	return x.unpack(encoding)
}

// fill reads into x.body what has a length, or -1. Only the request's own body can be slow.
func (x *exchange) fill(from io.Reader, length int64) *wire.Error {
	limits := x.router.options.Limits
	for extended := 0; ; {
		have := len(x.body.bytes)
		if max(int64(have), length) > limits.Body {
			return wire.Errorf(http.StatusRequestEntityTooLarge, "body_too_large", "the request body is over the limit of %d bytes; the operator can raise it with --max-body", limits.Body)
		}
		if have == cap(x.body.bytes) && !x.grow(&x.body, x.router.memory.nextRead(have, length)) {
			return outOfMemory()
		}
		n, err := from.Read(x.body.bytes[have:cap(x.body.bytes)])
		have += n
		x.body.bytes = x.body.bytes[:have]
		switch {
		case int64(have) > limits.Body:
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, os.ErrDeadlineExceeded):
			return wire.Errorf(http.StatusRequestTimeout, "slow_sender", "the request body stopped coming after %d bytes; send at least 64 KB every %v", have, limits.ClientTimeout)
		case err != nil:
			return wire.Errorf(http.StatusBadRequest, "broken_body", "the request body broke off after %d bytes", have)
		case from != io.Reader(x.request.Body):
		case x.upload == nil:
			x.upload = x.router.uploads.begin(&x.client.control)
		case have-extended >= stride:
			extended = have
			x.router.uploads.extend(x.upload, limits.ClientTimeout)
		}
	}
}

func outOfMemory() *wire.Error {
	return wire.Errorf(http.StatusServiceUnavailable, "out_of_memory", "the router holds as many request bodies as it may; try again shortly")
}

// nextRead is how much more room a body gets. Lengths that are only claimed
// take at most a quarter of the memory; past that, a body gets what it has filled.
func (m *memory) nextRead(have int, length int64) int {
	if length < 0 {
		return max(have, 4*leastRead)
	}
	left := max(length-int64(have), 1)
	if n := min(left, int64(max(3*have, trustedRead))); m.used.Load()+n <= m.limit/4 {
		return int(n)
	}
	return int(min(left, int64(max(have, leastRead))))
}

// unpack replaces x.body with what it holds, within the limits of any body.
func (x *exchange) unpack(encoding string) *wire.Error {
	x.router.unpacking <- struct{}{} // held only while the processor works
	defer func() { <-x.router.unpacking }()
	packed := x.body
	defer x.router.memory.free(&packed)
	x.body = buffer{}
	var plain io.Reader
	var err error
	if encoding == "gzip" {
		plain, err = gzip.NewReader(bytes.NewReader(packed.bytes))
	} else {
		var decoder *zstd.Decoder
		if decoder, err = zstd.NewReader(bytes.NewReader(packed.bytes), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow)); err == nil {
			defer decoder.Close()
		}
		plain = decoder
	}
	if err == nil {
		if refusal := x.fill(plain, -1); refusal == nil || refusal.Code != "broken_body" {
			return refusal
		}
	}
	return wire.Errorf(http.StatusBadRequest, "broken_body", "the request body is not whole %s, as Content-Encoding says, or needs a window of more than 8 MB; send it uncompressed", encoding)
}

// uploads lists the bodies that are still coming, oldest first. When memory is
// spent they give way, so that senders who stall cannot keep it from the others.
type uploads struct {
	mu   sync.Mutex
	open list.List
}

type transfer struct {
	began   time.Time
	control *http.ResponseController
	// place is nil once it has been cut, and freed is closed when its memory then is.
	place *list.Element
	freed chan struct{}
}

func (u *uploads) begin(control *http.ResponseController) *transfer {
	u.mu.Lock()
	defer u.mu.Unlock()
	up := &transfer{began: time.Now(), control: control}
	up.place = u.open.PushBack(up)
	return up
}

func (u *uploads) extend(up *transfer, by time.Duration) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if up.place != nil {
		_ = up.control.SetReadDeadline(time.Now().Add(by)) // fails only on a closed connection
	}
}

// slowestLocked returns the upload that would give way, or nil.
func (u *uploads) slowestLocked() *transfer {
	if front := u.open.Front(); front != nil {
		if up := front.Value.(*transfer); time.Since(up.began) >= slowUpload {
			return up
		}
	}
	return nil
}

// cut ends the slowest upload, if it is older than own, and returns what to wait
// for. An upload so waits only for older ones, and no two for each other.
func (u *uploads) cut(own *transfer) (freed <-chan struct{}) {
	u.mu.Lock()
	defer u.mu.Unlock()
	up := u.slowestLocked()
	if up == nil || up == own || own != nil && own.place == nil {
		return nil
	}
	u.open.Remove(up.place)
	up.place, up.freed = nil, make(chan struct{})
	_ = up.control.SetReadDeadline(time.Unix(1, 0)) // fails only on a closed connection
	return up.freed
}

func (x *exchange) endUpload(refusal *wire.Error) *wire.Error {
	u, up := &x.router.uploads, x.upload
	x.upload = nil
	u.mu.Lock()
	defer u.mu.Unlock()
	if up.place != nil {
		u.open.Remove(up.place)
		return refusal
	}
	x.router.memory.free(&x.body)
	close(up.freed)
	return wire.Errorf(http.StatusRequestTimeout, "slow_sender", "the request body came too slowly while the router was short of memory; send it again")
}

// grow is memory.grow, with the room that slow uploads can give.
func (x *exchange) grow(b *buffer, n int) bool {
	for !x.router.memory.grow(b, n) {
		freed := x.router.uploads.cut(x.upload)
		if freed == nil {
			return false
		}
		select {
		case <-freed:
		case <-x.request.Context().Done():
			return false
		}
	}
	return true
}

// full says why the router would now refuse even a small request, or returns nil.
func (r *Router) full() *wire.Error {
	if r.server.Full() {
		return tooManyConnections()
	}
	r.uploads.mu.Lock()
	defer r.uploads.mu.Unlock()
	if r.memory.used.Load() > r.memory.limit-min(stride, r.memory.limit/2) && r.uploads.slowestLocked() == nil {
		return outOfMemory()
	}
	return nil
}

func tooManyConnections() *wire.Error {
	return wire.Errorf(http.StatusServiceUnavailable, "too_many_connections", "the router is answering on as many connections as it may; try again shortly, or have the operator raise its limit on open files or add a router")
}
