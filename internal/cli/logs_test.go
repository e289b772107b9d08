package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"muster/internal/record/store"
	"muster/internal/step/route/keys"
)

func plantLog(t *testing.T, dir, pool string) {
	t.Helper()
	folder := filepath.Join(dir, "replicas", pool)
	if err := os.MkdirAll(folder, 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(folder, "r1.log"), []byte("first\n\x1b[31margs: --api-key planted-secret\n"), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestLogsAreMaskedWithOrWithoutAServer(t *testing.T) {
	s, stopped := startScriptedServer(t, nil), t.TempDir()
	plantLog(t, s.dir, "chat")
	plantLog(t, stopped, "default")
	for _, dir := range []string{s.dir, stopped} {
		if out := runLine(t.Context(), t, dir, "logs r1 -n 1").want(0).stdout; out != "args: --api-key ***\n" {
			t.Errorf("got %q", out)
		}
	}
	s.run("logs ../../owner.token --pool chat").want(exitInvalid, "there are logs for r1")
}

func TestFollowingALogEndsWithItsToken(t *testing.T) {
	s := startScriptedServer(t, nil)
	plantLog(t, s.dir, "chat")
	s.useToken(keys.Operate, "")
	out := &cancelAtWrite{writes: 1, cancel: func() {
		if _, err := s.guard.RevokeToken(t.Context(), store.Muster, "", "operate-token"); err != nil {
			t.Error(err)
		}
	}}
	newApp(nil, out, out).run(t.Context(), []string{"logs", "r1", "--follow", "--dir", s.dir})
	if !strings.HasPrefix(out.String(), "first\n") {
		t.Errorf("got %q", out)
	}
}
