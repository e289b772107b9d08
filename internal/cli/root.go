// Package cli is muster's command line: flags, progress and tables, with one
// file per command and no logic of its own.
package cli

import (
	"cmp"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"muster/internal/config"
)

// commandGroups is the order of `muster --help`.
func commandGroups(app *app) []commandGroup {
	return []commandGroup{
		{"Start here:", []*cobra.Command{
			newDemoCommand(app),
			newUpCommand(app),
		}},
		{"The five steps:", []*cobra.Command{
			newMeasureCommand(app),
			newSizeCommand(app),
			newServeCommand(app),
			newDrainCommand(app),
			newDrillCommand(app),
		}},
		{"A running pool:", []*cobra.Command{
			newStatusCommand(app),
			newAddCommand(app),
			newResumeCommand(app),
			newRemoveCommand(app),
			newScaleCommand(app),
			newDeployCommand(app),
			newRollbackCommand(app),
			newWatchCommand(app),
			newAbortCommand(app),
			newCheckCommand(app),
			newAcceptCommand(app),
			newForgetCommand(app),
			newLogsCommand(app),
			newConfigCommand(app),
			newReloadCommand(app),
			newRestartCommand(app),
			newStopCommand(app),
		}},
		{"The thread and its access:", []*cobra.Command{
			newLogCommand(app),
			newNoteCommand(app),
			newExportCommand(app),
			newChecklistCommand(app),
			newVerifyCommand(app),
			newLinkCommand(app),
			newTokenCommand(app),
			newRedactCommand(app),
			newBackupCommand(app),
			newRestoreCommand(app),
			newStoreCommand(app),
		}},
		{"Tools:", []*cobra.Command{
			newSimCommand(app),
			newGateCommand(app),
			newVersionCommand(app),
		}},
	}
}

type commandGroup struct {
	title    string
	commands []*cobra.Command
}

func newRootCommand(app *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "muster",
		Short: "Measure, size, route, drain and drill a pool of LLM inference replicas",
		Long: `muster runs a pool of LLM inference replicas behind one address. It measures
one replica, sizes the pool, routes to it, drains before every removal and
drills the failures, and writes what each step found in the thread.

Exit codes: 0 done, 1 failed, 2 bad usage or input.`,
		Version:                    readBuild().Version,
		SilenceErrors:              true,
		SilenceUsage:               true,
		SuggestionsMinimumDistance: 2,
	}
	flags := root.PersistentFlags()
	flags.StringVar(&app.dir, "dir", cmp.Or(os.Getenv("MUSTER_DIR"), config.DefaultDir), "state `folder` (MUSTER_DIR)")
	flags.StringVar(&app.file, "config", os.Getenv("MUSTER_CONFIG"), "configuration `file` (MUSTER_CONFIG; default: muster.yaml, if there is one)")
	flags.StringVar(&app.pool, "pool", "", "`name` of the pool, where there are several")
	flags.BoolVar(&app.json, "json", false, "print one JSON object on standard output")
	// The commands that start a server define their own --admin, which hides this one.
	flags.StringVar(&app.admin, "admin", "", "`URL` of a server's admin port, with its token in MUSTER_TOKEN (default: the server of --dir)")
	flags.StringVar(&app.as, "as", "", "`name` of the person or agent acting (default: the git or system user)")
	flags.StringVar(&app.why, "why", "", "`reason` for a change, kept in the thread")
	_ = root.MarkPersistentFlagDirname("dir") // the flag is defined above

	for _, group := range commandGroups(app) {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, command := range group.commands {
			command.GroupID = group.title
			root.AddCommand(command)
		}
		root.SetHelpCommandGroupID(group.title)
		root.SetCompletionCommandGroupID(group.title)
	}
	hideZeroDefaults(root)
	root.SetOut(app.stdout)
	root.SetErr(app.stderr)
	root.InitDefaultCompletionCmd()
	return root
}

// hideZeroDefaults keeps "(default 0s)" out of the help of a flag for which zero
// means "not given", and whose usage names the real default.
func hideZeroDefaults(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.DefValue == "0s" || flag.DefValue == "0/s" {
			flag.DefValue = "0"
		}
	})
	for _, child := range cmd.Commands() {
		hideZeroDefaults(child)
	}
}
