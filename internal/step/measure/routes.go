package measure

import (
	"context"
	"math"
	"net/http"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/traffic/wire"
	"muster/internal/traffic/workload"
)

// routeBodies has a trace's Responses and Messages bodies reach the engine as the
// router would put them: on the engine's own route, or else as chat.
func (c *calibrator) routeBodies(ctx context.Context, routes wire.Routes) (err error) {
	probed := map[string]bool{}
	c.mix, err = c.mix.Rewrite(func(r workload.Request) (workload.Request, error) {
		protocol, has, probe := wire.Responses, &routes.Responses, `{"input":"Hello","max_output_tokens":1}`
		if r.Path == workload.MessagesPath {
			protocol, has, probe = wire.Messages, &routes.Messages, `{"messages":[{"role":"user","content":"Hello"}],"max_tokens":1}`
		} else if r.Path != workload.ResponsesPath {
			return r, nil
		}
		if *has && !probed[r.Path] {
			request := workload.NewPrompts(c.mix, c.model, 1).For(workload.Request{Path: r.Path, Body: []byte(probe)})
			status := c.sender.Send(ctx, request, time.Now(), nil).Status
			probed[r.Path], *has = true, status != http.StatusNotFound && status != http.StatusMethodNotAllowed && status != http.StatusNotImplemented
		}
		body, refusal := overChat(protocol, r.Body, routes)
		if refusal != nil {
			return r, invalid.Errorf("%s has a request to %s that muster would refuse: %s", c.mix.Trace, r.Path, refusal.Message)
		}
		if body != nil {
			r.Path, r.Body = workload.ChatPath, body
		}
		return r, nil
	})
	return err
}

// overChat returns the chat request that the router would send for a body, or nil
// if it would use the engine's own route.
func overChat(protocol wire.Protocol, body []byte, routes wire.Routes) ([]byte, *wire.Error) {
	call, refusal := protocol.Read("application/json", body)
	if responses, ok := call.(*wire.ResponsesCall); ok {
		refusal = responses.SetContext(nil, nil, math.MaxInt32)
	}
	translatable, ok := call.(wire.Translatable)
	if refusal != nil || !ok {
		return nil, refusal
	}
	if refusal = translatable.Choose(routes, wire.Continuation{}); refusal != nil || !translatable.OverChat() {
		return nil, refusal
	}
	return call.Body(wire.Engine{}).Bytes(), nil
}
