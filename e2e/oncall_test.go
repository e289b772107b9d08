package e2e

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/tidwall/gjson"

	"muster/internal/record/store"
	"muster/internal/record/telemetry"
	"muster/internal/testkit"
)

const (
	sizeStep  = `//ol[@class="steps"]/li[2]`
	drainStep = `//ol[@class="steps"]/li[4]`
	drillStep = `//ol[@class="steps"]/li[5]`
	headroom  = `//ul[@class="answers"]/li[2]`
)

// Each part leaves the pool as the next one needs it.
func TestThePagesLeadTheOnCallToTheFix(t *testing.T) {
	t.Parallel()
	c := onCall{browser: startBrowser(t), Operator: testkit.NewOperator(t), file: filepath.Join(t.TempDir(), "muster.yaml")}
	c.configure("2m")
	c.Env = []string{"MUSTER_CONFIG=" + c.file}
	c.server = c.Serve(append([]string{"--replicas", "2", "--"}, testkit.SimCommand(t)...)...)
	c.AwaitServing(2)
	c.key = strings.TrimSpace(c.Run("token", "create", "coding-agent", "--scope", "infer"))
	c.do("sign in", chromedp.Navigate(lineOf(c.Run("link"), "http")))

	c.measuresAnUnknownPool()
	c.mendsAPoolThatIsTooSmall()
	c.findsWhyACanaryFailed()
	c.mendsADrainThatTimedOut()
	c.isAskedBeforeEmptyingThePool()
	c.selectsTextOnALivePage()
	c.searchesForWhatThePageShows()
	c.readsTheLastHours()
	c.readsEveryPageOnAPhone()
}

func (c onCall) measuresAnUnknownPool() {
	c.open("/?live=off")
	expectIn(c.t, c.text(headroom), "Unknown")
	c.paste(headroom, "muster measure --replica r1 --target ttft=5s", strings.Fields("--max-requests 50 --input-tokens 16 --output-tokens 8")...)
	if c.open("/?live=off"); strings.Contains(c.text(headroom), "Unknown") {
		c.paste(headroom, "muster reload")
		c.open("/?live=off")
	}
	expectIn(c.t, c.text(headroom), "against a capacity of")
	for range 3 { // for the plots
		if answer := (testkit.Chat{URL: c.server.URL, Key: c.key, Prompt: strings.Repeat("the same long prompt ", 100), Tokens: 4}).Stream(c.t.Context()); answer.Err != nil {
			c.t.Fatal(answer.Err)
		}
	}
}

func (c onCall) mendsAPoolThatIsTooSmall() {
	brief := []string{"--yes", "--phase", "200ms"}
	c.Run("size", "--peak", "10/s", "--per-replica", "300/min")
	c.Run("reload")
	expectIn(c.t, c.Try(append([]string{"drill", "kill"}, brief...)...).Stderr, "the pool is too small", "`muster scale 3`")
	c.Run(append([]string{"drill", "cold"}, brief...)...)
	expectIn(c.t, c.Run("log", "--kind", "drill"), "the pool is too small", "`muster scale 3`")

	c.open("/thread")
	expectIn(c.t, c.text(sizeStep), "3 replicas", "stale", "The pool has only 2", "muster scale 3")
	expectIn(c.t, c.text(drillStep), "failed", "the pool is too small", "muster scale 3")
	c.open("/?live=off")
	c.paste(`//div[starts-with(@id, "failure-drill")]`, "muster scale 3")
	c.open("/thread")
	c.paste(drillStep, "muster drill kill", brief...)
	if c.open("/thread"); c.text(sizeStep+"//code")+c.text(drillStep+"//code") != "" {
		c.t.Errorf("a mended step is still marked:\n%s", c.text("//ol"))
	}
}

