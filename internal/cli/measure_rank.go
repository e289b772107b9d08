package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"muster/internal/base/invalid"
	"muster/internal/base/printable"
	"muster/internal/base/secret"
	"muster/internal/step/measure"
)

// versus stands between two engines' commands.
const versus = "--versus"

// rankCommands measures each command that --versus and --vary make of the one given, or of the file's.
func (a *app) rankCommands(cmd *cobra.Command, flags *measureFlags, command, vary []string) error {
	pool, err := a.followFile(cmd)
	if err != nil {
		return err
	}
	if command == nil {
		command = pool.Command
	}
	switch {
	case len(command) == 0:
		return invalid.Errorf("--vary needs an engine's command after --, as in: --vary max-num-seqs=64,256 -- vllm serve MODEL --port {port}")
	case flags.samples != "":
		return invalid.Errorf("--samples holds one run; leave it out when you compare commands")
	}
	var commands [][]string
	for at := slices.Index(command, versus); at >= 0; at = slices.Index(command, versus) {
		commands, command = append(commands, command[:at:at]), command[at+1:]
	}
	commands = append(commands, command)
	for _, list := range vary {
		if commands, err = measure.Vary(commands, list); err != nil {
			return err
		}
	}
	ctx := cmd.Context()
	job, err := flags.job(ctx, a, "", nil)
	if err != nil {
		return err
	}
	if job.GPUs.Devices, err = a.idleGPUs(ctx, job.GPUs); err != nil {
		return err
	}
	if job.Store, err = a.openStore(ctx); err != nil {
		return err
	}
	defer job.Store.Close()
	ranking, err := measure.Rank(ctx, job, commands)
	if ranking == nil {
		return err
	}
	for i, c := range slices.Backward(ranking.Candidates) {
		if c.Measurement != nil {
			a.noteLook(ctx, job.Store, c.Measurement.Entry)
			ranking.Candidates[i].Measurement = c.Measurement.Brief()
		}
	}
	return errors.Join(err, a.print(ranking, func(w io.Writer) { a.showRanking(w, ranking) }))
}

func (a *app) showRanking(w io.Writer, r *measure.Ranking) {
	var rows [][]string
	for i, c := range r.Candidates {
		m, best := c.Measurement, r.Candidates[0]
		if m == nil {
			reason, _, _ := strings.Cut(c.Failure, "\n")
			rows = append(rows, []string{c.Differs, strconv.Itoa(c.GPUs), "-", "-", "-", "no rate: " + printable.Line(reason)})
			continue
		}
		carries, against := m.Rate.InUnitOf(best.PerGPU), ""
		if m.SessionLimit != nil {
			carries = fmt.Sprintf("%d sessions", m.Sessions)
		}
		if c.Short != "" {
			against = c.Short
		} else if i > 0 {
			against = fmt.Sprintf("%+.0f%%", 100*float64(c.PerGPU/best.PerGPU-1)) + map[bool]string{true: ", within the error"}[c.Tied]
		}
		rows = append(rows, []string{
			c.Differs, strconv.Itoa(c.GPUs), carries, fmt.Sprintf("%s ± %.0f%%", c.PerGPU.InUnitOf(best.PerGPU), 100*c.Error), strconv.FormatInt(m.Entry, 10), against,
		})
	}
	fmt.Fprintln(w)
	a.table(w, []string{"COMMAND", "GPUS", "PLAN WITH", "LIMIT FOR EACH GPU", "ENTRY", "AGAINST THE BEST"}, rows)
	fmt.Fprintf(w, "\n%s\n", a.colors.bold(r.Verdict))
	if r.Deploy == "" {
		return
	}
	best := r.Candidates[0].Measurement
	fmt.Fprintf(w, "All were held to %s (%s). `muster measure show %d` has the winner's report and warnings. To roll it out:\n\n  %s\n",
		best.Goal(), best.Label(), best.Entry, strings.Replace(r.Deploy, "muster deploy", strings.Trim(a.pastable("`muster deploy`", a.poolName()), "`"), 1))
	if strings.Contains(r.Deploy, secret.Masked) {
		fmt.Fprintf(w, "\nPut the secret back in place of %s first.\n", secret.Masked)
	}
}
