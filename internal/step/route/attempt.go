package route

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
	"unicode/utf8"

	"muster/internal/replica/pool"
	"muster/internal/replica/schedule"
	"muster/internal/traffic/h1/upstream"
	"muster/internal/traffic/wire"
)

// An attempt is one replica's turn at a request.
type attempt struct {
	*exchange
	// cord is pulled when the client leaves or the pool takes the request away.
	cord    upstream.Cord
	lease   *pool.Lease
	resumed bool
	// progressed is set by the replica's first output.
	progressed   bool
	anchorJudged time.Time
	// marked is set once the client has been told of the move, and lastSent is when it last got anything.
	marked   bool
	lastSent time.Time
	// meterErr is the failure of a count, which is the replica's and not the request's.
	meterErr error
	fitting
}

// attempt uses a lease and releases it, whatever happens.
func (x *exchange) attempt(lease *pool.Lease, resumed bool) (o outcome) {
	a := &attempt{exchange: x, lease: lease, resumed: resumed}
	defer context.AfterFunc(x.request.Context(), a.cord.Pull)()
	o.ending = pool.ClientLeft // if there is a panic, it is not the replica's fault
	defer func() {
		var kinds wire.Kinds
		if x.stream != nil {
			kinds = x.stream.Sent().Kinds
		}
		lease.Release(pool.Result{Ending: o.ending, Evidence: o.evidence, Kinds: kinds, Usage: schedule.Usage{
			InputTokens: o.usage.InputTokens, CachedTokens: o.usage.CachedTokens, OutputTokens: o.usage.OutputTokens,
			CalledTool: kinds&wire.ToolCalls != 0,
		}})
	}()
	if x.call.Request().Stream {
		x.client.watch(x.client.timeout)
	}
	lease.OnInterrupt(func() {
		a.cord.Pull()
		x.client.watch(min(hurriedTimeout, x.client.timeout))
	})
	ask := a.do
	if x.translatable != nil {
		ask = a.askEitherWay
	}
	o = x.mask(a.askToFit(ask))
	if o.ending != pool.Whole && x.request.Context().Err() != nil {
		o = outcome{ending: pool.ClientLeft, usage: o.usage}
	}
	return o
}

// engine describes a lease's replica to wire.
func (x *exchange) engine(lease *pool.Lease) wire.Engine {
	id := lease.Identity()
	e := wire.Engine{Continuation: lease.Continuation(), Fence: x.fence(id), Replays: true}
	if x.renames(id) {
		e.Model = id.Model
	} else if proved := e.Continuation.Model; proved != "" && !sameModel(id.Kind, proved, x.call.Request().Model) {
		e.Chat, e.Completions, e.Reason = false, false, "continuation is proved only for model "+proved
	}
	return e
}

// do asks the replica until the answer is whole or has failed. It takes several
// requests to continue several choices.
func (a *attempt) do() outcome {
	for {
		if o := a.doLeg(); !o.nextLeg {
			return o
		}
	}
}

func (a *attempt) doLeg() outcome {
	var body wire.Body
	if !a.resumed {
		body = a.call.Body(a.engine(a.lease))
	} else {
		var err error
		body, err = a.stream.Continue(a.engine(a.lease), a)
		switch {
		case err != nil && a.meterErr != nil:
			return a.meterFailed()
		case err != nil:
			cut := wire.Errorf(http.StatusBadGateway, "answer_cut", "the answer was cut")
			return outcome{ending: pool.Rejected, failure: cut}.notContinued(err)
		case body == nil:
			return outcome{ending: pool.Whole}
		}
	}
	request, err := a.upstreamRequest(body)
	if err != nil {
		return a.broken(err)
	}
	a.sent = request
	response := &a.response
	if err := a.router.upstream.Do(&a.cord, &request, response); err != nil {
		return a.broken(err)
	}
	defer response.Close()
	a.head = head{response.Status, response.Header}
	if a.isStream(response) {
		if a.overPath != "" {
			a.head.fields = []upstream.Field{{Name: "Content-Type", Value: "application/x-ndjson"}}
		}
		return a.relay(response)
	}
	return a.buffer(response)
}

