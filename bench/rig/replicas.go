package rig

import (
	"context"
	"strings"
)

// Replicas are engines that each run as a process.
type Replicas []*Process

// SimCommand starts a simulated replica, and holds {port}.
func (g *Rig) SimCommand(flags ...string) ([]string, error) {
	binary, err := g.Binary()
	return append([]string{binary, "sim", "--port", "{port}"}, flags...), err
}

// StartSims is StartReplicas for simulated ones.
func (g *Rig) StartSims(ctx context.Context, n int, flags ...string) (Replicas, error) {
	command, err := g.SimCommand(flags...)
	if err != nil {
		return nil, err
	}
	return g.StartReplicas(ctx, n, command)
}

// StartReplicas runs a command that holds {port} n times, and returns once all
// are healthy. The caller must Kill them.
func (g *Rig) StartReplicas(ctx context.Context, n int, command []string) (_ Replicas, err error) {
	var replicas Replicas
	defer func() {
		if err != nil {
			replicas.Kill()
		}
	}()
	for range n {
		port, err := freePort()
		if err != nil {
			return nil, err
		}
		p := g.newProcess(port, fill(command, strings.NewReplacer("{port}", port)))
		if err := p.start(); err != nil {
			return nil, err
		}
		replicas = append(replicas, p)
	}
	for _, p := range replicas {
		if err := p.awaitHealth(ctx); err != nil {
			return nil, err
		}
	}
	return replicas, nil
}

func fill(words []string, with *strings.Replacer) (filled []string) {
	for _, word := range words {
		filled = append(filled, with.Replace(word))
	}
	return filled
}

// Addresses lists each one's host and port.
func (rs Replicas) Addresses() (addresses []string) {
	for _, p := range rs {
		addresses = append(addresses, p.Address)
	}
	return addresses
}

// Kill ends them all.
func (rs Replicas) Kill() {
	for _, p := range rs {
		p.Kill()
	}
}
