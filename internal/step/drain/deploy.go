package drain

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"muster/internal/base/invalid"
	"muster/internal/base/secret"
	"muster/internal/base/unit"
	"muster/internal/record/change"
	"muster/internal/record/store"
	"muster/internal/replica/fleet"
)

// ErrRolledBack is wrapped by the error of a deploy that undid itself.
var ErrRolledBack = errors.New("the deploy was rolled back")

// doDeploy starts one replica of a new version, compares it with the old ones,
// and replaces the rest one drain at a time. If the version fails, or ctx
// ends, the pool is returned to the old one before Deploy returns. The report
// is filled in for every error but a refusal to begin.
func (c *Controller) doDeploy(ctx context.Context, by *change.Change, opt change.DeployOptions) (DeployReport, error) {
	ctx, ch, err := c.begin(ctx, by, "deploy", "deploy")
	if err != nil {
		return DeployReport{}, err
	}
	return ch.deployAsked(ctx, opt, "")
}

// doRollback deploys the previous version. Being slower does not count against it.
// During a deploy it undoes that deploy, and goes back no further.
func (c *Controller) doRollback(ctx context.Context, by *change.Change, opt change.DeployOptions) (DeployReport, error) {
	before, err := c.clearWay(by)
	if err != nil {
		return DeployReport{}, err
	}
	ctx, ch, err := c.beginInTurn(ctx, by, "rollback", "rollback")
	if err != nil {
		return DeployReport{}, err
	}
	opt.Force = true
	return ch.deployAsked(ctx, opt, before)
}

// deployAsked carries out a deploy or a rollback, and ends the change. backTo is
// the version to which a deploy that the rollback has ended was to return.
func (ch *turn) deployAsked(ctx context.Context, opt change.DeployOptions, backTo string) (DeployReport, error) {
	c := ch.Controller
	defer ch.end()
	if in := c.wanted(); backTo != "" && in.Spec.Version() == backTo && in.Work.Phase == "" {
		version := versionOf(in.Spec)
		report := DeployReport{Action: ch.action, Result: Deployed, From: version, To: version, Replicas: c.strength(in)}
		ch.conclude(store.KindDeploy, &report, fmt.Sprintf("Undid the deploy that was under way; the pool is back on version %s.", version.ID), nil)
		return report, nil
	}
	if err := c.roller.beforeDeploy(ctx); err != nil {
		return DeployReport{}, err
	}
	if spec := c.wanted().Spec; backTo != "" && spec.Version() == backTo { // It could not be undone.
		opt.SkipCanary, opt.AllowBelowBase = true, true
		return ch.deploy(ctx, &deployment{target: spec, opt: opt})
	}
	target, err := c.target(ch.action, opt)
	if err != nil {
		return DeployReport{}, err
	}
	return ch.deploy(ctx, &deployment{target: target, opt: opt})
}

// target is the spec that a deploy or a rollback asks for.
func (c *Controller) target(action string, opt change.DeployOptions) (fleet.Spec, error) {
	in := c.wanted()
	target := fleet.Spec{Command: opt.Command, Image: opt.Image}
	secret.RegisterCommand(target.Command)
	switch {
	case opt.Timeout < 0 || opt.Canary < 0:
		return target, invalid.Errorf("a deploy's timeout and canary cannot be negative")
	case in.Spec.IsZero():
		return target, invalid.Errorf("muster does not start the replicas of pool %s, so it cannot deploy to them; "+
			"give `serve` --start-command and --stop-command, or roll them yourself with drain and resume", c.pool.Name())
	case action == "rollback" && in.Previous.IsZero():
		return target, invalid.Errorf("pool %s has had only one version, so there is none to roll back to", c.pool.Name())
	case action == "rollback":
		target = in.Previous
	default:
		target = c.roller.target(in.Spec, opt)
	}
	return target, c.fleet.Check(target)
}

// deployment is one deploy on its way.
type deployment struct {
	target fleet.Spec
	opt    change.DeployOptions
	// fromFlags is set if a changed flag asked for it.
	fromFlags bool
	// spoil makes the canary fail real requests, for a drill.
	spoil bool
	// renew selects replicas that are replaced although they have the target's version.
	renew func(replica) bool
	// rolled is set once a cluster may have been told of the target.
	rolled bool

	report DeployReport
}

// isOld reports whether r is still to be replaced.
func (d *deployment) isOld(r replica) bool {
	return r.version != d.target.Version() || r.Outdated || d.renew != nil && d.renew(r)
}

func (d *deployment) isNew(r replica) bool { return r.Managed && !d.isOld(r) }

func (d *deployment) work(ch *turn) work {
	w := ch.work()
	w.Target, w.Phase, w.Options, w.FromFlags = d.target, phaseCanary, d.opt, d.fromFlags
	w.Options.Command, w.Options.Image = nil, ""
	if d.opt.SkipCanary {
		w.Phase = phaseRolling
	}
	return w
}

