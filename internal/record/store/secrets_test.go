package store

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"muster/internal/base/secret"
	"muster/internal/testkit"
)

type storedCommand struct {
	Command []string `json:"command"`
}

// secretCommand has secrets that no other test has made known to this process.
func secretCommand() (c storedCommand, secrets []string) {
	secrets = []string{rand.Text(), rand.Text() + `\é`, rand.Text()}
	return storedCommand{[]string{"env", "HF_TOKEN=" + secrets[0], "run", "--api-key", secrets[1], "sh", "-c", "DB_PASSWORD='" + secrets[2] + "' run"}}, secrets
}

func commandIn(t *testing.T, data json.RawMessage) []string {
	t.Helper()
	var c storedCommand
	if err := json.Unmarshal(data, &c); err != nil {
		t.Fatal(err)
	}
	return c.Command
}

func wantNone(t *testing.T, where string, content []byte, secrets []string) {
	t.Helper()
	for _, secret := range secrets {
		if bytes.Contains(content, []byte(secret[:20])) {
			t.Errorf("%s holds the secret %s", where, secret)
		}
	}
}

func TestNoSecretReachesTheStoresFilesOrABackup(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir)
	sealed, sealedSecrets := secretCommand()
	plain, plainSecrets := secretCommand()
	secrets := append(sealedSecrets, plainSecrets...)
	if err := s.PutState(t.Context(), "a", "intent", Encode(sealed)); err != nil {
		t.Fatal(err)
	}
	must(s.db.Exec("INSERT INTO state VALUES ('b', 'intent', $1)", string(Encode(plain)))) // as format 1 has it

	var backup bytes.Buffer
	if err := s.Backup(t.Context(), &backup, dir); err != nil {
		t.Fatal(err)
	}
	wantNone(t, "the backup", backup.Bytes(), secrets)
	if err := s.sealStored(t.Context()); err != nil {
		t.Fatal(err)
	}
	for _, file := range must(filepath.Glob(filepath.Join(dir, FileName+"*"))) {
		wantNone(t, file, must(os.ReadFile(file)), secrets)
	}
	for pool, want := range map[string]storedCommand{"a": sealed, "b": plain} {
		if got := commandIn(t, must(open(t, dir).State(t.Context(), pool, "intent"))); !slices.Equal(got, want.Command) {
			t.Errorf("pool %s has the command %q", pool, got)
		}
	}
}

func TestWithoutItsKeyASecretStaysSealedUntilItIsGivenAgain(t *testing.T) {
	from, to := open(t, t.TempDir()), open(t, t.TempDir())
	c, secrets := secretCommand()
	var file bytes.Buffer
	if err := from.PutState(t.Context(), "a", "intent", Encode(c)); err != nil {
		t.Fatal(err)
	} else if err := from.Backup(t.Context(), &file, ""); err != nil {
		t.Fatal(err)
	}
	backup := must(OpenBackup(t.Context(), &file, ""))
	defer backup.Close()
	must(to.Restore(t.Context(), backup, t.TempDir(), alice, ""))

	locked := must(to.State(t.Context(), "a", "intent"))
	if err := secret.CheckUnsealed(commandIn(t, locked)); err == nil || !strings.Contains(err.Error(), keysFolder) {
		t.Fatalf("%s may run: %v", locked, err)
	}
	if err := to.PutState(t.Context(), "a", "intent", locked); err != nil {
		t.Fatal(err)
	}
	t.Setenv("ANY_NAME", secrets[0])
	secret.RegisterCommand(c.Command[2:])
	if got := commandIn(t, must(to.State(t.Context(), "a", "intent"))); !slices.Equal(got, c.Command) {
		t.Errorf("got %q", got)
	}
}

func TestRoutersOpenEachOthersSecretsAndTheDatabaseCannot(t *testing.T) {
	location := testkit.StartPostgres(t).NewStore(t)
	router := func(dir string) *Store {
		s := open(t, location)
		s.KeepKeysIn(dir)
		return s
	}
	leader := router(t.TempDir())
	ctx, stop := context.WithCancel(t.Context())
	var sharing sync.WaitGroup
	sharing.Go(func() { leader.KeepSecrets(ctx) })
	defer sharing.Wait()
	defer stop()

	first, secrets := secretCommand()
	second, more := secretCommand()
	term, _, err := leader.TakeLead(ctx, "a", "one", time.Minute)
	if err != nil {
		t.Fatal(err)
	} else if err := leader.PutStateIn(ctx, term, "intent", Encode(first)); err != nil {
		t.Fatal(err)
	} else if err := leader.AddChange(ctx, Change{ID: "c", Pool: "a", Request: Encode(second)}); err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	joiner := router(dir)
	testkit.Eventually(t, "the router that joined to open the intent", func() bool {
		return slices.Equal(commandIn(t, must(joiner.State(ctx, "a", "intent"))), first.Command)
	})
	rows := must(collect(ctx, leader.db, scanOne[string], "SELECT value FROM state UNION ALL SELECT request FROM changes UNION ALL SELECT report FROM routers"))
	wantNone(t, "the database", []byte(strings.Join(rows, "")), append(secrets, more...))

	stop()
	sharing.Wait()
	if got := commandIn(t, must(router(dir).Change(t.Context(), "c")).Request); !slices.Equal(got, second.Command) {
		t.Errorf("alone after a restart, it reads %q", got)
	}
}
