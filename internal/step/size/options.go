package size

import (
	"cmp"
	"context"
	"math"
	"os"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/slo"
	"muster/internal/base/unit"
	"muster/internal/record/store"
	"muster/internal/replica/schedule"
	"muster/internal/step/measure"
	"muster/internal/traffic/workload"
)

// DefaultWindow is the time over which a peak is averaged unless the operator says otherwise.
const DefaultWindow = time.Minute

// mostSessions bounds --peak-sessions.
const mostSessions = 10_000_000

// Options is what the operator asks of the size step. Messages name each field
// by its flag.
type Options struct {
	// Pool is store.DefaultPool if empty.
	Pool  string
	Actor store.Actor
	Why   string
	// Progress, if set, is told of work that takes a while.
	Progress func(string)
	// DryRun leaves the thread as it is.
	DryRun bool

	// Exactly one of these gives the demand. History is how far back to look in
	// muster's own record.
	Peak           unit.Rate
	PeakConcurrent int
	PeakSessions   int
	DemandFile     string
	History        time.Duration

	// Read may be nil.
	Read *workload.ReadOptions
	// Window is DefaultWindow if zero.
	Window time.Duration

	// PerReplica, or Concurrency with PeakConcurrent, replaces the measurement.
	PerReplica  unit.Rate
	Concurrency int
	// Measurement, or else MeasurementEntry, replaces the pool's latest.
	Measurement      *measure.Measurement
	MeasurementEntry int64

	// Target and Traffic, where they differ from the measurement's, make the sizing a what-if.
	Target  slo.Target
	Traffic measure.Traffic

	// Spare has no default here: zero is no spare.
	Spare  int
	Zones  int
	Growth float64
	// Availability is one replica's. With MinChance, spares are added until
	// enough are up that often.
	Availability, MinChance float64
	Cost                    float64

	// NoReplay skips the check by replay, and UseReplay takes its count for the base.
	NoReplay, UseReplay bool
	// Policy routes the replay.
	Policy schedule.Policy
	// StartUp and Drain are for the autoscaling verdict; zero assumes a usual time.
	StartUp, Drain time.Duration

	demand *workload.Demand
	// From the history: whether its demand is open sessions, its requests' mean weight, and warnings.
	bySessions bool
	weight     float64
	doubts     []string
}

// Prepare refuses bad options and reads the demand file, so that `up` can fail
// before it spends a measurement. Size calls it if the caller has not.
func (o *Options) Prepare(ctx context.Context) (err error) {
	if err := o.checkDemand(); err != nil {
		return err
	}
	if err := o.checkHeadroom(); err != nil {
		return err
	}
	if info, err := os.Stat(o.DemandFile); err == nil && !info.IsDir() && workload.HoldsSessions(o.DemandFile) {
		return invalid.Errorf("%s holds sessions, which share no clock and so show no peak; give it to `muster measure --trace FILE -- COMMAND`, and size with --peak-sessions N", o.DemandFile)
	}
	if o.DemandFile != "" && o.demand == nil {
		o.demand, err = workload.ReadDemand(ctx, o.DemandFile, *cmp.Or(o.Read, &workload.ReadOptions{}))
	}
	return err
}

func (o *Options) checkDemand() error {
	given := 0
	for _, set := range []bool{o.Peak != 0, o.PeakConcurrent != 0, o.PeakSessions != 0, o.DemandFile != "", o.History != 0} {
		if set {
			given++
		}
	}
	switch {
	case given == 0:
		return invalid.Errorf("there is no demand to size for; give --peak 120/min, --demand FILE, --history 7d, --peak-sessions 40 or --peak-concurrent 50")
	case given > 1:
		return invalid.Errorf("--peak, --demand, --history, --peak-sessions and --peak-concurrent each give the demand; keep one")
	case o.PeakConcurrent < 0:
		return invalid.Errorf("--peak-concurrent is the most requests in flight, so it must be above zero, not %d", o.PeakConcurrent)
	case o.PeakSessions < 0 || o.PeakSessions > mostSessions:
		return invalid.Errorf("--peak-sessions is the most sessions open at once, from 1 to %d, not %d", mostSessions, o.PeakSessions)
	case o.PeakSessions > 0 && (o.PerReplica != 0 || o.Concurrency != 0):
		return invalid.Errorf("--peak-sessions takes what a replica carries from a measurement of sessions; leave out --per-replica and --concurrency")
	case o.asksWhatIf() && (o.PerReplica != 0 || o.PeakConcurrent != 0):
		return invalid.Errorf("another target or workload is worked out from the measurement's model, as a rate or as sessions; leave out --per-replica and --peak-concurrent")
	case o.Window != 0 && o.DemandFile == "" && o.History == 0:
		return invalid.Errorf("--window finds the peak in --demand or --history; leave it out when you give the peak")
	case o.Window != 0 && o.Window < time.Second:
		return invalid.Errorf("--window %s is too short to show a rate; give at least 1s", o.Window)
	case o.UseReplay && (o.NoReplay || o.DemandFile == "" && o.PeakSessions == 0):
		return invalid.Errorf("--use-replay needs --demand with a trace of requests and their lengths, and cannot go with --no-replay")
	case o.PerReplica != 0 && o.MeasurementEntry != 0:
		return invalid.Errorf("--per-replica and --measurement each give a replica's rate; keep one")
	default:
		return nil
	}
}

func (o *Options) asksWhatIf() bool { return o.Target != slo.Target{} || !o.Traffic.IsZero() }

func (o *Options) checkHeadroom() error {
	switch {
	case o.Spare < 0 || o.Spare > unit.MaxReplicas:
		return invalid.Errorf("--spare is a number of replicas from 0 to %d, not %d", unit.MaxReplicas, o.Spare)
	case o.Zones < 0 || o.Zones > unit.MaxReplicas:
		return invalid.Errorf("--zones is a number of zones, such as 3, not %d", o.Zones)
	case o.Zones == 1:
		return invalid.Errorf("no pool survives the loss of its only zone; give --zones 2 or more, or leave it out")
	case o.Concurrency < 0:
		return invalid.Errorf("--concurrency is the requests that one replica holds, so it must be above zero, not %d", o.Concurrency)
	case !(o.Growth >= 0 && o.Growth <= 100):
		return invalid.Errorf("--growth is a share from 0%% to 10000%%, such as 20%%")
	case !(o.Availability >= 0 && o.Availability <= 1):
		return invalid.Errorf("--availability is a share of time up to 100%%, such as 99%%")
	case o.MinChance != 0 && o.Availability == 0:
		return invalid.Errorf("--min-chance needs one replica's --availability, such as 99%%")
	case !(o.MinChance >= 0 && o.MinChance < 1):
		return invalid.Errorf("no count of replicas makes a chance certain; give --min-chance below 100%%, such as 99.9%%")
	case !(o.Cost >= 0 && o.Cost < math.MaxFloat32):
		return invalid.Errorf("--cost is the price of one replica for an hour, such as 2.50")
	default:
		return nil
	}
}

func (o *Options) progress(text string) {
	if o.Progress != nil {
		o.Progress(text)
	}
}
