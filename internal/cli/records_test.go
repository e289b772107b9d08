package cli

import (
	"database/sql"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"muster/internal/config"
	"muster/internal/record/store"
	"muster/internal/serve/pages"
	"muster/internal/step/route/keys"
)

func resultOf[T any](r commandRun) (result T) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.stdout), &result); err != nil {
		r.t.Fatalf("muster %s: %v in:\n%s%s", r.line, err, r.stdout, r.stderr)
	}
	return result
}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The thread's commands must do the same with no server, beside one, and from elsewhere.
func TestThreadCommandsInEveryPlace(t *testing.T) {
	t.Run("no server", func(t *testing.T) {
		dir := t.TempDir()
		noError(t, os.WriteFile(filepath.Join(dir, config.FileName), []byte(twoPools), 0o600))
		keepRecords(t, store.Owner, func(line string) commandRun { return runLine(t.Context(), t, dir, line) })
	})
	t.Run("beside the server", func(t *testing.T) { keepRecords(t, store.Owner, startScriptedServer(t, nil).run) })
	t.Run("from elsewhere", func(t *testing.T) {
		s, elsewhere := startScriptedServer(t, nil), filepath.Join(t.TempDir(), "never-made")
		s.useToken(keys.Admin, "")
		keepRecords(t, "admin-token", func(line string) commandRun { return runLine(t.Context(), t, elsewhere, "--admin "+s.url+" "+line) })
		if fileExists(elsewhere) {
			t.Error("a command through --admin made a state folder")
		}
		s.useToken(keys.Read, "chat")
		runLine(t.Context(), t, elsewhere, "--admin "+s.url+" verify").want(1, "only for pool chat")
	})
}

func keepRecords(t *testing.T, credential string, run func(string) commandRun) {
	out := t.TempDir()
	backup, export := filepath.Join(out, "backup.db"), filepath.Join(out, "export")
	run("note unplaced").want(2, "--pool")
	run("note --pool chta typo").want(2, "chat")
	note := resultOf[store.Entry](run("note --json --pool chat \x1b[2Jswordfish at 10.1.2.3 with HF_TOKEN=planted-secret"))
	id := string(store.Encode(note.ID))
	run("note --reply-to #"+id+" --why typo moved to 10.1.2.4").want(0, "Added entry")
	run("note --reply-to 99 x").want(2, "no entry 99")
	run("log").want(0, "by ana (declared) as "+credential+"  pool chat", "swordfish at 10.1.2.3", "Why: typo", "Rests on: #"+id)
	run("log "+id).want(0, "swordfish", "moved to")
	run("log 99").want(2, "no entry 99")
	run("log --kind memo").want(2, "choose from")
	if page := resultOf[pages.Thread](run("log --json --kind note --since 1h --by ana -n 1").want(0, "left out")); len(page.Entries) != 1 || page.Entries[0].ID != note.ID+1 {
		t.Errorf("the newest note is %+v", page.Entries)
	}

	key := strings.TrimSpace(run("token create app --scope infer,read --rate 60/min --expires 30d").want(0, "needs a key").stdout)
	run("token create app --scope infer").want(2, "taken")
	run("token create other").want(2, "--scope")
	if listed := run("token list").want(0, "infer, read", "up to 60/min", "active until").stdout + run("token list --json").stdout; !strings.HasPrefix(key, "mst_") || strings.Contains(listed, key) {
		t.Errorf("the key %q, and the list:\n%s", key, listed)
	}

	head := resultOf[verification](run("verify --json")).Head.String()
	run("backup "+backup).want(0, "whole chain")
	run("backup "+backup).want(2, "already exists")
	run("verify --head "+head+" "+backup).want(0, "holds the known head")
	run("redact "+id).want(2, "--why")
	run("redact "+id+" --why leak").want(0, "Redacted entry "+id)
	run("token revoke app").want(0, "Revoked app")
	run("token revoke app").want(2, "no token")
	run("export "+export).want(0, "index.html")
	run("verify --head "+head+" "+export).want(0, "1 redacted", "what its entries give")
	if text, err := os.ReadFile(filepath.Join(export, "thread.md")); err != nil || !strings.Contains(string(text), "moved to") || strings.Contains(string(text), "10.1.2") {
		t.Errorf("the export's Markdown: %v\n%s", err, text)
	}

	later := resultOf[verification](run("verify --json")).Head.String()
	run("restore "+filepath.Join(export, "thread.md")).want(2, "cannot be read as a backup")
	run("restore "+backup).want(0, "before-restore-")
	run("verify --head "+head).want(0, "1 redacted")
	run("verify --head "+later).want(1, "rewritten")
	run("token list").want(0, "revoked")
}

