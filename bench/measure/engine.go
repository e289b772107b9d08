package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"muster/internal/replica/engine"
	"muster/internal/replica/fleet/child"
	"muster/internal/testkit"
)

// The default engines compute on one core, and leave the other to their HTTP server
// and the sender. Their models are large enough for a step to take as long as on a
// GPU. With steps of a millisecond, it is those two that would be measured.
const vllmModel = "HuggingFaceTB/SmolLM2-135M-Instruct"

var (
	llamaModel  = testkit.ModelOptions{Layers: 8, Width: 512}
	vllmCommand = []string{
		"env", "VLLM_NO_USAGE_STATS=1", "VLLM_HOST_IP=127.0.0.1", "GLOO_SOCKET_IFNAME=lo", "VLLM_CPU_OMP_THREADS_BIND=nobind", "OMP_NUM_THREADS=1",
		"vllm", "serve", vllmModel, "--host", "127.0.0.1", "--port", "{port}", "--enforce-eager", "--max-num-seqs", "16", "--kv-cache-memory-bytes", "1G",
	}
)

// realEngine is a child process that has generated a token.
type realEngine struct {
	*child.One
	identity engine.Identity
	// dir is for scratch files, and goes when the engine is closed.
	dir string
}

func startEngine(ctx context.Context, command []string) (*realEngine, error) {
	dir, err := os.MkdirTemp("", "muster-bench-")
	if err != nil {
		return nil, err
	}
	e := &realEngine{dir: dir}
	if err := e.start(ctx, command); err != nil {
		e.close()
		return nil, err
	}
	fmt.Println("engine:", e.identity)
	return e, nil
}

func (e *realEngine) start(ctx context.Context, command []string) (err error) {
	if len(command) == 0 {
		model := filepath.Join(e.dir, "random.gguf")
		if err := testkit.WriteTinyModel(model, llamaModel); err != nil {
			return err
		}
		command = []string{"llama-server", "-m", model, "--port", "{port}", "-t", "1"}
	}
	if e.One, err = child.StartOne(ctx, e.dir, command, child.OneOptions{}); err != nil {
		return err
	}
	client := engine.NewClient(e.URL, engine.Options{})
	defer client.Close()
	for client.Generate(ctx) != nil {
		select {
		case <-e.Exited():
			return errors.Join(e.Err(), ctx.Err())
		case <-time.After(100 * time.Millisecond):
		}
	}
	e.identity = client.Identity()
	return nil
}

func (e *realEngine) close() {
	if e.One != nil {
		e.Stop()
	}
	os.RemoveAll(e.dir)
}
