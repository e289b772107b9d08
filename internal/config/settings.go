package config

import (
	"slices"
	"time"

	"muster/internal/base/unit"
	"muster/internal/replica/fleet"
)

// setting is one row of the table: a flag of `serve`, and the key of the same
// name in muster.yaml.
type setting struct {
	key      string
	field    field
	fallback string // the default, as an operator would write it
	traits   trait
	help     string // the word in back quotes names the flag's argument
}

type trait uint8

const (
	// fixed settings last as long as the process, so a reload that changes one hands over to another.
	fixed trait = 1 << iota
	// own settings tell pools apart, so pools cannot share them.
	own
	// noFlag settings are not flags of `serve`.
	noFlag
)

func (s setting) is(t trait) bool { return s.traits&t != 0 }

// settings binds the server's half of the table to c.
func (c *Config) settings() []setting {
	return []setting{
		{"listen", text(&c.Listen, parseAddress), "127.0.0.1:8080", fixed, "`address` that serves inference"},
		{"admin", text(&c.Admin, parseAddress), "127.0.0.1:8081", fixed, "`address` that serves the dashboard, the thread, the API and metrics"},
		{"store", text(&c.Store, parseStore), "", fixed, "PostgreSQL `URL` of a shared store (default: $MUSTER_STORE, else SQLite in the state folder)"},
		{"tls-cert", path(&c.TLS.Cert), "", fixed, "PEM `file` of the listen port's certificate"},
		{"tls-key", path(&c.TLS.Key), "", fixed, "PEM `file` of that certificate's private key"},
		{"admin-tls-cert", path(&c.AdminTLS.Cert), "", fixed, "PEM `file` of the admin port's certificate"},
		{"admin-tls-key", path(&c.AdminTLS.Key), "", fixed, "PEM `file` of that certificate's private key"},
		{"allow-anonymous", toggle(&c.AllowAnonymous), "off", fixed, "serve inference with no API key, also off loopback"},
		{"require-key", toggle(&c.RequireKey), "off", fixed, "refuse inference until an API key exists, and so start with none; allow-anonymous beats it"},
		{"cors", list(&c.CORS, parseOrigin), "", fixed, "`origin` whose web pages may call the listen port, or * for any"},
		{"admin-host", list(&c.AdminHosts, parseHost), "", fixed, "host `name` by which the admin port may be reached"},
		{"public-thread", toggle(&c.PublicThread), "off", fixed, "let anyone read the thread on the admin port"},
		{"keep-replicas", toggle(&c.KeepReplicas), "off", 0, "leave replicas running at exit, for the next serve to adopt"},
		{"max-body", size(&c.MaxBody), "64MiB", fixed, "`size` of the largest request body"},
		{"access-log", path(&c.AccessLog), "", fixed, "`file` for one JSON line a request, or - for standard error"},
		{"otlp-endpoint", text(&c.OTLPEndpoint, parseEndpoint), "", fixed, "`URL` of an OpenTelemetry collector's OTLP/HTTP port"},
		{"otlp-sample", share(&c.OTLPSample, 1), "100%", fixed, "`share` of requests traced, where the client has not decided"},
	}
}

