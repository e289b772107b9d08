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

// realEngine is a child process that has generated a token.
type realEngine struct {
	*child.One
	identity engine.Identity
	// dir is for scratch files, and goes when the engine is closed.
	dir string
}

// startEngine runs llama-server on such a model, if there is no command.
func startEngine(ctx context.Context, command []string, weights testkit.ModelOptions) (*realEngine, error) {
	dir, err := os.MkdirTemp("", "muster-bench-")
	if err != nil {
		return nil, err
	}
	e := &realEngine{dir: dir}
	if err := e.start(ctx, command, weights); err != nil {
		e.close()
		return nil, err
	}
	fmt.Println("engine:", e.identity)
	return e, nil
}

func (e *realEngine) start(ctx context.Context, command []string, weights testkit.ModelOptions) (err error) {
	if len(command) == 0 {
		model := filepath.Join(e.dir, "random.gguf")
		if err := testkit.WriteTinyModel(model, weights); err != nil {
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