func (ch *turn) deploy(ctx context.Context, d *deployment) (DeployReport, error) {
	plan, err := ch.roller.plan(d)
	if err != nil {
		return DeployReport{}, err
	}
	if err := ch.commit(func(in *intent) { in.Work = d.work(ch) }); err != nil {
		return DeployReport{}, err
	}
	ch.say("deploying version %s over %s: %s", plan.To.ID, unit.Count(plan.Replicas, "replica"), d.target)
	for _, notice := range ch.drainNotices(d) {
		ch.say("this will %s", notice)
	}
	return ch.carryOut(ctx, d)
}

// carryOut takes the deploy in the intent from its present phase to its end.
func (ch *turn) carryOut(ctx context.Context, d *deployment) (DeployReport, error) {
	in := ch.wanted()
	d.opt.Timeout = cmp.Or(d.opt.Timeout, unit.Seconds(ch.opt.StartTimeout))
	d.report.Action, d.report.Replicas = in.Work.Action, ch.strength(in)
	d.report.From, d.report.To = versionOf(in.Spec), versionOf(d.target)

	var err error
	switch in.Work.Phase {
	case phaseUndoing:
		err = errors.New(in.Work.Failure)
	case phaseCanary:
		if err = ch.roller.tryCanary(ctx, ch, d); err != nil {
			break
		}
		ch.note(func(in *intent) { in.Work.Phase = phaseRolling })
		fallthrough
	default:
		err = ch.roller.roll(ctx, ch, d, in.Spec)
	}
	switch {
	case err == nil:
		ch.note(d.succeed)
		d.report.Result = Deployed
	case ch.stopping():
		d.report.Result, err = Unfinished, ch.explain(err)
	case errors.Is(err, fleet.ErrSuperseded):
		ch.endDeploy()
		d.report.Result = Superseded
	default:
		err = ch.undo(d, in.Spec, ch.explain(err))
	}
	ch.warnOfVacancies()
	t := ch.gathered()
	d.report.Started, d.report.Drains = t.started, t.drains
	ch.conclude(store.KindDeploy, &d.report, d.summary(unit.Since(t.began), err), err)
	return d.report, err
}

func (d *deployment) succeed(in *intent) {
	if in.Work.FromFlags {
		in.Flags.Version = fleet.Spec{Command: d.target.Command, Image: d.target.Image}.Version()
	}
	// Fresh replicas of one command leave the way back to the command before it.
	if !d.target.SameCommand(in.Spec) {
		in.adopt(d.target)
	}
	in.Spec, in.Served, in.Work = d.target, in.Served || d.report.Replicas > 0, work{}
}

// undo returns the pool to the old spec. It is not ended by an abort, which is
// one of its causes.
func (ch *turn) undo(d *deployment, old fleet.Spec, cause error) error {
	ch.say("rolling back: %s", headline(cause))
	ch.note(func(in *intent) { in.Work.Phase, in.Work.Failure = phaseUndoing, headline(cause) })
	defer ch.endTrial()
	if err := ch.roller.rollBack(ch, d, old); err != nil {
		d.report.Result = Unfinished
		return fmt.Errorf("the deploy failed (%s), and so did rolling it back; deploy a version that works, or restart muster to try again: %w",
			headline(cause), ch.explain(err))
	}
	ch.endDeploy()
	d.report.Result = RolledBack
	// The cause is not wrapped: a version that fails is no mistake of usage.
	return fmt.Errorf("%w: %s", ErrRolledBack, cause.Error())
}

// endDeploy forgets the deploy in the intent.
func (c *Controller) endDeploy() {
	c.note(func(in *intent) {
		in.Work = work{}
		c.roller.followLocked()
	})
}

func (d *deployment) summary(took unit.Seconds, err error) string {
	r := d.report
	switch r.Result {
	case RolledBack:
		return fmt.Sprintf("Version %s was not kept, and the pool is back on %s after %s: %s.",
			r.To.ID, r.From.ID, took, headline(err)[len(ErrRolledBack.Error())+2:])
	case Superseded:
		return fmt.Sprintf("The change from version %s to %s was given up: %s.", r.From.ID, r.To.ID, headline(err))
	case Unfinished:
		return fmt.Sprintf("The change from version %s to %s is unfinished: %s.", r.From.ID, r.To.ID, headline(err))
	}
	verb := "Deployed"
	if r.Action == "rollback" {
		verb = "Rolled back to"
	}
	summary := fmt.Sprintf("%s version %s on %s in %s%s", verb, r.To.ID, unit.Count(r.Replicas, "replica"), took, describeDrains(r.Drains))
	if r.Canary != nil {
		summary += "; the canary " + r.Canary.Reason
	}
	return summary + "."
}