// settings binds a pool's half of the table to p.
func (p *Pool) settings() []setting {
	steps, drill := &p.Procedure, &p.Procedure.Drill
	return []setting{
		{"command", command(&p.Command), "", own | noFlag, "`command` that starts one replica, with {port}; on the command line it follows --"},
		{"replica", list(&p.Replica, fleet.ParseReplicaURL), "", own, "`URL` of a replica that is already running"},
		{"dns", text(&p.DNS, fleet.ParseReplicaURL), "", own | fixed, "`URL` whose host name resolves to every replica"},
		{"deployment", text(&p.Kubernetes.Deployment, parseDeployment), "", own | fixed, "`[NAMESPACE/]NAME` of the Kubernetes Deployment whose Pods are the replicas"},
		{"kubeconfig", path(&p.Kubernetes.Kubeconfig), "", fixed, "`file` that says how to reach its cluster (default: as for kubectl, else the Pod's own account)"},
		{"container", text(&p.Kubernetes.Container, parseAny), "", fixed, "`name` of the engine's container in those Pods (default: the one with the port)"},
		{"container-port", text(&p.Kubernetes.Port, parseContainerPort), "", fixed, "number or name of the engine's `port` there (default: the one named http, or the only one)"},
		{"replicas", count(&p.Replicas, 1, unit.MaxReplicas), "", 0, "`number` of replicas to start (default: the latest sizing, else 1)"},
		{"start-command", command(&p.StartCommand), "", 0, "`command` that starts a replica given by URL"},
		{"stop-command", command(&p.StopCommand), "", fixed, "`command` that stops a replica given by URL, once it is drained"},
		{"kill-command", command(&p.KillCommand), "", fixed, "`command` that kills a replica given by URL, in a drill"},
		{"start-timeout", duration(&p.StartTimeout), "15m", fixed, "`time` that a new replica has to become serving"},
		{"ports", value(&p.Ports, fleet.ParsePorts, fleet.Ports.String), fleet.DefaultPorts.String(), fixed, "`range` of ports on loopback to hand out to replicas"},
		{"warm-up", path(&p.WarmUp), "", fixed, "JSON Lines `file` of requests that each new replica is sent before it serves"},
		{"built-in-warm-up", onOff(&p.BuiltInWarmUp), "on", fixed, "whether it is first sent requests for logprobs, a JSON schema and tools: `on|off`"},
		{"gpus", list(&p.GPUs, parseDevice), "", own | fixed, "`devices` to hand out to replicas, such as 0,1,2,3"},
		{"gpus-per-replica", count(&p.GPUsPerReplica, 1, 1024), "1", fixed, "`number` of those devices that one replica takes"},

		{"model", text(&p.Model, parseAny), "", own | fixed, "`name` of the model, where the engine lists several"},
		{"alias", list(&p.Aliases, parseAny), "", own, "another `name` by which clients may ask for the model, or * for every unknown name"},
		{"engine-key-env", text(&p.EngineKey.Env, parseVariable), "", fixed, "environment `variable` that holds the engine's API key"},
		{"engine-key-file", path(&p.EngineKey.File), "", fixed, "`file` that holds the engine's API key"},
		{"replica-ca", path(&p.ReplicaTLS.CA), "", fixed, "PEM `file` of the authority that signs https replicas (default: the system's)"},
		{"replica-cert", path(&p.ReplicaTLS.Cert), "", fixed, "PEM `file` of a client certificate to show to replicas"},
		{"replica-key", path(&p.ReplicaTLS.Key), "", fixed, "PEM `file` of that certificate's private key"},

		{"target", target(&p.Target), "", 0, "latency `limits`, such as ttft=2s,tpot=80ms (default: the latest measurement's)"},
		{"percentile", percentile(&p.percentile), "", 0, "`percent` of requests that must meet the target (default: the target's, else 99)"},
		{"policy", policy(&p.Policy), "work", 0, "`name` of the routing policy: work, least-in-flight or round-robin"},
		{"concurrency", count(&p.Concurrency, 0, 1<<20), "", 0, "`number` of requests on one replica past which others wait, or 0 for no cap (default: as measured, else no cap)"},
		{"max-queue", count(&p.MaxQueue, 1, 1<<24), "1024", 0, "`number` of requests that may wait in the router"},
		{"max-queue-bytes", size(&p.MaxQueueBytes), "256MiB", 0, "total `size` of the bodies that may wait"},
		{"max-wait", duration(&p.MaxWait), "30s", 0, "longest `time` that a request waits for a replica; a session waits longer for memory"},
		{"drain-timeout", duration(&p.DrainTimeout), "", 0, "`time` that a drain waits for requests in flight (default: twice the longest generation, at least 60s)"},
		{"stall-timeout", duration(&p.StallTimeout), "", 0, "`time` with no token after which a replica's requests move (default: learned, at least 5s)"},
		{"continuation", onOff(&p.Continuation), "on", 0, "whether a cut stream carries on at another replica: `on|off`"},
		{"allow-field", list(&p.AllowFields, parsePrivilegedField), "", 0, "privileged body `field` that clients may set"},

		{"per-replica", rate(&p.PerReplica), "", 0, "`rate` that one replica carries, such as 40/min (default: as measured)"},
		{"spare", count(&p.Spare, 0, unit.MaxReplicas), "1", 0, "`number` of replicas that the pool can lose at its peak"},
		{"autoscale", bounds(&p.Autoscale), "off", 0, "follow demand between `MIN:MAX` replicas"},
		{"autoscale-dry-run", toggle(&p.AutoscaleDryRun), "off", 0, "only record what autoscaling would do"},
		{"autoscale-hold", duration(&p.AutoscaleHold), "", 0, "`time` for which a peak keeps its replicas (default: 12 start-ups, from 2m to 3h)"},

		{"require-why", toggle(&p.RequireWhy), "off", 0, "refuse a change that comes without --why"},
		{"record-trace", path(&p.RecordTrace), "", own | fixed, "`file` to record arrivals and lengths in, never text"},
		{"record-trace-bytes", size(&p.RecordTraceBytes), "256MiB", fixed, "largest `size` of that recording"},
		{"responses-retention", duration(&p.ResponsesRetention), "30d", 0, "`time` for which stored Responses are kept"},
		{"responses-bytes", size(&p.ResponsesBytes), "1GiB", 0, "total `size` of stored Responses, past which the oldest go"},

		{"peak", rate(&steps.Peak), "", noFlag, "peak `rate` to size for"},
		{"peak-sessions", count(&steps.PeakSessions, 1, 10_000_000), "", noFlag, "peak `number` of open sessions to size for"},
		{"zones", count(&steps.Zones, 1, 1024), "", noFlag, "`number` of zones, one of which may be lost"},
		{"growth", share(&steps.Growth, 100), "", noFlag, "`share` by which demand is expected to grow, such as 20%"},
		{"budget", duration(&steps.Budget), "", noFlag, "`time` that a measurement may take"},
		{"trace", path(&steps.Trace), "", noFlag, "`file` of traffic to measure with"},
		{"workload", text(&steps.Workload, parseWorkload), "", noFlag, "`name` of a built-in workload to measure with: agent"},
		{"input-tokens", count(&steps.InputTokens, 1, 1<<24), "", noFlag, "`number` of tokens in each prompt, with no trace"},
		{"output-tokens", count(&steps.OutputTokens, 1, 1<<24), "", noFlag, "`number` of tokens in each answer, with no trace"},
		{"lengths", lengths(&steps.Lengths), "", noFlag, "`pairs` of prompt and answer tokens to draw from, such as 512/128 40/300, with no trace"},
		{"prefix-share", share(&steps.PrefixShare, 1), "", noFlag, "`share` of those prompts' tokens that repeat an earlier prompt's start"},
		{"embeddings", trueFalse(&steps.Embeddings), "", noFlag, "measure embeddings, against an e2e target"},
		{"drill-max-failed", count(&drill.MaxFailed, 0, 1<<24), "", noFlag, "`number` of requests that may fail in a drill's scenario"},
		{"drill-max-gap", duration((*time.Duration)(&drill.MaxGap)), "", noFlag, "longest `time` that a stream may pause in a drill"},
		{"drill-max-detection", duration((*time.Duration)(&drill.MaxDetection)), "", noFlag, "longest `time` to notice a drill's fault"},
		{"drill-max-recovery", duration((*time.Duration)(&drill.MaxRecovery)), "", noFlag, "longest `time` to return to full strength in a drill"},
		{"drill-min-attainment", share(&drill.MinAttainment, 1), "", noFlag, "`share` of requests that must meet the target in a drill"},
	}
}

