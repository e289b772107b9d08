package main

import (
	"context"
	"net/http"
	"syscall"
	"time"

	"muster/bench/rig"
	"muster/internal/testkit"
)

// A fault is one row of the table.
type fault struct {
	name, title string
	// response is what muster is built to do; the other cells are measured.
	response string
	inject   func(context.Context, *rig.Router, rig.Replicas) error
	// mostPause is muster's bar, if it has one.
	mostPause time.Duration
	// kinds, if set, are what the answers hold in place of plain text.
	kinds []testkit.Kind
	// calls makes the clients send calls that do not stream.
	calls bool
	// stalls marks a fault that is mostly waiting, so the routers take it at once.
	stalls     bool
	musterOnly bool
}

var faults = []fault{
	{
		name: "kill", title: "SIGKILL of a replica", response: "Ejects it; continues its streams",
		inject: signal(syscall.SIGKILL), mostPause: 500 * time.Millisecond,
	},
	killUnder("reasoning", "reasoning, shown or hidden", "Continues it by token ids", testkit.Reasoning, testkit.HiddenReasoning),
	killUnder("tools", "tool calls, free or forced", "Holds each call, and has it written again", testkit.ToolCalls, testkit.ForcedCall),
	killUnder("structured", "structured output", "Continues the object, and checks it", testkit.Structured),
	killUnder("choices", "three choices", "Continues each choice in turn", testkit.Choices),
	{
		name: "kill-calls", title: "The same, under calls that do not stream", response: "Ejects it; retries its calls",
		inject: signal(syscall.SIGKILL), calls: true,
	},
	{
		name: "hang", title: "A replica hangs, with `/health` at 200", response: "Ejects it at the stall limit; continues its streams",
		inject: simulate(`{"hang":true}`), mostPause: 10 * time.Second, stalls: true,
	},
	{
		name: "freeze", title: "A replica is frozen by SIGSTOP", response: "The same",
		inject: signal(syscall.SIGSTOP), mostPause: 10 * time.Second, stalls: true,
	},
	{
		name: "fail-fast", title: "A replica answers 500 at once, with `/health` at 200", response: "Retries; ejects it with back-off",
		inject: simulate(`{"fail_requests":true}`),
	},
	{
		name: "restart", title: "Each replica is restarted in turn, with no drain", response: "Continues the streams; takes each back once it generates",
		inject: restartEach(false),
	},
	{
		name: "drain", title: "The same, between `muster drain` and `resume`", response: "Lets the streams finish",
		inject: restartEach(true), musterOnly: true,
	},
}

// killUnder has no bar for the pause, since a client waits for all of a held call.
func killUnder(name, what, response string, kinds ...testkit.Kind) fault {
	return fault{name: "kill-" + name, title: "The same, under " + what, response: response, inject: signal(syscall.SIGKILL), kinds: kinds}
}

func (f fault) questions(ctx context.Context) ([]rig.Question, error) {
	if f.kinds != nil {
		return rig.AgentQuestions(ctx, clients, f.kinds...)
	}
	return rig.Questions(ctx, clients, answerTokens)
}

func signal(s syscall.Signal) func(context.Context, *rig.Router, rig.Replicas) error {
	return func(_ context.Context, _ *rig.Router, replicas rig.Replicas) error { return replicas[0].Signal(s) }
}

func simulate(faults string) func(context.Context, *rig.Router, rig.Replicas) error {
	return func(ctx context.Context, _ *rig.Router, replicas rig.Replicas) error {
		_, err := replicas[0].Call(ctx, http.MethodPost, "/sim/faults", faults)
		return err
	}
}

func restartEach(drain bool) func(context.Context, *rig.Router, rig.Replicas) error {
	return func(ctx context.Context, router *rig.Router, replicas rig.Replicas) error {
		for _, replica := range replicas {
			if err := restart(ctx, router, replica, drain); err != nil {
				return err
			}
			// Every router has it back in rotation by then.
			if err := rig.Sleep(ctx, answerTime); err != nil {
				return err
			}
		}
		return nil
	}
}

func restart(ctx context.Context, router *rig.Router, replica *rig.Process, drain bool) error {
	if !drain {
		return replica.Restart(ctx)
	}
	if err := router.Do(ctx, "drain", replica.URL()); err != nil {
		return err
	}
	if err := replica.Restart(ctx); err != nil {
		return err
	}
	return router.Do(ctx, "resume", replica.URL())
}