func (c onCall) findsWhyACanaryFailed() {
	const weights, memory = "failed to open GGUF file 'b.gguf'", "CUDA out of memory"
	ran := c.Try("deploy", "--", "sh", "-c", `echo "using 4 of 80 GiB of free memory"; echo "$1"; exit 1`, "{port}", weights)
	if expectIn(c.t, ran.Stdout, `having logged "`+weights); strings.Contains(ran.Stdout, "memory") {
		c.t.Errorf("memory is blamed: %s", ran.Stdout)
	}

	now := filepath.Join(c.t.TempDir(), "now")
	deploy := c.Start("deploy", "--canary", "10m", "--", "sh", "-c",
		`"$0" sim --port "$1" & until [ -e "$2" ]; do sleep 0.05; done; echo "CUDA out of" memory; kill -9 $!; exit 1`, testkit.Binary(c.t), "{port}", now)
	testkit.Eventually(c.t, "the canary to serve", func() bool { return strings.Contains(deploy.Output(), "comparing") })
	if err := os.WriteFile(now, nil, 0o600); err != nil || deploy.Wait() == nil {
		c.t.Fatalf("the deploy did not fail (%v):\n%s", err, deploy.Output())
	}
	const failure, entry = `//div[starts-with(@id, "failure-deploy")]`, `//article[contains(@class, "deploy")]`
	c.open("/?live=off")
	expectIn(c.t, c.text(failure), "was not kept")
	expectIn(c.t, c.paste(failure, `muster logs r\d+`), memory)
	c.open("/thread")
	if expectIn(c.t, c.text(entry), "rolled back", "Tried", "Kept"); c.text(entry+"//ins") != "" || strings.Contains(c.text(entry), "0 of 0") {
		c.t.Errorf("the entry shows a diff, or counts nothing:\n%s", c.text(entry))
	}
	expectIn(c.t, c.text(entry+"//pre"), memory)

	site := filepath.Join(c.t.TempDir(), "site")
	c.Run("export", site)
	expectNoneIn(c.t, site+"/*.*", []string{"CUDA", "GGUF", "sleep", now})
}

func (c onCall) mendsADrainThatTimedOut() {
	c.configure("500ms")
	c.Run("reload")
	ctx, hangUp := context.WithCancel(c.t.Context())
	ended := make(chan struct{})
	defer func() { hangUp(); <-ended }()
	go func() {
		defer close(ended)
		testkit.Chat{URL: c.server.URL, Key: c.key, Prompt: "go on", Tokens: 50_000}.Stream(ctx)
	}()
	busy := func(r testkit.Replica) bool { return r.InFlight > 0 }
	replicas := c.AwaitReplicas("a long stream", func(all []testkit.Replica) bool { return slices.ContainsFunc(all, busy) })
	name := replicas[slices.IndexFunc(replicas, busy)].Name

	c.open("/?live=off")
	c.follow(`//a[@id="act-default-` + name + `"]`)
	c.do("say why", chromedp.SetValue(`//input[@name="why"]`, "a new driver"), chromedp.SetValue(`//input[@name="name"]`, "Carol Núñez"))
	c.clickTwice()
	c.see(`h1/span[@class="badge warn"]`, "timed out")
	if drains := c.entries("--kind", "drain", "--grep", "a new driver"); drains != 1 {
		c.t.Errorf("a double click drained %d times", drains)
	}
	c.open("/?live=off")
	expectIn(c.t, c.text(`//tr[@id="replica-default-`+name+`"]`), "Drained by Carol Núñez", "a new driver")
	c.open("/thread")
	expectIn(c.t, c.text(drainStep), "failed", "drain-timeout: 1m")
	c.configure("1m")
	c.paste(drainStep, "muster reload")
	c.open("/thread")
	expectIn(c.t, c.text(drainStep), "The pool's own timeout is 1m", "muster drill drain")
	c.Run("resume", name)
}

func (c onCall) isAskedBeforeEmptyingThePool() {
	before := c.entries("--kind", "change")
	c.open("/changes/new?action=scale&pool=default")
	c.do("ask for none", chromedp.SetValue(`//input[@name="count"]`, "0"), chromedp.SetValue(`//input[@name="why"]`, "the weekend"))
	c.clickTwice()
	expectIn(c.t, c.text(`//p[@role="alert"]`), "answers no request")
	if c.entries("--kind", "change") != before || len(c.Replicas()) != 3 {
		c.t.Fatal("the pool was scaled without asking")
	}
	c.do("agree", chromedp.Click(`//input[@name="confirm"]`))
	c.follow(`//button[@class="primary"]`)
	c.see(`p[@role="status"]`, "Scaled from 3 to 0")
}

func (c onCall) selectsTextOnALivePage() {
	c.open("/")
	c.evaluate(`getSelection().selectAllChildren(document.querySelector(".lede code"))`)
	c.Run("scale", "1")
	c.see("dd", "1 of 1")
	if got := c.evaluate(`getSelection() + " " + document.getElementById("held").hidden`); got != c.server.URL+" true" {
		c.t.Errorf("after a refresh, the selection and whether the notice is hidden are %q", got)
	}
	c.evaluate(`getSelection().selectAllChildren(document.querySelector(".lede time"))`)
	c.see(`p[@id="held"][not(@hidden)]`, "no longer current")
	c.evaluate(`getSelection().empty()`)
	c.see(`p[@id="held"][@hidden]`, "")
}

