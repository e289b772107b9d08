package config

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"os"
	"slices"
	"strings"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/replica/fleet"
	"muster/internal/replica/schedule"
	"muster/internal/step/drill"
	"muster/internal/step/size/autoscale"
	"muster/internal/traffic/workload"
)

// Config is everything that one server runs with. settings.go gives each
// field's flag, key, default and meaning.
type Config struct {
	Dir  string // the state folder
	File string // the file that was read, or empty

	// Original is what a shared checklist's authors found, or nil if none is being run.
	Original Original

	Listen, Admin  string // host:port
	Store          string // a PostgreSQL URL, or empty for SQLite in Dir
	TLS, AdminTLS  KeyPair
	AllowAnonymous bool // the listen port needs no key, even off loopback
	RequireKey     bool // it needs one even on loopback, and before one exists
	CORS           []string
	AdminHosts     []string
	PublicThread   bool
	KeepReplicas   bool
	MaxBody        int64
	AccessLog      string // a path, "-" for standard error, or empty for none
	OTLPEndpoint   string
	OTLPSample     float64 // 0 to 1

	// Pools has at least one pool, in the file's order.
	Pools []Pool

	origins origins
}

// Pool is one pool's settings. A zero number or time means "not set": muster
// measures or learns it, or does without.
type Pool struct {
	Name string

	// At most one of Command, Replica, DNS and Kubernetes says where replicas come from.
	Command  []string
	Replica  []string // base URLs, with no trailing slash
	DNS      string   // a base URL whose host name resolves to every replica
	Replicas int      // how many to start from Command

	Kubernetes Kubernetes

	// Commands for replicas that muster does not own.
	StartCommand, StopCommand, KillCommand []string

	StartTimeout   time.Duration
	WarmUp         string // a file of requests
	BuiltInWarmUp  bool
	Ports          fleet.Ports
	GPUs           []string
	GPUsPerReplica int

	Model      string
	Aliases    []string
	EngineKey  KeySource
	ReplicaTLS ClientTLS

	Target        slo.Target // includes the percentile setting
	Policy        schedule.Policy
	Concurrency   int
	MaxQueue      int
	MaxQueueBytes int64
	MaxWait       time.Duration
	DrainTimeout  time.Duration
	StallTimeout  time.Duration
	Continuation  bool
	AllowFields   []string

	PerReplica      unit.Rate
	Spare           int
	Autoscale       autoscale.Range
	AutoscaleDryRun bool
	AutoscaleHold   time.Duration

	RequireWhy bool

	RecordTrace      string
	RecordTraceBytes int64

	ResponsesRetention time.Duration
	ResponsesBytes     int64

	Procedure Procedure

	percentile float64
	origins    origins
}

// Kubernetes names the Deployment whose Pods are a pool's replicas. Only
// Deployment is required.
type Kubernetes struct {
	Deployment string // NAME or NAMESPACE/NAME
	Kubeconfig string
	Container  string
	Port       string // a number, or the name of a container's port
}

// Procedure is what `up`, `measure`, `size` and `drill` read from the file.
// `serve` has no flags for it.
type Procedure struct {
	Peak                      unit.Rate
	Zones                     int
	Growth                    float64 // 0.2 for 20%
	Budget                    time.Duration
	Trace, Workload           string
	PeakSessions              int
	InputTokens, OutputTokens int
	Lengths                   workload.Pairs
	PrefixShare               float64
	Embeddings                bool
	Drill                     drill.Limits // a zero limit leaves the drill's own in force
}

// StoreLocation is what store.Open takes: the PostgreSQL URL, else the state folder.
func (c *Config) StoreLocation() string { return cmp.Or(c.Store, c.Dir) }

// Pool finds a pool by name, as ChoosePool does.
func (c *Config) Pool(name string) (*Pool, error) {
	names := make([]string, len(c.Pools))
	for i, p := range c.Pools {
		names[i] = p.Name
	}
	name, err := ChoosePool(name, names)
	if err != nil {
		return nil, err
	}
	return &c.Pools[slices.Index(names, name)], nil
}

// ChoosePool settles what --pool means among the known pools: no name means
// the only pool. The error for any other doubt lists the choices.
func ChoosePool(name string, known []string) (string, error) {
	switch {
	case name == "" && len(known) == 1:
		return known[0], nil
	case name == "":
		return "", invalid.Errorf("there are several pools (%s); choose one with --pool", strings.Join(known, ", "))
	case slices.Contains(known, name):
		return name, nil
	default:
		return "", invalid.Errorf("there is no pool %q; choose from %s", name, strings.Join(known, ", "))
	}
}

// KeyPair names the PEM files of a certificate and its private key.
type KeyPair struct{ Cert, Key string }

// Load reads the pair for a server. It returns nil if the pair is not set.
func (k KeyPair) Load() (*tls.Config, error) {
	if k == (KeyPair{}) {
		return nil, nil
	}
	pair, err := tls.LoadX509KeyPair(k.Cert, k.Key)
	if err != nil {
		return nil, invalid.Errorf("cannot load the certificate %s with the key %s: %w; both must be PEM files", k.Cert, k.Key, err)
	}
	return &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}, nil
}

// ClientTLS says whom to trust on an https connection, and how to prove who calls.
type ClientTLS struct {
	CA string // a PEM file, trusted in place of the system's authorities
	KeyPair
}

// Load reads the files. It returns nil, for the system's defaults, if none is set.
func (c ClientTLS) Load() (*tls.Config, error) {
	loaded, err := c.KeyPair.Load()
	if err != nil || c.CA == "" {
		return loaded, err
	}
	if loaded == nil {
		loaded = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	pem, err := os.ReadFile(c.CA)
	if err != nil {
		return nil, invalid.Errorf("cannot read the certificate authority: %w", err)
	}
	loaded.RootCAs = x509.NewCertPool()
	if !loaded.RootCAs.AppendCertsFromPEM(pem) {
		return nil, invalid.Errorf("%s holds no certificate; give a PEM file with a BEGIN CERTIFICATE block", c.CA)
	}
	return loaded, nil
}
