package config

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"

	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/replica/schedule"
)

func TestFlagBeatsFileBeatsArtifactBeatsDefault(t *testing.T) {
	c := mustLoad(t, "concurrency: 4\nspare: 2", "--concurrency 0 -- run {port}")
	p := c.Pools[0].Underlay(Artifact{Kind: "measurement", Entry: 7, Concurrency: 9, Spare: new(5), PerReplica: 2})
	if p.Concurrency != 0 || p.Spare != 2 || p.PerReplica != 2 || p.MaxWait != schedule.DefaultMaxWait {
		t.Errorf("got %+v", p)
	}
	for key, want := range map[string]string{
		"concurrency": "flag", "spare": "file: " + c.File + " line 2", "per-replica": "artifact: measurement #7", "max-wait": "default",
	} {
		if got := p.Origin(key).String(); got != want {
			t.Errorf("%s is from %q; want %q", key, got, want)
		}
	}
	if before := c.Pools[0]; before.PerReplica != 0 || before.Origin("per-replica").Source != FromDefault {
		t.Error("Underlay changed the pool that it was called on")
	}
}

func TestFlagSetsAsideTheFilesOtherWayOfSayingIt(t *testing.T) {
	p := mustLoad(t, "command: run {port}\nreplicas: 3\nengine-key-env: K", "--replica a:1 --replica b:1,c:1 --engine-key-file k").Pools[0]
	if p.Command != nil || p.Replicas != 0 || len(p.Replica) != 3 || p.EngineKey != (KeySource{File: "k"}) {
		t.Errorf("got %+v", p)
	}
}

func TestPercentileJoinsTheTarget(t *testing.T) {
	for _, c := range []struct{ file, flags, want string }{
		{"percentile: 95", "--target e2e=1s", "e2e=1s,p95"},
		{"percentile: 95", "--target e2e=1s,p90", "e2e=1s,p90"},
		{"target: e2e=1s,p90", "--percentile 99", "e2e=1s"},
		{"", "--percentile 95", "ttft=1s,p95"},
	} {
		p := mustLoad(t, c.file, c.flags).Pools[0].Underlay(Artifact{Target: slo.Target{TTFT: time.Second}})
		if p.Target.String() != c.want {
			t.Errorf("%+v gave %s", c, p.Target)
		}
	}
}

func TestFlagsGoToTheNamedPoolOrToAll(t *testing.T) {
	all, one := mustLoad(t, sample(t), "--spare 2").Pools, mustLoad(t, sample(t), "--pool embed --spare 2").Pools
	if got := []int{all[0].Spare, all[1].Spare, one[0].Spare, one[1].Spare}; !cmp.Equal(got, []int{2, 2, 1, 2}) {
		t.Errorf("spares: %v", got)
	}
	_, err := load(t, sample(t), "-- run {port}")
	wantInvalid(t, err, "chat, embed", "--pool")
	_, err = load(t, sample(t), "--pool chta")
	wantInvalid(t, err, `"chta"`, "chat, embed")
}

func TestBadFlagsNameTheirCause(t *testing.T) {
	for line, phrase := range map[string]string{
		"--replica a:1 -- run":                           "--replica",
		"--replica a:1 --replica http://a:1/":            "twice",
		"--replica a:1 --replicas 2":                     "muster starts",
		"--replicas 0":                                   "from 1",
		"--listen 9000 --admin 9000":                     "different ports",
		"--listen example.com":                           "127.0.0.1:8080",
		"--tls-cert c.pem":                               "needs tls-key",
		"--gpus 0,1,2 --gpus-per-replica 2 --replicas 2": "hold 1 replicas, not 2",
		"--autoscale 5:2":                                "2:8",
		"--autoscale-dry-run":                            "needs autoscale",
		"--policy fastest":                               "least-in-flight",
		"--percentile 0.99":                              "such as 99",
		"--store /var/muster":                            "--dir",
		"--cors a.example":                               "https://",
		"--stop-command 'a {x}'":                         "needs start-command",
		"--allow-field num_ctx":                          "options.num_ctx",
		"--pool ../x":                                    "cannot name a pool",
	} {
		_, err := load(t, "", line)
		wantInvalid(t, err, phrase)
	}
	wantInvalid(t, mustLoad(t, "", "").CheckServable(), "--replica URL")
}

func TestOtherCommandsFollowTheFile(t *testing.T) {
	p := mustLoad(t, "peak: 100.125/min\nspare: 2\nper-replica: 1/s\ntrace: t.csv", "").Pools[0]
	set := pflag.NewFlagSet("up", pflag.ContinueOnError)
	var peak, perReplica unit.Rate
	set.Var(&peak, "peak", "")
	set.Var(&perReplica, "per-replica", "")
	spare, trace := set.Int("spare", 1, ""), set.String("trace", "", "")
	set.Int("input-tokens", 0, "")
	flags := Register(set)
	if err := set.Parse(strings.Fields("--per-replica 40.0625/min --input-tokens 5")); err != nil {
		t.Fatal(err)
	}
	if err := p.FillFlags(set); err != nil || peak != 100.125/60 || *spare != 2 || perReplica != 40.0625/60 || *trace != "" {
		t.Errorf("got %v, %v, %d, %q, %v", peak, perReplica, *spare, *trace, err)
	}
	c, err := flags.Resolve(Inputs{Dir: t.TempDir()})
	if err != nil || c.Pools[0].PerReplica != perReplica || c.Pools[0].Given("spare") {
		t.Errorf("the shared flags resolved to %+v, %v", c, err)
	}
}

func TestReloadShowsAMaskedDiff(t *testing.T) {
	const store = "--store postgres://u:pw@db/m"
	before := mustLoad(t, "command: run --api-key k1 {port}\nalias: m", store)
	after := mustLoad(t, "command: run2 --api-key k2 {port}\nmax-wait: 5s\nspare: 1", store)
	listing := after.InForce().Since(before.InForce())
	want := "[command run --api-key *** {port} -> run2 --api-key *** {port} max-wait 30s -> 5s alias m -> (not set)]"
	if got := fmt.Sprint(listing.Changes); got != want || !listing.Changes[0].Private || listing.Changes[1].Private {
		t.Errorf("got %s\nwant %s", got, want)
	}
	if all := fmt.Sprintf("%#v", listing); strings.Contains(all, ":pw") || strings.Contains(all, "k2") {
		t.Errorf("a secret is in %s", all)
	}
	if keys := before.FixedChanges(after); keys != nil {
		t.Errorf("%v cannot change in place", keys)
	}
	for file, want := range map[string]string{"listen: 9000": "listen", "gpus: 0": "gpus of pool default"} {
		if got := strings.Join(before.FixedChanges(mustLoad(t, file, store)), ", "); got != want {
			t.Errorf("%s: got %q; want %q", file, got, want)
		}
	}
}
