package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"time"

	"muster/internal/base/unit"
	"muster/internal/replica/sim"
	"muster/internal/step/measure"
	"muster/internal/testkit/known"
	"muster/internal/traffic/workload"
)

func slots(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("slots", flag.ExitOnError)
	budget := flags.Duration("budget", 45*time.Second, "for each measurement")
	runs := flags.Int("runs", 1, "measurements of each kind")
	_ = flags.Parse(args) // it exits on an error

	const count, service = 16, 200 * time.Millisecond
	model := known.Fixed("", count, service, 100*time.Millisecond)
	truth := model.Truth(50, 80, 2_000_000)
	fmt.Printf("%d slots of %v, target %s; the truth, in virtual time, is %.1f/s\n", count, service, model.Target, truth)

	var missed error
	for run := range 2 * *runs {
		earlyRole := run%2 == 1
		replica, err := sim.Listen(sim.Options{Slots: count, ServiceTime: service, EarlyRole: earlyRole})
		if err != nil {
			return err
		}
		report, err := measure.Run(ctx, measure.Job{URL: replica.URL, Options: measure.Options{
			Target: model.Target, Mix: workload.FixedMix(64, 8), Budget: unit.Seconds(*budget),
		}})
		replica.Kill()
		if err != nil {
			return err
		}
		share := float64(report.Rate) / truth
		fmt.Printf("early role chunk %-5v  %s in %s, %.3f of the truth %q\n", earlyRole, report.Rate, report.Took, share, report.Warnings)
		if share < 0.8 || share > 1 {
			missed = errors.New("an answer is outside 0.80 to 1.0 of the truth")
		}
	}
	return missed
}
