package cli

import (
	"github.com/spf13/cobra"

	"muster/internal/config"
)

// serveFlags adds every flag of `serve` to cmd, after any flags of its own.
// The result resolves them with the file; a server calls it again to reload.
func (a *app) serveFlags(cmd *cobra.Command) (resolve func(command []string) (*config.Config, error)) {
	cmd.Flags().SortFlags = false
	flags := config.Register(cmd.Flags())
	return func(command []string) (*config.Config, error) { return flags.Resolve(a.inputs(command)) }
}

func (a *app) inputs(command []string) config.Inputs {
	return config.Inputs{Dir: a.dir, File: a.file, Checklist: a.checklist, Pool: a.pool, Command: command}
}

// fileConfig is what muster.yaml and the defaults say, with no flags of `serve`.
func (a *app) fileConfig() (*config.Config, error) { return new(config.Flags).Resolve(a.inputs(nil)) }

// followFile lets a command that runs without a server follow muster.yaml. It
// settles which pool is meant, fills the flags that were not passed from that
// pool's keys, and returns the pool, whose Command and Replica no flag carries.
func (a *app) followFile(cmd *cobra.Command) (*config.Pool, error) {
	cfg, err := a.fileConfig()
	if err != nil {
		return nil, err
	}
	pool, err := cfg.Pool(a.pool)
	if err != nil {
		return nil, err
	}
	a.pool = pool.Name
	return pool, pool.FillFlags(cmd.Flags())
}