func (a *attempt) upstreamRequest(body wire.Body) (upstream.Request, error) {
	to, err := a.backend.address(a.lease.URL())
	a.header = a.appendEngineHeader(a.header[:0], to)
	return upstream.Request{To: to, Method: a.route.method, Path: a.enginePath(), Header: a.header, Body: a.amendment.Apply(body)}, err
}

// isStream goes by what the engine sent, since engines are lenient about "stream".
func (a *attempt) isStream(response *upstream.Response) bool {
	kind := response.Get("Content-Type")
	labelled := strings.HasPrefix(kind, "text/event-stream") || strings.HasPrefix(kind, "application/x-ndjson")
	asked := a.call.Request().Stream && !strings.HasPrefix(kind, "application/json")
	return response.Status == http.StatusOK && (labelled || asked) && a.call.Stream() != nil
}

// buffer reads a reply that does not stream, so that a cut one can be retried.
func (a *attempt) buffer(response *upstream.Response) outcome {
	limit := a.router.options.Limits.Reply
	a.reply.bytes = a.reply.bytes[:0]
	for {
		data, err := response.Next()
		if int64(len(a.reply.bytes)+len(data)) > limit || !a.grow(&a.reply, len(data)) {
			return a.passThrough(response, data, err)
		}
		a.reply.bytes = append(a.reply.bytes, data...)
		if errors.Is(err, io.EOF) {
			return a.judgeReply(response)
		} else if err != nil {
			return a.broken(err)
		}
	}
}

// passThrough relays a reply that is too long to hold, starting with what is held
// and the result of the last read.
func (a *attempt) passThrough(response *upstream.Response, data []byte, err error) outcome {
	// For want of memory alone nothing is relayed unread, since it may be an error.
	if size := len(a.reply.bytes) + len(data); response.Status == http.StatusOK && (a.translatable != nil || int64(size) <= a.router.options.Limits.Reply) {
		return a.tooLongToEdit(size)
	} else if response.Status/100 == 2 && (a.committed() || a.keptAlive() || response.Status != http.StatusOK) {
		return a.unfinished(errors.New("its reply was too long to read"))
	} else if response.Status != http.StatusOK {
		return a.engineFailed(&wire.Error{Status: response.Status, Message: "its reply was too long to read"})
	}
	a.client.watch(a.client.timeout)
	a.commit(a.head.status, a.head.fields)
	for held := a.reply.bytes; ; held = nil {
		if !a.send(held) || !a.send(data) {
			return outcome{ending: pool.ClientLeft}
		}
		if errors.Is(err, io.EOF) {
			return outcome{ending: pool.Whole}
		} else if err != nil {
			o := a.broken(err)
			o.final = true
			return o
		}
		data, err = response.Next()
	}
}

func (a *attempt) judgeReply(response *upstream.Response) outcome {
	if response.Status/100 == 2 {
		usage, err := a.call.ReadReply(a.reply.bytes)
		if err == nil && a.committed() {
			err = errors.New("it did not stream")
		}
		if err != nil {
			return a.unfinished(err)
		}
		return outcome{ending: pool.Whole, usage: usage, held: true}
	}
	e := wire.ReadError(response.Status, a.reply.bytes)
	o := a.engineFailed(e)
	o.held = true
	o = a.reword(o, e)
	switch {
	case response.Status == http.StatusServiceUnavailable && response.Get(DrainingHeader) != "":
		o.ending = pool.MovedOff
	case response.Status == http.StatusInternalServerError && a.bodyIsMalformed():
		// llama.cpp's answer to bad JSON, which the SDKs would send again.
		return outcome{ending: pool.Rejected, failure: wire.Errorf(http.StatusBadRequest, "invalid_json",
			"a string in the request body is not valid JSON: escape line ends and backslashes, and use UTF-8")}
	}
	return o
}

// bodyIsMalformed looks inside the strings, which the first scan skips.
func (a *attempt) bodyIsMalformed() bool {
	body := a.body.bytes
	return len(body) > 0 && body[0] == '{' && (!json.Valid(body) || !utf8.Valid(body))
}

