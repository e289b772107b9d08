package cli

import (
	"github.com/spf13/cobra"

	"muster/internal/base/invalid"
	"muster/internal/base/unit"
	"muster/internal/replica/fleet/child"
	"muster/internal/step/drain/gate"
)

func newGateCommand(app *app) *cobra.Command {
	var (
		listen       string
		enginePort   uint16
		drainTimeout = unit.Seconds(gate.DefaultDrainTimeout)
		stopGrace    = unit.Seconds(child.DefaultStopGrace)
	)
	cmd := &cobra.Command{
		Use:   "gate --listen ADDRESS -- COMMAND",
		Short: "Front one engine, and drain it at SIGTERM",
		Long: `Start one engine and relay every route to it. At SIGTERM the gate fails its
health check, refuses new requests with a 503 that muster's routers retry
elsewhere, waits for those in flight, and only then stops the engine.

It is meant as a container's entry point or a systemd service: it reaps
orphans, passes other signals on, and exits with the engine's status.`,
		Example: "  muster gate --listen :8000 -- vllm serve MODEL --host 127.0.0.1 --port {port}",
		Args:    onlyCommandTail,
		RunE: func(cmd *cobra.Command, args []string) error {
			if !cmd.Flags().Changed("stop-grace") {
				stopGrace = unit.Seconds(child.StopGraceOf(commandTail(cmd, args)))
			}
			if drainTimeout == 0 || stopGrace == 0 {
				return invalid.Errorf("--drain-timeout and --stop-grace must be more than zero")
			}
			status, err := gate.Run(cmd.Context(), gate.Options{
				Listen: listen, Command: commandTail(cmd, args), EnginePort: int(enginePort),
				DrainTimeout: drainTimeout.Duration(), StopGrace: stopGrace.Duration(),
				Say: func(format string, a ...any) { app.progress("muster gate: "+format, a...) },
			})
			if err == nil && status != 0 {
				return exitStatus(status)
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&listen, "listen", "", "`address` that routers reach, such as :8000")
	flags.Uint16Var(&enginePort, "engine-port", 0, "the engine's `port` on loopback, if its command has no {port} (default: a free one)")
	flags.Var(&drainTimeout, "drain-timeout", "longest `time` to wait for requests in flight")
	flags.Var(&stopGrace, "stop-grace", "`time` between the engine's SIGTERM and SIGKILL; longer by default for an engine that needs it")
	_ = cmd.MarkFlagRequired("listen") // the flag is defined above
	cmd.AddCommand(&cobra.Command{
		Use:   "install FILE",
		Short: "Copy this binary to FILE, as an init container does for an engine's image",
		Args:  namedArgs("FILE"),
		RunE:  func(_ *cobra.Command, args []string) error { return gate.Install(args[0]) },
	})
	return cmd
}
