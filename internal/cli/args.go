package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"muster/internal/base/invalid"
	"muster/internal/base/secret"
	"muster/internal/config"
)

// commandTail returns the engine's command: what follows "--", or nil. Use it
// with `Args: onlyCommandTail`.
func commandTail(cmd *cobra.Command, args []string) []string {
	dash := cmd.ArgsLenAtDash()
	if dash < 0 || dash == len(args) {
		return nil
	}
	secret.RegisterCommand(args[dash:])
	return args[dash:]
}

// onlyCommandTail accepts no arguments but an engine's command after "--".
func onlyCommandTail(cmd *cobra.Command, args []string) error {
	switch dash := cmd.ArgsLenAtDash(); {
	case len(args) > 0 && dash != 0:
		return invalid.Errorf("unexpected argument %q; an engine's command goes after --, as in: %s -- llama-server -m model.gguf --port {port}",
			args[0], cmd.CommandPath())
	case len(args) == 0 && dash == 0:
		return invalid.Errorf("nothing follows --; give the engine's command there, with {port} for its port")
	default:
		return nil
	}
}

// namedArgs accepts exactly the arguments named, and says which is missing.
func namedArgs(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		usage := strings.Join(append([]string{cmd.CommandPath()}, names...), " ")
		switch {
		case len(args) < len(names):
			return invalid.Errorf("%s is missing; write: %s", names[len(args)], usage)
		case len(args) > len(names):
			return invalid.Errorf("unexpected argument %q; write: %s", args[len(names)], usage)
		default:
			return nil
		}
	}
}

// engineKeyFlags adds --engine-key-env and --engine-key-file to a command that
// does not take serve's flags. Call Read on the result once they are parsed.
func engineKeyFlags(cmd *cobra.Command) *config.KeySource {
	var source config.KeySource
	cmd.Flags().StringVar(&source.Env, "engine-key-env", "", "environment `variable` that holds the engine's API key")
	cmd.Flags().StringVar(&source.File, "engine-key-file", "", "`file` that holds the engine's API key")
	return &source
}