func TestATokenCountsAtOnceOnARunningServer(t *testing.T) {
	s := startScriptedServer(t, nil) // its guard never refreshes by itself
	issued := resultOf[keys.Issued](s.run("token create app --scope infer --pool chat --json"))
	if caller, err := s.guard.Caller(issued.Secret); err != nil || caller.Name != "app" {
		t.Errorf("the new key gives %+v, %v", caller, err)
	}
	s.run("token revoke app").want(0)
	if _, err := s.guard.Caller(issued.Secret); !errors.Is(err, keys.ErrUnauthorized) {
		t.Errorf("the revoked key gives %v", err)
	}
	s.run("token create x --scope read --pool chta").want(2, "chat")
	s.run("store move "+t.TempDir()).want(1, "stop it first")

	s.useToken(keys.Read, "")
	_, code, _ := strings.Cut(strings.TrimSpace(s.run("link").want(0, s.url+"/thread?").stdout), "=")
	if v, err := s.guard.Redeem(code); err != nil || v.Name != "read-token" || v.Declared != "ana" {
		t.Errorf("the link signs in as %+v, %v", v, err)
	}
	s.run("token create mine --scope admin").want(1, "needs the scope admin")
}

func TestAMissingTamperedOrDamagedStore(t *testing.T) {
	dir, out := filepath.Join(t.TempDir(), "state"), t.TempDir()
	run := func(line string) commandRun { return runLine(t.Context(), t, dir, line) }
	run("log").want(0, "no thread yet")
	for _, line := range []string{"verify", "export " + out, "backup " + out + "/b", "store move " + out} {
		run(line).want(2, "no thread yet", "--dir")
	}
	run("link").want(1, "no server")
	if fileExists(dir) {
		t.Fatal("a command that only reads made a store")
	}
	run("note one").want(0)
	run("note two").want(0)
	run("backup " + out + "/b").want(0)
	run("store move "+out+"/moved").want(0, "whole there")
	run("verify "+out+"/moved").want(0, "up to entry 3")

	db, err := sql.Open("sqlite", filepath.Join(dir, store.FileName))
	noError(t, err)
	_, err = db.Exec("UPDATE entries SET summary = 'three' WHERE id = 2")
	noError(t, errors.Join(err, db.Close()))
	if v := resultOf[verification](run("verify --json").want(1, "broken at entry 2")); v.Whole || v.BrokenEntry != 2 {
		t.Errorf("verify says %+v", v)
	}
	run("export "+out+"/site").want(1, "not exported", "entry 2")

	noError(t, os.WriteFile(filepath.Join(dir, store.FileName), []byte(strings.Repeat("rubbish ", 999)), 0o600))
	run("log").want(1, "damaged", "muster restore")
	run("restore "+out+"/b").want(0, "is kept as")
	run("log").want(0, "two", "Restored a backup")

	// Damage past the first pages shows only once the tables are read.
	file, err := os.ReadFile(filepath.Join(dir, store.FileName))
	noError(t, err)
	clear(file[4096 : 3*4096])
	noError(t, os.WriteFile(filepath.Join(dir, store.FileName), file, 0o600))
	run("verify").want(1)
	run("restore "+out+"/b").want(0, "is kept as")
	run("verify").want(0, "up to entry 3")
}
