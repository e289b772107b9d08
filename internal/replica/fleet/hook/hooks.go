package hook

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os/exec"
	"regexp"
	"strconv"
	"syscall"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/secret"
	"muster/internal/base/unit"
	"muster/internal/replica/engine"
	"muster/internal/replica/fleet"
	"muster/internal/replica/fleet/folder"
)

// DefaultHookTimeout bounds one of the operator's commands. A start may pull an image.
const DefaultHookTimeout = 15 * time.Minute

// shellSafe matches the URLs whose parts can stand unquoted in a shell command.
var shellSafe = regexp.MustCompile(`^https?://[\w\[][\w.:/%\]-]*$`)

// Hooks are the operator's commands for replicas that muster does not own.
// Each must return once it has done its work, and may hold {host}, {port},
// {url}, {name} and {index}. The start command is the pool's Spec.
type Hooks struct {
	// Stop ends a drained replica. Giving it turns the hooks on.
	Stop []string
	// Kill ends a replica with no warning: for drills, and when Stop fails.
	Kill []string
	// Timeout bounds each command; zero means DefaultHookTimeout.
	Timeout time.Duration
}

// Check reports, as a invalid.Errorf error, commands that cannot work.
func (h Hooks) Check() error {
	if len(h.Stop) == 0 && len(h.Kill) > 0 {
		return invalid.Errorf("a kill command needs start and stop commands beside it, to bring the replica back")
	}
	for _, command := range [][]string{h.Stop, h.Kill} {
		if len(command) == 0 {
			continue
		}
		secret.RegisterCommand(command)
		if err := checkHook(command); err != nil {
			return err
		}
	}
	return nil
}

// checkHook refuses a command that would do the same thing for every replica.
func checkHook(argv []string) error {
	for _, placeholder := range []string{"{host}", "{port}", "{url}", "{name}", "{index}"} {
		if fleet.Holds(argv, placeholder) {
			return fleet.CheckProgram(argv)
		}
	}
	return invalid.Errorf("the command %s does not say which replica it is for; "+
		"put {host}, {port}, {url}, {name} or {index} in it, as in: ssh {host} systemctl stop vllm", fleet.Spec{Command: argv})
}

// run carries out one command for a replica, with its output in the replica's log.
func (h Hooks) run(ctx context.Context, what string, command []string, replica hookRecord, key, log string) error {
	if !shellSafe.MatchString(replica.URL) {
		return fmt.Errorf("its %s command was not run: its URL holds characters that a shell would act on", what)
	}
	u, err := url.Parse(replica.URL)
	if err != nil {
		return err
	}
	port := cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme])
	argv := fleet.Expand(command, "{host}", u.Hostname(), "{port}", port, "{url}", replica.URL,
		"{name}", replica.Name, "{index}", strconv.Itoa(replica.Index))
	if err := secret.CheckUnsealed(argv); err != nil {
		return err
	}
	timeout := cmp.Or(h.Timeout, DefaultHookTimeout)
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env = secret.ChildEnv(key)
	// Its own session keeps Ctrl-C from it, and makes a password prompt fail rather than hang.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	folder.NoteStart(log, argv)
	if file, err := folder.OpenLog(log); err == nil {
		defer file.Close()
		cmd.Stdout, cmd.Stderr = file, file
	}
	switch err := cmd.Run(); {
	case err == nil:
		return nil
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return fmt.Errorf("its %s command had not returned after %s, and must not stay in the foreground", what, unit.Seconds(timeout))
	default:
		return fmt.Errorf("its %s command failed: %w", what, err)
	}
}

// lingerTime is how long a replica may still be ready after its stop command has
// returned, as after one that only sends a signal.
const lingerTime = 30 * time.Second

func (f *Fleet) stopCommand(ctx context.Context, record hookRecord) error {
	err := f.end(ctx, "stop", f.hooks.Stop, record)
	if err != nil && len(f.hooks.Kill) > 0 && f.end(ctx, "kill", f.hooks.Kill, record) == nil {
		return nil
	}
	return err
}

// end runs a command that should end a replica, and sees that it did. Otherwise
// the old engine would pass for the new one that could not take its port. A
// proxy may keep that port open, so what counts is whether it is still ready.
func (f *Fleet) end(ctx context.Context, what string, argv []string, record hookRecord) error {
	if err := f.command(ctx, what, argv, record); err != nil {
		return err
	}
	client := engine.NewClient(record.URL, f.engine)
	defer client.Close()
	limit := min(cmp.Or(f.hooks.Timeout, DefaultHookTimeout), lingerTime)
	if fleet.Lasts(ctx, limit, func() bool {
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		return client.Probe(ctx) == nil
	}) {
		return fmt.Errorf("its %s command returned, but it still answered %s later; make the command end the engine", what, unit.Seconds(limit))
	}
	return nil
}
