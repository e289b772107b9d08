package main

import (
	"context"
	"fmt"
	"log"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"muster/bench/rig"
	"muster/internal/replica/engine"
	"muster/internal/testkit"
	"muster/internal/traffic/load"
	"muster/internal/traffic/workload"
)

const (
	vllmReplicas = 2
	// On a CPU, prompts and caches are an eighth of their real length, and answers less still.
	promptsShrink, answersShrink = 8, 64
	// vllmBlocks of 128 tokens are an eighth of an H100's cache.
	vllmBlocks = 420
)

func vllmCommand(dir string) []string {
	return slices.Concat(
		strings.Fields("env VLLM_NO_USAGE_STATS=1 VLLM_HOST_IP=127.0.0.1 GLOO_SOCKET_IFNAME=lo VLLM_CPU_OMP_THREADS_BIND=nobind OMP_NUM_THREADS=1 VLLM_ENABLE_V1_MULTIPROCESSING=0"),
		[]string{"VLLM_CACHE_ROOT=" + filepath.Join(dir, "cache"), "vllm", "serve", dir},
		strings.Fields(fmt.Sprintf("--served-model-name thinker --host 127.0.0.1 --port {port} --dtype float32 --enforce-eager "+
			"--kv-cache-memory-bytes 128M --block-size 128 --num-gpu-blocks-override %d --max-model-len 20480", vllmBlocks)))
}

func (s *settings) startVLLM(ctx context.Context, g *rig.Rig) (engines rig.Replicas, err error) {
	for port := range strings.SplitSeq(s.vllmPorts, ",") {
		if port != "" {
			engines = append(engines, &rig.Process{Address: "127.0.0.1:" + port})
		}
	}
	if engines != nil {
		return engines, nil
	}
	dir := filepath.Join(g.Dir, "thinker")
	if err := testkit.WriteThinker(dir); err != nil {
		return nil, err
	}
	g.Patience = 15 * time.Minute // for its imports, on a busy machine
	return g.StartReplicas(ctx, vllmReplicas, vllmCommand(dir))
}

func shrunk(sessions []workload.Session) []workload.Session {
	sessions = slices.Clone(sessions)
	for i := range sessions {
		s := &sessions[i]
		s.BlockTokens, s.Turns = max(s.BlockTokens/promptsShrink, 1), slices.Clone(s.Turns)
		for j := range s.Turns {
			s.Turns[j].InputTokens /= promptsShrink
			s.Turns[j].OutputTokens = s.Turns[j].OutputTokens/answersShrink + 1
		}
	}
	return sessions
}

// crowdVLLM plays twice the sessions that fit to real vLLM, and reads its own hit
// counters. The routers take turns on the same replicas, each with text of its own.
func (s *settings) crowdVLLM(ctx context.Context, g *rig.Rig, folder string) error {
	sessions, err := readAgents(folder)
	if err != nil {
		return err
	}
	engines, err := s.startVLLM(ctx, g)
	if err != nil {
		return err
	}
	defer func() {
		for _, p := range engines {
			p.Stop() // so that it ends its workers
		}
	}()
	options, room, err := sizeUp(ctx, engines[0].URL())
	if err != nil {
		return err
	}
	sessions = shrunk(sessions)
	plan := load.Agents{Sessions: sessions, Seed: s.seed, Count: 2 * thatFit(sessions, len(engines)*room), Speed: s.speed}
	table, ours, best := rig.Table{append([]string{"Router"}, shiftColumns...)}, -1.0, -1.0
	for _, setup := range s.agentRouters() {
		log.Print("vLLM: ", setup.Label())
		f := &shift{Setup: setup, plan: plan}
		if err := f.play(ctx, g, engines, options, s.length); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			table.AddFailure(f.Label(), err)
			continue
		}
		if table.Add(append([]string{f.Label()}, f.cells(1)...)...); f.Name == rig.Muster {
			ours = f.hitShare()
		} else {
			best = max(best, f.hitShare())
		}
	}
	fmt.Printf("%d agents on %d replicas of %d KV tokens, with pauses %v times shorter.\n", plan.Count, len(engines), room, s.speed)
	if table.Print(); ours >= 0 && best >= 0 {
		g.Judge(ours > best, "vLLM found %.0f%% of the prompt tokens cached under muster, and %.0f%% under the best peer", 100*ours, 100*best)
	}
	return nil
}

// sizeUp asks an engine for its room, and finds how many tokens it makes of a word.
func sizeUp(ctx context.Context, url string) (options load.Options, room int, err error) {
	const words = 2000
	client := engine.NewClient(url, engine.Options{})
	defer client.Close()
	id, err := client.Identify(ctx)
	if err != nil {
		return options, 0, err
	}
	sender := load.New(load.Options{URL: url})
	defer sender.Close()
	result := sender.Send(ctx, workload.NewPrompts(workload.Mix{}, id.Model, 1).OfWords(words, 1), time.Now(), nil)
	if broken(result) || id.KVTokens == 0 {
		return options, 0, fmt.Errorf("vLLM shows room for %d tokens, and a first request ended as %s %s", id.KVTokens, result.Outcome, result.Error)
	}
	options.Model, options.Mix.Dialect.TokensPerWord = id.Model, float64(result.InputTokens)/words
	return options, id.KVTokens, nil
}
