package testkit

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
)

// nobody is the user that PostgreSQL runs as when the tests run as root, which it refuses.
const nobody = 65534

// Postgres is a PostgreSQL server on loopback that ends with its test.
type Postgres struct {
	bin, dir string
	port     int
	stores   int
	server   *exec.Cmd
	guard    *atExit
}

// StartPostgres creates a database cluster and starts its server.
func StartPostgres(t testing.TB) *Postgres {
	t.Helper()
	p := &Postgres{bin: postgresBin(t), port: FreePort(t)}
	var err error
	if p.dir, err = os.MkdirTemp("", "muster-postgres-"); err != nil { // t.TempDir's parent is closed to other users
		t.Fatal(err)
	}
	t.Cleanup(func() {
		p.Stop()
		os.RemoveAll(p.dir)
	})
	if os.Geteuid() == 0 {
		if err := os.Chown(p.dir, nobody, nobody); err != nil {
			t.Fatal(err)
		}
	}
	initdb := p.command("initdb", "--no-sync", "--auth=trust", "--username=muster", "--encoding=UTF8", "--locale=C")
	if output, err := initdb.CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", err, output)
	}
	p.Start(t)
	return p
}

// postgresBin also looks where Debian installs the server, which is off PATH.
func postgresBin(t testing.TB) string {
	t.Helper()
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) > 0 {
		return filepath.Dir(found[len(found)-1])
	}
	return filepath.Dir(Need(t, "initdb"))
}

func (p *Postgres) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(p.bin, name), append([]string{"-D", filepath.Join(p.dir, "data")}, args...)...)
	cmd.Dir = p.dir
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return cmd
}

// Start starts the server, again after Stop, and waits until it answers.
func (p *Postgres) Start(t testing.TB) {
	t.Helper()
	p.server = p.command("postgres", "-h", "127.0.0.1", "-p", strconv.Itoa(p.port), "-k", "", "-F", "-c", "shared_buffers=16MB")
	if err := p.server.Start(); err != nil {
		t.Fatalf("start PostgreSQL: %v", err)
	}
	var err error
	// On SIGQUIT it ends its own children, which are in other process groups.
	if p.guard, err = newAtExit(`kill -s QUIT "$1"`, strconv.Itoa(p.server.Process.Pid)); err != nil {
		t.Fatal(err)
	}
	Eventually(t, "PostgreSQL to answer", func() bool { return p.exec(t.Context(), "SELECT 1") == nil })
}

// Stop shuts the server down, cutting its connections.
func (p *Postgres) Stop() {
	if p.server != nil && p.server.Process != nil {
		_ = p.server.Process.Signal(syscall.SIGINT) // it may have ended already
		_ = p.server.Wait()
	}
	p.guard.cancel()
	p.server, p.guard = nil, nil
}

// NewStore returns the URL of an empty store, in a schema of its own.
func (p *Postgres) NewStore(t testing.TB) string {
	t.Helper()
	p.stores++
	schema := fmt.Sprintf("store%d", p.stores)
	if err := p.exec(t.Context(), "CREATE SCHEMA "+schema); err != nil {
		t.Fatal(err)
	}
	return p.url() + "&search_path=" + schema
}

func (p *Postgres) url() string {
	return fmt.Sprintf("postgres://muster@127.0.0.1:%d/postgres?sslmode=disable", p.port)
}

func (p *Postgres) exec(ctx context.Context, statement string) error {
	conn, err := pgx.Connect(ctx, p.url())
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, statement)
	return err
}
