package store

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"muster/internal/base/invalid"
)

const writerDir = "MUSTER_TEST_WRITER_DIR"

// The test binary runs itself as the writer. It writes without a pause, so
// that nearly every kill lands inside a write.
func TestKillsLoseNoAcknowledgedEntry(t *testing.T) {
	if dir := os.Getenv(writerDir); dir != "" {
		s := open(t, dir)
		for range 100_000 { // more than its pipe holds, so it cannot finish before the kill
			e := note(t, s, "acknowledged once printed")
			fmt.Println(Head{e.ID, e.Seal.Hash})
		}
		return
	}
	dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 2))
	var acknowledged []Head
	kills := int64(0)
	for ; len(acknowledged) < 200; kills++ {
		writer := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		writer.Env, writer.Stderr = append(os.Environ(), writerDir+"="+dir), os.Stderr
		lines := bufio.NewScanner(must(writer.StdoutPipe()))
		check(t, writer.Start())
		before := len(acknowledged)
		for left := 1 + random.IntN(10); lines.Scan(); {
			acknowledged = append(acknowledged, must(ParseHead(lines.Text())))
			if left--; left == 0 {
				time.Sleep(time.Duration(random.IntN(3000)) * time.Microsecond)
				check(t, writer.Process.Kill())
			}
		}
		if err := writer.Wait(); err == nil || len(acknowledged) == before {
			t.Fatalf("the writer was not killed at work: %v", err)
		}
	}
	v, err := open(t, dir).Verify(t.Context(), acknowledged...)
	if extra := v.Head.ID - int64(len(acknowledged)); err != nil || extra > kills {
		t.Fatalf("after %d kills and %d acknowledged entries: %+v, %v", kills, len(acknowledged), v, err)
	}
}

func TestTheStoreIsPrivateInAnyFolder(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "my state? #1 100% é")
	note(t, open(t, dir), "x")
	for name := range filesIn(t, dir) {
		if mode := must(os.Stat(filepath.Join(dir, name))).Mode(); !strings.HasPrefix(name, FileName) || mode != 0o600 {
			t.Errorf("%s has mode %v", name, mode)
		}
	}
}

func TestADamagedStoreIsNamedAndCanBeSetAside(t *testing.T) {
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, FileName), bytes.Repeat([]byte("rubbish "), 500), 0o600))
	if _, err := Open(t.Context(), dir); !IsDamaged(err) || !strings.Contains(err.Error(), "muster restore") {
		t.Fatalf("Open = %v", err)
	}
	if kept := must(os.ReadFile(must(SetAside(dir)))); len(kept) != 4000 {
		t.Errorf("%d bytes of the damaged file were kept", len(kept))
	}
	wantWhole(t, open(t, dir), 0)
}

func TestOpenBackupRefusesWhatIsNotOne(t *testing.T) {
	s, scratch := open(t, t.TempDir()), t.TempDir()
	note(t, s, "x")
	var good bytes.Buffer
	check(t, s.Backup(t.Context(), &good, scratch))
	newer := bytes.Clone(good.Bytes())
	newer[63] = 99 // the low byte of user_version
	for name, file := range map[string][]byte{"empty": nil, "text": []byte(strings.Repeat("hello\n", 99)), "cut short": good.Bytes()[:good.Len()/2], "newer": newer} {
		_, err := OpenBackup(t.Context(), bytes.NewReader(file), scratch)
		if !invalid.Is(err) || errors.Is(err, ErrNewer) != (name == "newer") {
			t.Errorf("%s: %v", name, err)
		}
	}
	if left := filesIn(t, scratch); len(left) > 0 {
		t.Errorf("%d staging files were left", len(left))
	}
}

func TestABadLocationNeverShowsItsPassword(t *testing.T) {
	for _, location := range []string{"postgres://u:hunter2@127.0.0.1:port/db", "mysql://u:hunter2@127.0.0.1/db"} {
		if _, err := Open(t.Context(), location); !invalid.Is(err) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("Open(%s) = %v", location, err)
		}
	}
}
