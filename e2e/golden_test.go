package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/tidwall/gjson"

	"muster/internal/config"
	"muster/internal/record/change"
	"muster/internal/record/store"
	"muster/internal/serve/api"
	"muster/internal/serve/procedure"
	"muster/internal/step/drain"
	"muster/internal/step/measure"
	"muster/internal/step/size/autoscale"
	"muster/internal/testkit"
)

// The files in testdata/golden pin what users and their programs see.
var update = flag.Bool("update", false, "write the golden files anew")

func expectGolden(t *testing.T, name, got string) {
	t.Helper()
	path := filepath.Join("testdata", "golden", name)
	if *update {
		if err := os.WriteFile(path, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if diff := cmp.Diff(readFile(t, path), got); diff != "" {
		t.Errorf("users would see a change in %s; if they should, run this test with -update:\n%s", name, diff)
	}
}

func sortedLines(lines []string) string {
	slices.Sort(lines)
	return strings.Join(slices.Compact(lines), "\n") + "\n"
}

func TestGoldenHelp(t *testing.T) {
	t.Parallel()
	o := testkit.NewOperator(t)
	var all strings.Builder
	var visit func(command ...string)
	visit = func(command ...string) {
		fmt.Fprintf(&all, "$ muster %s\n%s\n", strings.Join(append(command, "--help"), " "), o.Run(append(command, "--help")...))
		for line := range strings.Lines(o.Run(slices.Concat([]string{"__complete"}, command, []string{""})...)) {
			if name, _, described := strings.Cut(line, "\t"); described && !strings.HasPrefix(name, "-") && name != "help" && name != "completion" {
				visit(append(slices.Clip(command), name)...)
			}
		}
	}
	visit()
	expectGolden(t, "help.txt", strings.ReplaceAll(all.String(), o.Dir, config.DefaultDir))
}

func TestGoldenKinds(t *testing.T) {
	expectGolden(t, "kinds.txt", fmt.Sprintln(store.Kinds()))
}

// keysOfType lists every key that a type can be written with.
func keysOfType(at string, t reflect.Type, within ...reflect.Type) (keys []string) {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Map {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || slices.Contains(within, t) || t.Implements(reflect.TypeFor[json.Marshaler]()) {
		return nil
	}
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case name == "" && field.Anonymous:
			keys = append(keys, keysOfType(at, field.Type, append(within, t)...)...)
		case name != "" && name != "-":
			keys = append(append(keys, at+"."+name), keysOfType(at+"."+name, field.Type, append(within, t)...)...)
		}
	}
	return keys
}

func TestGoldenInterfaces(t *testing.T) {
	t.Parallel()
	f := unpackFormat1(t, "sqlite")
	keys := slices.Concat(
		keysOfType("up", reflect.TypeFor[procedure.Result]()), // which holds those of measure, size, check and drill
		keysOfType("measure compare", reflect.TypeFor[measure.Comparison]()),
		keysOfType("status", reflect.TypeFor[api.Status]()),
		keysOfType("config", reflect.TypeFor[config.InForce]()),
		keysOfType("watch", reflect.TypeFor[change.View]()),
		keysOfType("drain", reflect.TypeFor[drain.DrainReport]()),
		keysOfType("scale", reflect.TypeFor[drain.ChangeReport]()),
		keysOfType("deploy", reflect.TypeFor[drain.DeployReport]()),
		keysOfType("autoscale entry", reflect.TypeFor[autoscale.Decision]()),
		keysOfType("entry", reflect.TypeFor[store.Entry]()),
	)
	run := func(o *testkit.Operator, line string, paths ...string) {
		for key := range gjson.Parse(o.Run(slices.Concat([]string{"--json"}, strings.Fields(line), paths)...)).ForEach {
			keys = append(keys, line+"."+key.Str)
		}
	}
	for _, line := range []string{"log", "log 4", "note hello", "verify", "checklist", "token list", "token create ci --scope read", "token revoke ci"} {
		run(f.Operator, line)
	}
	run(f.Operator, "export", filepath.Join(f.from, "site"))
	run(f.Operator, "backup", filepath.Join(f.from, "new.db"))

	o, server, replicas := servePool(t, 1, testkit.SimCommand(t))
	run(o, "link")
	run(o, "logs", replicas[0].Name)
	expectGolden(t, "json-keys.txt", sortedLines(keys))

	token := strings.TrimSpace(readFile(t, filepath.Join(o.Dir, "owner.token")))
	_, described := call(t, http.MethodGet, server.Admin+"/api/openapi.json", token, "")
	expectGolden(t, "openapi.json", gjson.Get(described, `{paths,components}.@pretty:{"sortKeys":true}`).Raw)

	ask(t, testkit.Chat{URL: server.URL})
	var metrics string
	testkit.Eventually(t, "the request to be counted", func() bool {
		_, metrics = call(t, http.MethodGet, server.Admin+"/metrics", token, "")
		return strings.Contains(metrics, "muster_ttft_seconds_count")
	})
	expectGolden(t, "metrics.txt", sortedLines(regexp.MustCompile(`muster_\w+ (counter|gauge|histogram)`).FindAllString(metrics, -1)))
}
