package e2e

import (
	"database/sql"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"muster/internal/record/store"
	"muster/internal/testkit"
)

// expectRefused runs a command that tries a handover, and fails the test unless the first process goes on.
func (in *installed) expectRefused(command string, parts ...string) {
	in.t.Helper()
	expectIn(in.t, in.Try(command).Stderr, append(parts, "nothing was changed")...)
	if p := in.processes(); p.PID != in.PID {
		in.t.Fatalf("the processes are now %+v", p)
	}
}

func TestTheStoreKeepsItsFormatUntilTheOldProcessHasGone(t *testing.T) {
	t.Parallel()
	in := install(t, 1, "", nil)
	db, err := sql.Open("sqlite", filepath.Join(in.Dir, store.FileName)+"?_pragma=busy_timeout(60000)")
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	format := func() (version int) {
		if err := db.QueryRow("PRAGMA user_version").Scan(&version); err != nil {
			t.Fatal(err)
		}
		return version
	}
	// The running process now stands for one that knows only format 1.
	newest, back := format(), ""
	if err := db.QueryRow(`SELECT group_concat('DROP ' || type || ' IF EXISTS ' || name, '; ') || '; PRAGMA user_version = 1' FROM sqlite_master
		WHERE sql IS NOT NULL AND rowid > (SELECT rowid FROM sqlite_master WHERE name = 'changes')`).Scan(&back); err != nil { // Format 1 made that table last.
		t.Fatal(err)
	}
	if _, err := db.Exec(back); err != nil {
		t.Fatal(err)
	}
	expectOld := func(after string) {
		t.Helper()
		if got := format(); got != 1 {
			t.Fatalf("after %s the store has format %d, which the old binary cannot open", after, got)
		}
	}
	in.configure("model: another")
	in.expectRefused("restart", "no replica of pool default would serve")
	expectOld("a restart that failed")
	in.configure("")
	in.Run("size", "--peak", "10/min", "--per-replica", "40/min", "--dry-run")
	expectOld("a command of the new binary")
	long := holdStream(t, in.URL)
	in.restart()
	expectOld("a restart that the old process can still take back")
	long.leave()
	testkit.Eventually(t, "the store to take the new format", func() bool { return format() == newest })
}

func TestAFailedRestartRemovesNoStoredResponse(t *testing.T) {
	t.Parallel()
	in := install(t, 1, "", nil)
	_, reply := call(t, http.MethodPost, in.URL+"/v1/responses", "", `{"model":"sim","input":"hi","max_output_tokens":16}`)
	in.configure("model: another\nresponses-retention: 1ms")
	in.expectRefused("restart", "no replica of pool default would serve")
	if status, text := call(t, http.MethodGet, in.URL+"/v1/responses/"+gjson.Get(reply, "id").Str, "", ""); status != http.StatusOK {
		t.Errorf("the response %s now gives %d %s", reply, status, text)
	}
}

func TestAHandoverRefusesAnotherStoreButNotAnotherURL(t *testing.T) {
	t.Parallel()
	postgres := testkit.StartPostgres(t)
	url := postgres.NewStore(t)
	in := install(t, 2, "store: "+url, nil)
	in.Run("drain", in.replicas[0].Name)
	settings := in.settings
	for _, other := range []string{"", "store: " + postgres.NewStore(t)} {
		in.settings = strings.Replace(settings, "store: "+url, other, 1)
		in.configure("")
		in.expectRefused("reload", "is not the one in use", "muster store move")
	}
	in.settings = strings.Replace(settings, "?", "?application_name=muster&", 1)
	in.configure("")
	expectIn(t, in.Run("reload"), "Handed over")
	in.AwaitServing(1)
}

func TestAHandoverDoesNotPutBothPortsOnOneAddress(t *testing.T) {
	t.Parallel()
	in := install(t, 1, "", nil)
	in.configure("listen: " + strings.TrimPrefix(in.AdminURL, "http://"))
	in.expectRefused("reload", "already in use")
}

func TestASecondSignalEndsAHandoverThatHangsAndStopsTheReplicas(t *testing.T) {
	t.Parallel()
	in := install(t, 1, "", nil)
	// This new process says that it is ready, and then only listens.
	const ready = `{"message":{"ready":true}}`
	file := filepath.Join(t.TempDir(), "heard")
	in.replace(fmt.Sprintf("#!/bin/sh\necho $$ >'%[3]s.pid'\nprintf '\\000\\000\\000\\%03[1]o%[2]s' >&3\nexec cat <&3 >'%[3]s'\n", len(ready), ready, file))
	awaitHeard := func(word string) {
		testkit.Eventually(t, "the new process to hear "+word, func() bool {
			heard, _ := os.ReadFile(file)
			return strings.Contains(string(heard), word)
		})
	}
	in.Start("restart")
	awaitHeard(`"go":`)
	pid, _ := strconv.Atoi(strings.TrimSpace(readFile(t, file+".pid")))
	send(t, syscall.SIGTERM, in.PID)
	awaitHeard(`"stop":true`)
	send(t, syscall.SIGTERM, in.PID)
	if err := in.Wait(); err != nil || alive(pid) || alive(in.replicas[0].PID) {
		t.Errorf("muster ended with %v; the new process runs: %v; the replica runs: %v", err, alive(pid), alive(in.replicas[0].PID))
	}
	if log := in.Run("log", "--kind", "change"); !strings.Contains(log, "Could not hand over") || strings.Contains(in.Run("log", "--json"), "was not serving after") {
		t.Errorf("the signal did not end the wait for the new process:\n%s", log)
	}
}
