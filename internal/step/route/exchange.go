package route

import (
	"errors"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"muster/internal/base/slo"
	"muster/internal/record/telemetry"
	"muster/internal/replica/pool"
	"muster/internal/replica/schedule"
	"muster/internal/step/route/keys"
	"muster/internal/traffic/h1/upstream"
	"muster/internal/traffic/wire"
)

// maxKeptScratch keeps one huge request from bloating the pool of scratch space.
const maxKeptScratch = 32 << 10

// An exchange is one client request, from its arrival to its record.
type exchange struct {
	router  *Router
	route   route
	request *http.Request
	client  clientWriter
	record  telemetry.Request
	caller  keys.Caller

	backend *backend
	// claim is how the pool came by the client's name for the model.
	claim claim
	// dropped names the request's fields that no engine gets.
	dropped []string
	// credential is the Authorization header that the latest replica got.
	credential string
	body       buffer
	// loaded is the size of what the store has added to the body.
	loaded int64
	// upload is set while the body is coming, if it takes more than one read.
	upload *transfer
	// overPath, if set, is the route that the call is put to in place of its own.
	overPath string
	call     wire.Call
	// translatable is the call again, if it can go over chat.
	translatable wire.Translatable
	// beforeEnd, if set, has a whole answer before the client has its end, and may refuse it.
	beforeEnd func() *wire.Error
	*scratch

	// stream is set once a replica has begun to stream, and streaming once the
	// client has been sent some of it.
	stream    wire.Stream
	streaming bool
	// kept is the memory that is set aside for what the stream keeps.
	kept int
	// head and reply are the latest replica's response, while it is held back.
	head  head
	reply buffer

	firstOutput, lastOutput time.Time
}

type head struct {
	status int
	fields []upstream.Field
}

type scratch struct {
	blocks []uint64
	header []byte
	// response is the latest replica's, and backs the exchange's head.
	response upstream.Response
	// out is what the client is to get next.
	out []byte
}

var spareScratch = sync.Pool{New: func() any { return new(scratch) }}

func (r *Router) newExchange(w http.ResponseWriter, request *http.Request, route route) *exchange {
	return &exchange{
		router: r, route: route, request: request, caller: keys.Caller{Name: keys.Anonymous, ID: keys.Anonymous},
		client: clientWriter{ResponseWriter: w, control: *http.NewResponseController(w), timeout: r.options.Limits.ClientTimeout},
		record: telemetry.Request{ID: requestID(request.Header), Route: request.URL.Path, Arrived: time.Now()},
	}
}

// infer serves a route that goes to a replica.
func (x *exchange) infer() {
	x.scratch = spareScratch.Get().(*scratch)
	defer x.close()
	release, admitted := x.admit()
	defer release()
	if !admitted {
		return
	}
	switch refusal := x.read(); {
	case refusal == nil:
	case refusal.Status == http.StatusRequestEntityTooLarge:
		x.refuseUnread(refusal)
		return
	case refusal.Code == outOfMemory().Code:
		if pools := x.usableBackends(); len(pools) == 1 { // the body that names one was not read
			x.record.Pool = pools[0].Pool.Name()
		}
		x.refuseUnread(refusal)
		return
	default:
		x.refuse(refusal)
		return
	}
	if x.route.Stored {
		x.runStored()
		return
	}
	x.run(x.poolRequest())
}

// admit checks the caller's key, and refuses the request if that fails. Either way,
// call release when the request ends.
func (x *exchange) admit() (release func(), admitted bool) {
	guard := x.router.options.Guard
	if guard == nil {
		return func() {}, true
	}
	var err error
	if x.caller, release, err = guard.Admit(clientKey(x.request.Header)); err != nil {
		x.refuse(x.denied(err))
	}
	return release, err == nil
}

// read checks the request and finds its pool.
func (x *exchange) read() (refusal *wire.Error) {
	if refusal = x.readBody(); refusal != nil {
		return refusal
	}
	if x.call, refusal = x.route.Read(first(x.request.Header, "Content-Type"), x.body.bytes); refusal != nil {
		return refusal
	}
	x.translatable, _ = x.call.(wire.Translatable)
	request := x.call.Request()
	x.record.Stream = request.Stream
	if refusal = x.choosePool(request.Model); refusal != nil && refusal.Status == http.StatusNotFound {
		for _, b := range x.usableBackends() { // It may be an adapter that has just been loaded.
			b.Pool.Relist(x.request.Context())
		}
		refusal = x.choosePool(request.Model)
	}
	if refusal != nil {
		return refusal
	}
	x.record.Pool = x.backend.Pool.Name()
	if x.router.server.Full() {
		return tooManyConnections()
	}
	if refusal = x.suitEngine(); refusal != nil {
		return refusal
	}
	return x.screen(x.call.Request())
}

