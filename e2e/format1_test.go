package e2e

import (
	"database/sql"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/tidwall/gjson"

	"muster/internal/testkit"
)

// format1 is what the first release stored; testdata/format1/make.sh says how.
type format1 struct {
	*testkit.Operator
	t       *testing.T
	from    string
	drained int
}

var (
	format1Secrets = []string{"first-made-up-secret", "second-made-up-secret"}
	privateNames   = []string{"collector.acme.de", "gpu-node-7", "hfcache"}
	simAddress     = regexp.MustCompile(`http://[\d.:]+`)
)

// unpackFormat1 returns an operator on the state folder of sqlite or postgres.
func unpackFormat1(t *testing.T, kind string) format1 {
	t.Helper()
	o := testkit.NewOperator(t)
	from := filepath.Dir(o.Dir)
	if output, err := exec.Command("tar", "-xzf", "testdata/format1/"+kind+".tar.gz", "-C", from).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return format1{o, t, from, 1}
}

func (f format1) file(name string) string { return readFile(f.t, filepath.Join(f.from, name)) }

// load runs statements on a database, and then keeps its Responses from having expired since they were stored.
func (f format1) load(driver, source, statements string) {
	f.t.Helper()
	db, err := sql.Open(driver, source)
	if err != nil {
		f.t.Fatal(err)
	}
	defer db.Close()
	if _, err := db.Exec(statements); err != nil {
		f.t.Fatal(err)
	}
	if _, err := db.Exec("UPDATE responses SET created = $1, expires = $2", time.Now().UnixMicro(), time.Now().Add(time.Hour).UnixMicro()); err != nil {
		f.t.Fatal(err)
	}
}

func TestWhatFormat1StoredOpensWhole(t *testing.T) {
	t.Parallel()
	t.Run("a state folder", func(t *testing.T) {
		t.Parallel()
		f := unpackFormat1(t, "sqlite")
		f.load("sqlite", filepath.Join(f.Dir, "muster.db"), "SELECT 1")
		f.expectWhole()
		expectNoneIn(t, f.Dir+"/muster.db*", format1Secrets)
	})
	t.Run("a backup", func(t *testing.T) {
		t.Parallel()
		f := unpackFormat1(t, "sqlite")
		backup := filepath.Join(f.from, "backup.db")
		f.load("sqlite", backup, "SELECT 1")
		f.Dir, f.drained = filepath.Join(f.Dir, "new"), 0 // a new folder has new children
		f.Run("restore", backup)
		f.expectWhole()
	})
	t.Run("PostgreSQL", func(t *testing.T) {
		t.Parallel()
		f := unpackFormat1(t, "postgres")
		location := testkit.StartPostgres(t).NewStore(t)
		parsed, _ := url.Parse(location)
		schema := parsed.Query().Get("search_path")
		f.load("pgx", location, strings.NewReplacer(" public.", " "+schema+".", "'search_path', ''", "'search_path', '"+schema+"'").Replace(f.file("store.sql")))
		f.Env = []string{"MUSTER_STORE=" + location}
		f.expectWhole()
	})
}

func (f format1) expectWhole() {
	t := f.t
	entries := gjson.Get(f.file("log.json"), "entries").Value().([]any)
	now := gjson.Get(f.Run("log", "--all", "--json"), "entries").Value().([]any)
	if diff := cmp.Diff(entries, now[:min(len(now), len(entries))]); diff != "" {
		t.Errorf("the entries differ:\n%s", diff)
	}
	if diff := cmp.Diff(gjson.Parse(f.file("tokens.json")).Value(), gjson.Parse(f.Run("token", "list", "--json")).Value()); diff != "" {
		t.Errorf("the tokens differ:\n%s", diff)
	}
	head := gjson.Get(f.file("verify.json"), "head.hash").Str
	f.Run("verify", "--head", head)
	expectIn(t, f.Run("measure", "show"), "ttft=2s")
	expectIn(t, f.Run("size", "--peak", "60/min", "--dry-run"), "from the measurement")

	// The text of the first is only in an entry's data.
	for search, want := range map[string]string{"--grep=Reach-Collector": "[20]", "--grep=NÉW-TOKEN": "[16]", "--by=PERAT": "[16,20]"} {
		if got := gjson.Get(f.Run(strings.Fields("log --json --kind=deploy "+search)...), "entries.#.id").Raw; got != want {
			t.Errorf("%v finds %s, want %s", search, got, want)
		}
	}

	site := filepath.Join(f.from, "site")
	f.Run("export", site)
	expectIn(t, f.Run("verify", site, "--head", head), "show less than was sealed")
	expectIn(t, readFile(t, site+"/thread.md"), "That peak was a crawler", "its fan is loud", "One replica carries")
	expectNoneIn(t, site+"/*.*", privateNames)
	expectNoneIn(t, site+"/entries/*", privateNames)

	// The stored command runs muster by its name.
	f.Env = append(f.Env, "PATH="+filepath.Dir(testkit.Binary(t))+string(os.PathListSeparator)+os.Getenv("PATH"))
	server := f.Serve("--public-thread", "--replicas", "2", "--", "env", "HF_TOKEN="+format1Secrets[0], "muster", "sim", "--port", "{port}", "--speed", "4")
	was := gjson.Get(f.file("status.json"), "replicas")
	f.AwaitReplicas("the deployed version, with the drain still in force", func(replicas []testkit.Replica) bool {
		states := map[string]int{}
		for _, r := range replicas {
			if r.Version == was.Get("0.version").Str {
				states[r.State]++
			}
		}
		return states["serving"] == 2-f.drained && states["drained"] == f.drained
	})
	if _, found := call(t, http.MethodGet, server.Admin+"/thread.json?q=r5+exited", "", ""); gjson.Get(found, "entries.#").Int() != 0 {
		t.Errorf("a search of the public thread finds what it withholds: %s", found)
	}

	response := gjson.Parse(f.file("response.json"))
	status, stored := call(t, http.MethodGet, server.URL+"/v1/responses/"+response.Get("id").Str, strings.TrimSpace(f.file("key")), "")
	if status != http.StatusOK || !cmp.Equal(gjson.Get(stored, "output").Value(), response.Get("output").Value()) {
		t.Errorf("the stored Response: %d %s", status, stored)
	}

	tuned := f.Start("sim", "--port", "0", "--weights", "tuned")
	var address string
	testkit.Eventually(t, "the simulator's address", func() bool {
		address = simAddress.FindString(tuned.Output())
		return address != ""
	})
	f.Run("add", address) // it differs from its pool, and was accepted
	f.Run("backup", filepath.Join(f.from, "new.db"))
	expectNoneIn(t, f.from+"/new.db", format1Secrets)
	server.Stop()
}

// expectNoneIn looks for texts in the files that a pattern matches.
func expectNoneIn(t *testing.T, pattern string, texts []string) {
	t.Helper()
	files, _ := filepath.Glob(pattern)
	if len(files) == 0 {
		t.Fatalf("there is no %s", pattern)
	}
	for _, file := range files {
		for _, text := range texts {
			if strings.Contains(readFile(t, file), text) {
				t.Errorf("%s holds %q", file, text)
			}
		}
	}
}
