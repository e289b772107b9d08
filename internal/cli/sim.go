package cli

import (
	"fmt"
	"math"
	"net"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"muster/internal/base/invalid"
	"muster/internal/base/secret"
	"muster/internal/replica/sim"
)

func newSimCommand(app *app) *cobra.Command {
	var (
		host    string
		port    uint16
		options sim.Options
	)
	cmd := &cobra.Command{
		Use:   "sim --port N",
		Short: "Run one simulated replica",
		Long: `Run one simulated replica. It speaks OpenAI's protocol and Anthropic's at the
pace of an 8B model on one H100, with continuous batching and a prefix cache.
Its words are made up. Like a real engine, it drops its streams at SIGTERM.

GET /sim/stats gives its request counts. POST /sim/faults switches faults
while it runs: {"hang": true} hangs it, and {} clears them all.`,
		Example: "  muster sim --port 9001\n  muster serve --replicas 3 -- muster sim --port {port} --speed 2",
		Args:    namedArgs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := checkSimFlags(cmd.Flags(), options); err != nil {
				return err
			}
			secret.Register(options.APIKey)
			listener, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(int(port))))
			if err != nil {
				return fmt.Errorf("%w; choose another --port or --host", err)
			}
			app.progress("simulated replica of %q listening on http://%s", options.Model, listener.Addr())
			return sim.New(options).Serve(cmd.Context(), listener)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Uint16Var(&port, "port", 0, "`port` to listen on; 0 picks a free one")
	flags.StringVar(&host, "host", "127.0.0.1", "`address` to listen on")
	addSimReplicaFlags(flags, &options)
	addSimFaultFlags(flags, &options)
	return cmd
}

func addSimReplicaFlags(flags *pflag.FlagSet, o *sim.Options) {
	flags.StringVar(&o.Model, "model", "sim", "model `name` to list")
	flags.StringVar(&o.Version, "engine-version", "1", "`version` to report")
	flags.StringVar(&o.Weights, "weights", "", "`label` that changes its text and its weights digest")
	flags.IntVar(&o.ContextLength, "context-length", 131_072, "most `tokens` in a prompt and its answer")
	flags.StringVar(&o.APIKey, "api-key", "", "`key` to ask for on every route but /health")
	flags.Float64Var(&o.Speed, "speed", 1, "`factor` on its speed; 0.2 is five times slower")
	flags.IntVar(&o.Slots, "slots", 256, "`requests` running at once")
	flags.IntVar(&o.KVTokens, "kv-tokens", sim.H100().KVTokens, "`tokens` of KV cache, for running requests and cached prompts together")
	flags.IntVar(&o.MaxQueue, "max-queue", 65_536, "`requests` waiting, past which it answers 503")
	flags.DurationVar(&o.ServiceTime, "service-time", 0, "hold a slot this long for each request, in place of the step model")
	flags.DurationVar(&o.StartupDelay, "startup-delay", 0, "answer 503 this long, as if loading a model")
	flags.IntVar(&o.AnswerTokens, "answer-tokens", 0, "end each answer by itself after this many `tokens` (default: at the request's limit, else 64)")
	flags.IntVar(&o.TokensPerChunk, "tokens-per-chunk", 1, "`tokens` in each streamed chunk")
	flags.BoolVar(&o.EarlyRole, "early-role", false, "send the role chunk before queueing")
	flags.DurationVar(&o.KeepAlive, "keep-alive", 0, "send an SSE comment this often")
	flags.IntVar(&o.ReasoningTokens, "reasoning-tokens", 0, "open each answer with this many `tokens` of reasoning")
	flags.BoolVar(&o.ToolCalls, "tool-calls", false, "call the first tool that a request offers")
	flags.BoolVar(&o.OpenReasoning, "open-reasoning", false, "go on with the reasoning of a last assistant message, as llama.cpp does")
	flags.BoolVar(&o.EmbeddingsOnly, "embeddings-only", false, "refuse chat and completions")
	flags.BoolVar(&o.NoMetrics, "no-metrics", false, "serve no /metrics")
	flags.BoolVar(&o.NoCacheInfo, "no-cache-info", false, "leave the cache's size and its hits out of /metrics")
	flags.BoolVar(&o.NoCachedTokens, "no-cached-tokens", false, "report no cached tokens in answers, as vLLM does by default")
	flags.BoolVar(&o.NoTokenizer, "no-tokenizer", false, "serve no /tokenize")
	flags.BoolVar(&o.NoMessages, "no-messages", false, "serve no /v1/messages, like an engine that has only chat")
}

func addSimFaultFlags(flags *pflag.FlagSet, o *sim.Options) {
	flags.BoolVar(&o.NoContinue, "no-continue", false, "start a new turn when asked to continue an answer")
	flags.BoolVar(&o.NoTokenIDs, "no-token-ids", false, "neither give token ids nor take them, so that reasoning cannot be continued")
	flags.BoolVar(&o.KeepState, "keep-state", false, "leak each request's last message into the next answer")
	flags.BoolVar(&o.Faults.FailRequests, "fail-requests", false, "pass muster's probes, but answer 500 to real requests")
	flags.BoolVar(&o.Faults.QueueFull, "queue-full", false, "pass muster's probes, but answer 503 to real requests")
	flags.BoolVar(&o.Faults.Hang, "hang", false, "generate nothing, while /health stays 200")
	flags.StringVar(&o.PauseOn, "pause-on", "", "stop generating for a while when a prompt contains this `text`")
	flags.DurationVar(&o.PauseFor, "pause-for", 90*time.Second, "how long such a pause lasts")
	flags.StringVar(&o.Poison, "poison", "", "crash when a prompt contains this `text`")
}

func checkSimFlags(flags *pflag.FlagSet, o sim.Options) error {
	if !flags.Changed("port") {
		return invalid.Errorf("--port is missing; write: muster sim --port 9001")
	}
	if !(o.Speed >= 1e-6) || math.IsInf(o.Speed, 0) {
		return invalid.Errorf("--speed is %v; give a factor above 0, such as 2 for twice as fast", o.Speed)
	}
	const most = 1 << 30
	for _, count := range []struct {
		flag         string
		value, least int
	}{
		{"context-length", o.ContextLength, 1}, {"slots", o.Slots, 1}, {"kv-tokens", o.KVTokens, 16}, {"max-queue", o.MaxQueue, 1},
		{"tokens-per-chunk", o.TokensPerChunk, 1}, {"answer-tokens", o.AnswerTokens, 0}, {"reasoning-tokens", o.ReasoningTokens, 0},
	} {
		if count.value < count.least || count.value > most {
			return invalid.Errorf("--%s is %d; give a number from %d to %d", count.flag, count.value, count.least, most)
		}
	}
	for flag, d := range map[string]time.Duration{"service-time": o.ServiceTime, "startup-delay": o.StartupDelay, "keep-alive": o.KeepAlive, "pause-for": o.PauseFor} {
		if d < 0 {
			return invalid.Errorf("--%s is %v; give a time of 0 or more, such as 200ms", flag, d)
		}
	}
	return nil
}