func (c onCall) searchesForWhatThePageShows() {
	c.open("/thread")
	c.evaluate(`document.querySelector("details").open = true`)
	c.do("write a note", chromedp.SendKeys(`//textarea`, "Paged about the café"))
	c.clickTwice()
	for query, kind := range map[string]string{"by=carol": "drain", "by=nunez": "drain", "q=CAFE": "note", "q=too+small": "drill", "q=cuda+out&kind=deploy": "deploy"} {
		c.open("/thread?" + query)
		if found := c.evaluate(`[...document.querySelectorAll("article")].map((a) => a.className)`); found != "entry "+kind {
			c.t.Errorf("%s finds %q, want one %s", query, found, kind)
		}
	}
	for _, path := range []string{"/?pool=chat", "/thread?pool=chat", "/changes/new?action=scale&pool=chat"} {
		if status := c.open(path); status != http.StatusNotFound || !strings.Contains(c.text("//main"), `no pool "chat"`) {
			c.t.Errorf("%s gave %d:\n%s", path, status, c.text("//main"))
		}
	}
}

func (c onCall) readsTheLastHours() {
	s, err := store.Open(c.t.Context(), c.Dir)
	if err != nil {
		c.t.Fatal(err)
	}
	defer s.Close()
	earlier := telemetry.Point{Time: time.Now().Add(-5 * time.Hour).Truncate(time.Minute), Demand: 3}
	if err := s.AddHistory(c.t.Context(), store.DefaultPool, "an earlier muster", time.Now(), []store.Minute{{Start: earlier.Time, Figures: store.Encode(earlier)}}, nil); err != nil {
		c.t.Fatal(err)
	}
	c.open("/")
	c.see("h3", "The last 6 hours")
	c.see(`div[@class="use"]//tr`, "coding-agent")
	c.follow(`//a[.="Show the last 15 minutes"]`)
	for _, title := range []string{"Demand against capacity", "Time to first token", "Cache hits"} {
		c.see(`figure[.//*[@class="moment"]]/figcaption`, title)
	}
	c.see(`ol[@class="changes"]`, "Scaled from 3 to 0")
}

func (c onCall) readsEveryPageOnAPhone() {
	if _, err := chromedp.Call(c.ctx, emulation.SetDeviceMetricsOverride, emulation.SetDeviceMetricsOverrideParams{Width: 360, Height: 740, DeviceScaleFactor: 1}); err != nil {
		c.t.Fatal(err)
	}
	paths := []string{"/?live=off", "/thread?limit=200", "/changes/new?action=scale&pool=default"}
	for _, id := range gjson.Get(c.Run("log", "--json", "--kind", "measurement,sizing,drill,deploy"), "entries.#.id").Array() {
		paths = append(paths, "/thread/"+id.Raw)
	}
	scrolling := 0
	for _, path := range paths {
		c.open(path)
		if c.evaluate(`document.documentElement.scrollWidth <= 360`) != "true" {
			c.t.Errorf("%s is wider than a phone", path)
		}
		// The shadows at the edges stay put, and their covers scroll with the content.
		for cue := range strings.FieldsSeq(c.evaluate(`[...document.querySelectorAll("main :has(> table)")].filter((box) => box.scrollWidth > box.clientWidth)
			.map((box) => getComputedStyle(box).backgroundAttachment.replaceAll(" ", "")).join(" ")`)) {
			if scrolling++; cue != "local,local,scroll,scroll" {
				c.t.Errorf("%s has a table that does not show that it scrolls: %s", path, cue)
			}
		}
		c.evaluate(`document.querySelectorAll("code, article.configuration").forEach((typed) => typed.remove())`)
		units := map[string]string{}
		for _, rate := range regexp.MustCompile(`(?:[\d.]+|requests)/(s|min|h)\b`).FindAllStringSubmatch(c.text("//main"), -1) {
			units[rate[1]] = rate[0]
		}
		if len(units) > 1 {
			c.t.Errorf("%s mixes units of rate: %v", path, units)
		}
	}
	if scrolling == 0 {
		c.t.Error("no table was wide enough to scroll")
	}
}
