package e2e

import (
	"fmt"
	"net/http"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/tidwall/gjson"
	"go.yaml.in/yaml/v3"

	"muster/internal/testkit"
)

// dashboardQueries lists the PromQL in the Grafana dashboard, with its variables filled in.
func dashboardQueries(t *testing.T) (queries []string) {
	t.Helper()
	dashboard := readFile(t, "../deploy/grafana/muster.json")
	if !gjson.Valid(dashboard) {
		t.Fatal("the dashboard is not JSON")
	}
	for _, query := range gjson.Get(dashboard, "panels.#.targets.#.expr|@flatten").Array() {
		queries = append(queries, strings.NewReplacer("$__rate_interval", "1m", "$pool", "default").Replace(query.String()))
	}
	if len(queries) < 10 {
		t.Fatalf("found only the queries %q", queries)
	}
	return queries
}

func TestTheDashboardAndTheAlertsUseMetricsThatExist(t *testing.T) {
	t.Parallel()
	o, server, _ := servePool(t, 1, testkit.SimCommand(t), "--per-replica", "2/s", "--target", "ttft=1m")
	ask(t, testkit.Chat{URL: server.URL})
	call(t, http.MethodPost, server.URL+"/v1/chat/completions", "", "not JSON")
	var token struct{ Token string }
	o.JSON(&token, "token", "create", "prometheus", "--scope", "metrics")
	var scrape string
	testkit.Eventually(t, "both requests to be counted", func() bool {
		_, scrape = call(t, http.MethodGet, server.Admin+"/metrics", token.Token, "")
		return strings.Contains(scrape, "muster_errors_total") && strings.Contains(scrape, `outcome="whole"`)
	})
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(scrape))
	if err != nil {
		t.Fatal(err)
	}
	uses := strings.Join(append(dashboardQueries(t), readFile(t, "../deploy/prometheus/alerts.yaml")), "\n")
	for _, use := range regexp.MustCompile(`(muster_\w+)(\{[^}]*\})?`).FindAllStringSubmatch(uses, -1) {
		family := families[strings.TrimSuffix(use[1], "_bucket")]
		if family == nil {
			t.Errorf("/metrics has no %s", use[1])
			continue
		}
		for _, label := range regexp.MustCompile(`(\w+)=`).FindAllStringSubmatch(use[2], -1) {
			if !regexp.MustCompile(`(?m)^` + use[1] + `\{(.*,)?` + label[1] + `=`).MatchString(scrape) {
				t.Errorf("%s has no label %s", use[1], label[1])
			}
		}
	}
}

func TestPrometheusTakesTheAlertsAndTheDashboardsQueries(t *testing.T) {
	t.Parallel()
	promtool := testkit.Need(t, "promtool")
	if out, err := exec.CommandContext(t.Context(), promtool, "test", "rules", "../deploy/prometheus/alerts_test.yaml").CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, out)
	}
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, query := range dashboardQueries(t) {
		rules += fmt.Sprintf("  - record: query_%d\n    expr: '%s'\n", i, query)
	}
	check := exec.CommandContext(t.Context(), promtool, "check", "rules", "/dev/stdin")
	check.Stdin = strings.NewReader(rules)
	if out, err := check.CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, out)
	}
}

func TestTheUnitAndTheComposeFileUseFlagsThatExist(t *testing.T) {
	t.Parallel()
	var compose struct {
		Services map[string]struct{ Command []string }
	}
	if err := yaml.Unmarshal([]byte(readFile(t, "../deploy/compose/compose.yaml")), &compose); err != nil {
		t.Fatal(err)
	}
	commands := [][]string{compose.Services["router"].Command, compose.Services["engine"].Command}
	unit := readFile(t, "../deploy/systemd/muster.service")
	for _, key := range []string{"ExecStart=", "ExecReload="} {
		commands = append(commands, strings.Fields(lineOf(unit, key))[1:])
	}
	o := testkit.NewOperator(t)
	for _, command := range commands {
		// Flags are parsed before the help is shown.
		expectIn(t, o.Run(slices.Insert(command, 1, "--help")...), "muster "+command[0])
	}
	expectIn(t, o.Run("config", "--check", "--config", "../deploy/systemd/muster.yaml"), "keep-replicas")
}
