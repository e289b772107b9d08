package e2e

import (
	"context"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"muster/internal/testkit"
)

// browser is one headless Chromium with an empty profile.
type browser struct {
	ctx context.Context
	t   *testing.T
}

func startBrowser(t *testing.T) browser {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testkit.Need(t, "chromium")),
		chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0)) // Chromium will not start as root with it
	ctx, stopAllocator := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	t.Cleanup(stopAllocator)
	ctx, stop := chromedp.NewContext(ctx)
	t.Cleanup(stop)
	if err := chromedp.Do(ctx); err != nil {
		t.Fatal(err)
	}
	return browser{ctx, t}
}

func (b browser) do(what string, actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, testkit.Patience)
	defer cancel()
	if err := chromedp.Do(ctx, actions...); err != nil {
		b.t.Fatalf("%s: %v", what, err)
	}
}

// follow clicks a link or a button, and waits for the page that it leads to.
func (b browser) follow(xpath string) {
	b.t.Helper()
	b.do("follow "+xpath, chromedp.Func(func(ctx context.Context, _ *chromedp.Target) error {
		_, err := chromedp.RunResponse(ctx, chromedp.Click(xpath))
		return err
	}))
}

// see waits until the page shows an element that holds text.
func (b browser) see(element, text string) {
	b.t.Helper()
	b.do("see "+text, chromedp.WaitReady("//"+element+`[contains(., "`+text+`")]`))
}

func (b browser) followSizingToItsMeasurement() {
	b.t.Helper()
	b.follow(`//article[contains(@class, "sizing")]/header/a`)
	b.see("h1", "Entry 2: sizing")
	b.see(`table[@class="sum"]`, "spare")
	b.follow(`//article[contains(@class, "sizing")]//a[.="measurement #1"]`)
	b.see("h1", "Entry 1: measurement")
	b.see("article", "One replica carries")
	b.do("see a plot", chromedp.WaitVisible(chromedp.CSS("figure.plot svg")))
}

func TestAnOperatorWorksInABrowser(t *testing.T) {
	b, o, engine := startBrowser(t), testkit.NewOperator(t), testkit.SimCommand(t)
	o.Run(append(strings.Fields("measure --target ttft=5s --max-requests 50 --input-tokens 16 --output-tokens 8 --"), engine...)...)
	o.Run("size", "--peak", "1/min")
	server := o.Serve(append([]string{"--"}, engine...)...)
	o.AwaitServing(2)
	var token struct{ Token string }
	o.JSON(&token, "token", "create", "on-call", "--scope", "operate")

	signIn := func(secret string) {
		b.see("h1", "Sign in")
		b.do("fill in the form", chromedp.SetValue(`//input[@name="token"]`, secret), chromedp.SendKeys(`//input[@name="name"]`, "Ada"))
		b.follow(`//button[.="Sign in"]`)
	}
	b.do("open the thread", chromedp.Navigate(server.Admin+"/thread"))
	signIn("wrong")
	b.see(`p[@role="alert"]`, "token")
	signIn(token.Token)
	b.see("h1", "The thread")
	b.followSizingToItsMeasurement()

	// A live dashboard replaces its own nodes, which a click could fall between.
	b.do("open the dashboard", chromedp.Navigate(server.Admin+"/?live=off"))
	b.follow(`//a[@id="act-default-r1"]`)
	b.do("say why", chromedp.SetValue(`//input[@name="why"]`, "driver <b>upgrade</b>"))
	b.follow(`//button[@class="primary"]`)
	o.AwaitReplicas("r1 to be drained", func(replicas []testkit.Replica) bool { return replicas[0].State == "drained" })
	awaitLog(t, o, "--kind drain", "upgrade")
	b.do("open the thread", chromedp.Navigate(server.Admin+"/thread?kind=drain"))
	b.see("article", "driver <b>upgrade</b>")
	b.see("article", "Ada (declared) as on-call (verified)")

	// Only the page's own script, under its content security policy, can bring this news.
	b.follow(`//nav/a[.="Dashboard"]`)
	b.see(`a[@id="act-default-r1"]`, "Resume")
	b.do("mark the page", chromedp.Evaluate[chromedp.Void](`window.kept = true`))
	o.Run("resume", "r1")
	b.do("see r1 return", chromedp.Poll[chromedp.Void](`window.kept && document.getElementById("act-default-r1").textContent.includes("Drain")`, chromedp.WithPollingTimeout(0)))

	b.follow(`//button[.="Sign out"]`)
	b.do("open the dashboard", chromedp.Navigate(server.Admin))
	b.see("h1", "Sign in")
	b.do("open a link", chromedp.Navigate(lineOf(o.Run("link"), "http")))
	b.see(`span[@class="who"]`, "owner")

	site := filepath.Join(t.TempDir(), "site")
	o.Run("export", site)
	server.Stop()
	if _, err := chromedp.Call(b.ctx, emulation.SetScriptExecutionDisabled, emulation.SetScriptExecutionDisabledParams{Value: true}); err != nil {
		t.Fatal(err)
	}
	b.do("open the export", chromedp.Navigate("file://"+filepath.Join(site, "index.html")))
	display, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](`getComputedStyle(document.querySelector("ol.steps")).display`))
	if display != "grid" {
		t.Errorf("the export's style sheet was not applied: the steps are shown as %q (%v)", display, err)
	}
	b.followSizingToItsMeasurement()
}