// engineFailed decides whose fault an engine's error is.
func (a *attempt) engineFailed(e *wire.Error) outcome {
	o := outcome{ending: pool.Failed, evidence: fmt.Sprintf("status %d", e.Status)}
	code := "engine_failed"
	switch status := e.Status; {
	case status == 0:
		o.evidence, e.Status = "an error in its answer", http.StatusBadGateway
	case overloaded(status):
		o.ending, code = pool.Busy, "engine_busy"
	case status == http.StatusFailedDependency: // TGI's failed generation
	case status < 500, status == http.StatusNotImplemented, strings.HasPrefix(e.Message, "[json.exception."):
		o.ending, code = pool.Rejected, "engine_rejected"
	}
	o.failure = &wire.Error{Status: e.Status, Code: code, Body: e.Body, Message: fmt.Sprintf("replica %s failed: %s", a.lease.Name(), e.Message)}
	if a.resumed && o.ending == pool.Rejected { // of a request that the client did not write
		o.failure.Status, o.failure.Code, o.failure.Body = http.StatusBadGateway, "answer_cut", nil
		o.failure.Message = fmt.Sprintf("the answer was cut, and replica %s refused to continue it: %s", a.lease.Name(), e.Message)
	}
	return o
}

// unfinished is the outcome of a reply that arrived but is not a whole answer.
func (a *attempt) unfinished(err error) outcome {
	if e, ok := errors.AsType[*wire.Error](err); ok && e.Body != nil {
		return a.engineFailed(new(*e))
	}
	return outcome{
		ending: pool.Failed, evidence: "an answer that it did not finish",
		failure: wire.Errorf(http.StatusBadGateway, "answer_cut", "replica %s did not finish the answer: %v", a.lease.Name(), err),
	}
}

// broken is the outcome of a connection that failed. The error names addresses,
// so it goes to the operator and not to the client.
func (a *attempt) broken(err error) outcome {
	name := a.lease.Name()
	o := outcome{ending: pool.Cut, evidence: err.Error()}
	switch cause := a.lease.Interrupted(); {
	case cause != nil:
		o.failure = wire.Errorf(http.StatusBadGateway, "answer_cut", "the request was taken off replica %s: %v", name, cause)
	case errors.Is(err, upstream.ErrUnreachable) && !upstream.IsLocal(err):
		o.ending, o.failure = pool.Unreachable, wire.Errorf(http.StatusServiceUnavailable, "replica_unreachable", "replica %s cannot be reached", name)
		o.evidence = strings.TrimPrefix(o.evidence, upstream.ErrUnreachable.Error()+": ")
	case errors.Is(err, upstream.ErrUnreachable):
		o.ending, o.final = pool.Busy, true
		o.failure = wire.Errorf(http.StatusServiceUnavailable, "out_of_sockets", "the router has run out of sockets; the operator can raise its limit on open files")
	default:
		o.failure = wire.Errorf(http.StatusBadGateway, "answer_cut", "the connection to replica %s broke before the answer was finished", name)
	}
	return o
}

// CountTokens implements wire.Meter.
func (a *attempt) CountTokens(text string) (tokens int, err error) {
	ctx, cancel := a.cord.Context()
	defer cancel()
	tokens, a.meterErr = a.lease.CountTokens(ctx, text)
	return tokens, a.meterErr
}

// Call implements wire.Meter.
func (a *attempt) Call(body wire.Body) ([]byte, error) { return a.Post(a.enginePath(), body) }

// Post implements wire.Meter.
func (a *attempt) Post(path string, body wire.Body) (reply []byte, err error) {
	request, err := a.upstreamRequest(body)
	if request.Path = path; err == nil {
		reply, err = a.router.fetch(&a.cord, &request)
	}
	a.meterErr = err
	return reply, err
}

func (a *attempt) meterFailed() outcome {
	if e, ok := errors.AsType[*wire.Error](a.meterErr); ok {
		return a.engineFailed(e)
	}
	return a.broken(a.meterErr)
}
