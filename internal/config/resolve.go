package config

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"strings"

	"muster/internal/base/invalid"
	"muster/internal/base/secret"
	"muster/internal/base/slo"
	"muster/internal/record/store"
)

const storeVariable = "MUSTER_STORE"

// Inputs is what Resolve needs beside the flags in the table.
type Inputs struct {
	Dir  string // the state folder
	File string // --config; empty to look for muster.yaml
	// Checklist is --checklist. Its keys lie over those of File, and muster.yaml
	// is not looked for, since it may have come with the checklist.
	Checklist string
	Pool      string   // --pool: the one pool's name, or which of several the flags are for
	Command   []string // what followed --
}

// given is a setting's value as it was written, and where.
type given struct {
	texts []string
	Origin
}

// layer is the settings given at one level: the flags, a pool's section of the
// file, or the file's top level.
type layer map[string]given

// under lays l beneath a stronger layer.
func (l layer) under(stronger layer) layer {
	merged := layer{}
	maps.Copy(merged, l)
	for key := range stronger {
		for _, rival := range rivals[key] {
			delete(merged, rival)
		}
	}
	maps.Copy(merged, stronger)
	return merged
}

// Resolve reads the file afresh and settles every setting: a flag beats the
// file, and the file beats the default. Call it again to reload. Every error
// is Invalid. A server also calls CheckServable, and Pool.Underlay.
func (f *Flags) Resolve(in Inputs) (*Config, error) {
	source, path := &file{}, in.File
	if path == "" && in.Checklist == "" {
		path = findFile(in.Dir)
	}
	if path != "" {
		var err error
		if source, err = readFile(path); err != nil {
			return nil, err
		}
	}
	if in.Checklist != "" {
		shared, err := readChecklist(in.Checklist)
		if err != nil {
			return nil, err
		}
		source.original, source.shared = shared.original, shared.top
	}
	return f.resolve(in, source)
}

func (f *Flags) resolve(in Inputs, source *file) (*Config, error) {
	flags := layer{}.under(f.given)
	if len(in.Command) > 0 {
		flags["command"] = given{in.Command, Origin{Source: FromFlag, Where: "the command after --"}}
	}
	// A URL with a password is better kept out of the command line, which others can list.
	if _, passed := flags["store"]; !passed && os.Getenv(storeVariable) != "" {
		flags["store"] = given{[]string{strings.TrimSpace(os.Getenv(storeVariable))}, Origin{Source: FromFlag, Where: storeVariable}}
	}
	sections, err := source.sections(in.Pool, flags)
	if err != nil {
		return nil, err
	}
	c := &Config{Dir: in.Dir, File: source.path, Original: source.original}
	if c.origins, err = apply(c.settings(), source.top.under(flags)); err != nil {
		return nil, err
	}
	for _, section := range sections {
		merged := source.top.under(section.layer)
		if in.Pool == "" || in.Pool == section.name {
			merged = merged.under(source.shared).under(flags)
		}
		p := Pool{Name: section.name}
		if p.origins, err = apply(p.settings(), merged); err != nil {
			return nil, err
		}
		p.settlePercentile()
		secret.RegisterKeyVariable(p.EngineKey.Env)
		c.Pools = append(c.Pools, p)
	}
	if err := c.check(); err != nil {
		return nil, err
	}
	return c, nil
}

// sections gives the pools to run, once it is clear which the flags are for.
func (f *file) sections(chosen string, flags layer) ([]namedLayer, error) {
	if len(f.pools) == 0 {
		name := cmp.Or(chosen, store.DefaultPool)
		return []namedLayer{{name: name}}, CheckPoolName(name)
	}
	var names []string
	for _, p := range f.pools {
		names = append(names, p.name)
	}
	_, doubt := ChoosePool(chosen, names)
	if doubt != nil && chosen != "" {
		return nil, invalid.Errorf("%s: %w", f.path, doubt)
	}
	for _, s := range new(Pool).settings() {
		if g, ok := flags[s.key]; ok && s.is(own) && doubt != nil {
			return nil, invalid.Errorf("%s is for one pool, but in %s %w", g.Where, f.path, doubt)
		}
	}
	return f.pools, nil
}

func apply(table []setting, values layer) (origins, error) {
	found := origins{}
	for _, s := range table {
		g, ok := values[s.key]
		if !ok {
			g = given{[]string{s.fallback}, Origin{Source: FromDefault}}
		}
		if len(g.texts) == 0 || !ok && s.fallback == "" {
			continue
		}
		if err := s.field.set(g.texts); err != nil {
			return nil, invalid.Errorf("%s: %w", g.Where, err)
		}
		found[s.key] = g.Origin
	}
	return found, nil
}

