// Command measure checks `muster measure` against the wall clock. Run it on a
// quiet machine; docs/evidence.md has the commands and their results.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

const usage = `usage: go run ./bench/measure CHECK [flags] [-- ENGINE COMMAND]

  slots     16 slots of 200 ms through real sockets, against the simulated truth
  real      the model's predictions, and fresh runs at 1 and 1.4 times the answer, on a real engine
  guidellm  TTFT and inter-token times at one rate, against GuideLLM's

CHECK -h lists its flags. With no command, llama-server runs a random model.`

func main() {
	checks := map[string]func(context.Context, []string) error{"slots": slots, "real": onRealEngine, "guidellm": guideLLM}
	if len(os.Args) < 2 || checks[os.Args[1]] == nil {
		fmt.Fprintln(os.Stderr, usage)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := checks[os.Args[1]](ctx, os.Args[2:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "MISSED:", err)
		os.Exit(1)
	}
}