// poolRequest notes the request's arrival, and describes it to the pool.
func (x *exchange) poolRequest() pool.Request {
	options := &x.router.options
	if options.Arrived != nil && !x.caller.Synthetic {
		options.Arrived(x.record.Pool)
	}
	x.record.ClientTraceparent = first(x.request.Header, "Traceparent")
	if x.record.Traceparent = x.record.ClientTraceparent; options.Traceparent != nil {
		x.record.Traceparent = options.Traceparent(x.record.ClientTraceparent)
	}
	prompt := schedule.HashPrompt(x.blocks, x.call.Request().Prompt...)
	if x.claim == byListing || x.claim == noClaim { // every other name means the pool's model
		prompt = prompt.For(x.call.Request().Model)
	}
	x.blocks, x.record.Blocks, x.record.PromptBytes = prompt.Blocks, prompt.Blocks, prompt.Bytes
	request := pool.Request{
		Caller: x.caller.ID, Priority: x.caller.Priority, Synthetic: x.caller.Synthetic,
		Prompt: prompt, BodyBytes: len(x.body.bytes) + int(x.loaded), Stream: x.record.Stream, Arrived: x.record.Arrived,
		MayPause: x.call.Request().Tools, Model: x.call.Request().Model,
	}
	if name := x.call.Request().SessionName(x.request.Header); name != nil {
		request.Hint = schedule.HashHint(append([]byte(x.caller.ID+" "), name...)) // No caller can name another's session.
	}
	if x.caller.Synthetic {
		request.Pin, request.PinsFirst = strings.CutSuffix(first(x.request.Header, ReplicaHeader), ThenAnyReplica)
	}
	return request
}

// close hands in the record and frees what the exchange holds.
func (x *exchange) close() {
	x.client.unwatch()
	if observe := x.router.options.Observe; observe != nil {
		x.completeRecord()
		observe(&x.record)
	}
	x.router.memory.free(&x.body)
	x.router.memory.free(&x.reply)
	if x.out = x.out[:0]; cap(x.out)+cap(x.header)+8*cap(x.blocks) <= maxKeptScratch {
		spareScratch.Put(x.scratch)
	}
}

func (x *exchange) completeRecord() {
	record, sample := &x.record, &x.record.Sample
	record.Caller, record.Synthetic = x.caller.Name, x.caller.Synthetic
	if x.streaming {
		x.noteUsage(x.stream.Usage())
	}
	sample.E2E = time.Since(record.Arrived)
	sample.TTFT = sample.E2E
	if !x.firstOutput.IsZero() {
		sample.TTFT = x.firstOutput.Sub(record.Arrived)
		if sample.OutputTokens > 1 {
			sample.TPOT = x.lastOutput.Sub(x.firstOutput) / time.Duration(sample.OutputTokens-1)
		}
	}
}

func (x *exchange) noteUsage(usage wire.Usage) {
	x.record.Sample.InputTokens, x.record.Sample.OutputTokens = usage.InputTokens, usage.OutputTokens
	x.record.CachedTokens = usage.CachedTokens
}

// noteFailure records an answer that is not whole.
func (x *exchange) noteFailure(status int, code string) {
	record := &x.record
	record.Error, record.Sample.Outcome = code, slo.Failed
	if overloaded(status) && !x.committed() {
		record.Sample.Outcome = slo.Refused
	}
	record.ClientFault = status < 500 && status != http.StatusTooManyRequests || code == "rate_limited" || code == "engine_rejected"
}

func overloaded(status int) bool {
	return status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable
}

func (x *exchange) denied(err error) *wire.Error {
	if limit, ok := errors.AsType[*keys.LimitError](err); ok {
		x.retryAfter(limit.RetryAfter)
		return wire.Errorf(http.StatusTooManyRequests, "rate_limited", "%v", err)
	}
	if errors.Is(err, keys.ErrForbidden) {
		return wire.Errorf(http.StatusForbidden, "forbidden", "%v", err)
	}
	x.client.Header().Set("WWW-Authenticate", "Bearer")
	return wire.Errorf(http.StatusUnauthorized, "invalid_api_key", "%v", err)
}

// retryAfter stays under the 60 s past which OpenAI's Node SDK ignores it.
func (x *exchange) retryAfter(wait time.Duration) {
	seconds := min(max((wait+time.Second-1)/time.Second, 1), 59)
	x.client.Header().Set("Retry-After", strconv.Itoa(int(seconds)))
}

// refuse ends the exchange with an error: as its status, or as an event if a
// stream has begun.
func (x *exchange) refuse(e *wire.Error) {
	if e.Status < http.StatusBadRequest { // an engine's failure under a status that hides it
		e = &wire.Error{Status: http.StatusBadGateway, Code: "engine_failed", Message: e.Message}
	}
	x.noteFailure(e.Status, e.Code)
	if x.committed() {
		_ = x.client.sendLast(x.stream.AppendError(x.out, e)) // a client that has left needs no error
		return
	}
	if x.keptAlive() {
		x.refuseLate(e)
		return
	}
	if write := x.route.StreamRefusal; write != nil && x.record.Stream {
		if events := write(e, x.request.Header); events != nil {
			x.sendWhole(head{http.StatusOK, []upstream.Field{{Name: "Content-Type", Value: "text/event-stream"}}}, events)
			x.record.Status = e.Status
			return
		}
	}
	if overloaded(e.Status) && x.client.Header()["Retry-After"] == nil {
		x.retryAfter(time.Second)
	}
	x.sendJSON(e.Status, x.route.AppendError(nil, e))
}

func (x *exchange) sendJSON(status int, body []byte) {
	x.sendWhole(head{status, []upstream.Field{{Name: "Content-Type", Value: "application/json"}}}, body)
}

func (x *exchange) sendWhole(h head, body []byte) {
	x.client.Header()["Content-Length"] = []string{strconv.Itoa(len(body))}
	x.commit(h.status, h.fields)
	if x.client.sendLast(body) != nil {
		x.noteClientLeft()
	}
}

func (x *exchange) noteClientLeft() {
	record := &x.record
	record.Error, record.ClientFault, record.Sample.Outcome = "client_left", true, slo.TimedOut
	if !x.committed() {
		record.Status = telemetry.StatusClientLeft
	}
}