// settlePercentile makes the target and the percentile agree. The percentile
// wins, unless it is the file's and the target's flag names its own.
func (p *Pool) settlePercentile() {
	target, percent := p.origins["target"], p.origins["percentile"]
	switch {
	case p.percentile == 0 || p.Target.IsZero():
	case p.Target.Percentile != 0 && target.Source == FromFlag && percent.Source == FromFile:
		p.percentile, p.origins["percentile"] = p.Target.Percentile, target
	case p.percentile != slo.DefaultPercentile || p.Target.Percentile != 0:
		p.Target.Percentile = p.percentile
	}
}

// check refuses settings that are each valid but do not go together.
func (c *Config) check() error {
	if c.Listen == c.Admin && !strings.HasSuffix(c.Listen, ":0") {
		return invalid.Errorf("listen and admin are both %s; give them different ports", c.Listen)
	}
	if err := cmp.Or(c.origins.together("tls-cert", "tls-key"), c.origins.together("admin-tls-cert", "admin-tls-key")); err != nil {
		return err
	}
	type claim struct{ what, name string }
	owners := map[claim]string{}
	for _, p := range c.Pools {
		if err := p.check(); err != nil {
			return err
		}
		for what, names := range map[string][]string{
			"alias": p.Aliases, "GPU": p.GPUs, "recording": {p.RecordTrace},
		} {
			for _, name := range names {
				if other, taken := owners[claim{what, name}]; taken && name != "" {
					return invalid.Errorf("%s: pools %s and %s both have the %s %s; give it to one", c.File, other, p.Name, what, name)
				}
				owners[claim{what, name}] = p.Name
			}
		}
	}
	return nil
}

func (p *Pool) check() error {
	o := p.origins
	err := cmp.Or(
		o.apart("command", "replica", "replicas come from a command or from URLs"),
		o.apart("command", "dns", "replicas come from a command or from a DNS name"),
		o.apart("replica", "dns", "replicas come from URLs or from a DNS name"),
		o.apart("deployment", "command", "a Deployment starts its own Pods"),
		o.apart("deployment", "start-command", "a Deployment starts its own Pods"),
		o.apart("deployment", "replica", "replicas come from a Deployment or from URLs"),
		o.apart("deployment", "dns", "replicas come from a Deployment or from a DNS name"),
		o.apart("deployment", "replicas", "the Deployment keeps its own count, which `muster scale N` changes"),
		o.apart("deployment", "gpus", "Kubernetes hands out the GPUs"),
		o.apart("replicas", "replica", "a count is for replicas that muster starts from a command"),
		o.apart("replicas", "dns", "a count is for replicas that muster starts from a command"),
		o.apart("gpus", "replica", "muster hands GPUs only to replicas that it starts from a command"),
		o.apart("command", "start-command", "start-command is for replicas given by URL"),
		o.apart("engine-key-env", "engine-key-file", "the engine has one key"),
		o.apart("trace", "input-tokens", "a trace has its own lengths"),
		o.apart("trace", "output-tokens", "a trace has its own lengths"),
		o.apart("lengths", "trace", "a trace has its own lengths"),
		o.apart("lengths", "input-tokens", "each gives the lengths"),
		o.apart("lengths", "output-tokens", "each gives the lengths"),
		o.apart("workload", "trace", "each gives the traffic"),
		o.apart("peak", "peak-sessions", "each gives the peak"),
		o.needs("prefix-share", "lengths"),
		o.together("replica-cert", "replica-key"),
		o.together("start-command", "stop-command"),
		o.needs("kill-command", "start-command"),
	)
	switch slots := len(p.GPUs) / p.GPUsPerReplica; {
	case err != nil:
		return err
	case p.AutoscaleDryRun && !p.Autoscale.Enabled():
		return o.needs("autoscale-dry-run", "autoscale")
	case len(p.GPUs) > 0 && slots < max(p.Replicas, p.Autoscale.Max, 1):
		return invalid.Errorf("%s gives %d GPUs, which at %d each hold %d replicas, not %d; list more GPUs or ask for fewer replicas",
			o.name("gpus"), len(p.GPUs), p.GPUsPerReplica, slots, max(p.Replicas, p.Autoscale.Max, 1))
	default:
		return nil
	}
}

// CheckServable refuses a configuration with a pool that has no source of replicas.
func (c *Config) CheckServable() error {
	i := slices.IndexFunc(c.Pools, func(p Pool) bool {
		return len(p.Command) == 0 && len(p.Replica) == 0 && p.DNS == "" && p.Kubernetes.Deployment == ""
	})
	switch {
	case i < 0:
		return nil
	case c.Original != nil:
		return invalid.Errorf("a checklist names no engine; give your own after --, as in: muster up --peak 120/min -- llama-server -m model.gguf --port {port}")
	case c.File == "":
		return invalid.Errorf("there are no replicas to serve; give --replica URL, or the engine's command after --, as in: muster serve --replicas 2 -- llama-server -m model.gguf --port {port}")
	default:
		return invalid.Errorf("pool %s has no replicas; give it the key command, replica, dns or deployment in %s", c.Pools[i].Name, c.File)
	}
}