func TestAPlantedSecretAppearsNowhere(t *testing.T) {
	t.Parallel()
	const inKey, inCommand, inVariable, inURL = "planted-key-4f1c", "planted-flag-9b2e", "planted-env-77aa", "planted-url-03dd"
	o, shared := testkit.NewOperator(t), t.TempDir()
	o.Env = []string{"ENGINE_KEY=" + inKey}
	// The engine prints its own command line, as real ones do.
	engine := func(secret string) []string {
		return []string{"--", "env", "HF_TOKEN=" + inVariable, "sh", "-c", `echo "starting with $0 $*"; shift; exec "$@"`, "--hf-token", secret,
			testkit.Binary(t), "sim", "--port", "{port}", "--api-key", inKey}
	}
	seen := map[string]string{}
	run := func(args ...string) {
		ran := o.Try(args...)
		seen["muster "+strings.Join(args[:min(2, len(args))], " ")] += ran.Stdout + ran.Stderr
	}
	run(append(strings.Fields("measure --engine-key-env ENGINE_KEY --target ttft=5s --max-requests 50 --input-tokens 16 --output-tokens 4"), engine(inCommand)...)...)
	server := o.Serve(append([]string{"--replicas", "2", "--engine-key-env", "ENGINE_KEY", "--public-thread", "--access-log", "-"}, engine(inCommand)...)...)
	o.AwaitServing(2)
	if answer := ask(t, testkit.Chat{URL: server.URL}); answer.Err != nil {
		t.Fatal(answer.Err)
	}
	address := strings.TrimPrefix(testkit.StartSim(t, "--api-key", inKey).URL, "http://")
	run("add", "http://user:"+inURL+"@"+address)
	run("add", "http://"+address+"?api_key="+inURL)
	run("note", "tried http://user:"+inURL+"@"+address+" with the key "+inKey)
	run("deploy", "--", "sh", "-c", `echo "bad flag: $0 $1" >&2; exit 1`, "--api-key", inCommand+"-2", "{port}")
	for _, command := range []string{"status", "status --json", "config", "config --json", "log", "log --json", "log 1", "logs r1", "checklist",
		"export " + filepath.Join(shared, "public"), "export --full " + filepath.Join(shared, "full")} {
		seen["muster "+command] = o.Run(strings.Fields(command)...)
	}
	var token struct{ Token string }
	o.JSON(&token, "token", "create", "reader", "--scope", "admin")
	for _, path := range strings.Fields("/ /dashboard.json /thread /thread.json /thread/1 /thread/2 /api/status /api/config /api/changes /api/logs/r1 /metrics") {
		status, page := call(t, http.MethodGet, server.Admin+path, token.Token, "")
		if seen[path] = page; status != http.StatusOK {
			t.Errorf("%s gave %d", path, status)
		}
	}
	seen["the public thread"] = read(t, http.DefaultClient, server.Admin+"/thread")
	server.Stop()
	seen["the server's output"] = server.Output()
	err := filepath.WalkDir(shared, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			seen[path] = readFile(t, path)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}

	for where, text := range seen {
		for line := range strings.Lines(text) {
			if at := strings.Index(line, "planted-"); at >= 0 {
				t.Errorf("%s shows a secret: %.200s", where, line[max(0, at-80):])
			}
		}
	}
	// The places that had a secret to hide did show the rest.
	expectIn(t, seen["muster logs r1"], "starting with --hf-token ***")
	expectIn(t, seen["muster config"], "HF_TOKEN=***", "--api-key ***")
	expectIn(t, seen["/thread"], "tried http://", "bad flag")
}