// rivals lists, for a flag or key, the keys that say the same thing another
// way. Given at a stronger level, it sets them aside instead of clashing.
var rivals = map[string][]string{
	"command":         {"replica", "dns", "deployment", "start-command", "stop-command", "kill-command"},
	"replica":         {"command", "dns", "deployment", "replicas", "gpus", "autoscale", "autoscale-dry-run"},
	"dns":             {"command", "replica", "deployment", "replicas", "gpus", "autoscale", "autoscale-dry-run"},
	"deployment":      {"command", "replica", "dns", "replicas", "gpus", "start-command", "stop-command", "kill-command"},
	"engine-key-env":  {"engine-key-file"},
	"engine-key-file": {"engine-key-env"},
	"trace":           {"workload", "input-tokens", "output-tokens", "lengths", "prefix-share"},
	"workload":        {"trace", "input-tokens", "output-tokens", "lengths", "prefix-share", "embeddings"},
	"input-tokens":    {"trace", "workload", "lengths", "prefix-share"},
	"output-tokens":   {"trace", "workload", "lengths", "prefix-share"},
	"lengths":         {"trace", "workload", "input-tokens", "output-tokens"},
	"peak":            {"peak-sessions"},
	"peak-sessions":   {"peak"},
	"demand":          {"peak", "peak-sessions"},
	"history":         {"peak", "peak-sessions"},
	"peak-concurrent": {"peak", "peak-sessions"},
}

// allSettings is the whole table, bound to scratch values.
func allSettings() []setting { return slices.Concat(new(Config).settings(), new(Pool).settings()) }

func findSetting(table []setting, key string) (setting, bool) {
	i := slices.IndexFunc(table, func(s setting) bool { return s.key == key })
	if i < 0 {
		return setting{}, false
	}
	return table[i], true
}
