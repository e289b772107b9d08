package e2e

import (
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"muster/internal/testkit"
)

func TestAFailedDeployPublishesNoCommandOrLog(t *testing.T) {
	t.Parallel()
	o, server, _ := servePool(t, 1, testkit.SimCommand(t), "--public-thread")
	ran := o.Try("deploy", "--why", "try the cache", "--", "sh", "-c", "echo cannot reach collector.acme.de from gpu-node-7; exit 1", "data/hfcache", "{port}")
	if ran.Code != 1 {
		t.Fatalf("the deploy: %+v", ran)
	}
	site := filepath.Join(t.TempDir(), "site")
	o.Run("export", site)
	if verified := o.Run("verify", site); strings.Contains(verified, "less than was sealed") {
		t.Error(verified)
	}
	expectIn(t, readFile(t, site+"/thread.md"), "rolled back", "try the cache")
	expectNoneIn(t, site+"/*.*", privateNames)
	expectNoneIn(t, site+"/entries/*", privateNames)
	_, page := call(t, http.MethodGet, server.Admin+"/thread.json", "", "")
	if slices.ContainsFunc(privateNames, func(name string) bool { return strings.Contains(page, name) }) {
		t.Errorf("the public thread holds a private name:\n%s", page)
	}
	expectIn(t, o.Run("log", "--kind", "deploy", "--json"), privateNames...)
}

func TestARestoreElsewhereRollsBackOnceItHasTheSecret(t *testing.T) {
	t.Parallel()
	const first, second = "made-up-token-one", "made-up-token-two"
	engine := func(token string) []string {
		return slices.Concat([]string{"--", "env", "HF_TOKEN=" + token}, testkit.SimCommand(t, "--speed", "20"))
	}
	o := testkit.NewOperator(t)
	server := o.Serve(engine(first)...)
	original := o.AwaitServing(1)[0].Version
	server.Stop()
	server = o.Serve(engine(second)...)
	o.AwaitServing(1)
	backup := filepath.Join(t.TempDir(), "backup.db")
	o.Run("backup", backup)
	server.Stop()
	expectNoneIn(t, backup, []string{first, second})

	elsewhere := testkit.NewOperator(t)
	elsewhere.Run("restore", backup)
	server = elsewhere.Serve(engine(second)...)
	elsewhere.AwaitServing(1)
	refused := elsewhere.Try("rollback")
	expectIn(t, refused.Stderr+refused.Stdout, "secret-keys")
	server.Stop()

	elsewhere.Env = []string{"OLD_TOKEN=" + first}
	elsewhere.Serve(engine(second)...)
	elsewhere.AwaitServing(1)
	elsewhere.Run("rollback")
	if got := elsewhere.AwaitServing(1)[0].Version; got != original {
		t.Errorf("rolled back to %s, want %s", got, original)
	}
}
