package e2e

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/chromedp/chromedp"
	"github.com/tidwall/gjson"

	"muster/internal/testkit"
)

// onCall is an operator with a browser and a terminal, in front of one pool.
type onCall struct {
	browser
	*testkit.Operator
	server    *testkit.Server
	file, key string
}

func (c onCall) configure(drainTimeout string) {
	if err := os.WriteFile(c.file, []byte("target: ttft=5s\ndrain-timeout: "+drainTimeout+"\n"), 0o600); err != nil {
		c.t.Fatal(err)
	}
}

// open returns the page's status.
func (c onCall) open(path string) (status int64) {
	c.t.Helper()
	c.do("open "+path, chromedp.Func(func(ctx context.Context, _ *chromedp.Target) error {
		response, err := chromedp.RunResponse(ctx, chromedp.Navigate(c.server.Admin+path))
		if err == nil {
			status = response.Status
		}
		return err
	}))
	return status
}

func (c onCall) evaluate(script string) string {
	c.t.Helper()
	result, err := chromedp.Run(c.ctx, chromedp.Evaluate[string]("String("+script+")"))
	if err != nil {
		c.t.Fatalf("%s: %v", script, err)
	}
	return result
}

func node(xpath string) string {
	return fmt.Sprintf("document.evaluate(%q, document, null, XPathResult.FIRST_ORDERED_NODE_TYPE).singleNodeValue", xpath)
}

// text is what the first such element shows, and is empty if there is none.
func (c onCall) text(xpath string) string {
	c.t.Helper()
	return c.evaluate(node(xpath) + `?.innerText ?? ""`)
}

// paste runs the first command in a part of the page, which must be the one wanted. more keeps it short.
func (c onCall) paste(within, want string, more ...string) string {
	c.t.Helper()
	offered := c.text(within + `//code[starts-with(., "muster ")]`)
	if !regexp.MustCompile("^" + want + "$").MatchString(offered) {
		c.t.Fatalf("the page offers %q, want %q, in:\n%s", offered, want, c.text(within))
	}
	return c.Run(append(strings.Fields(offered)[1:], more...)...)
}

// clickTwice sends the page's form as the first click of two does, and then clicks.
func (c onCall) clickTwice() {
	c.t.Helper()
	c.evaluate(`(() => {
		const form = document.querySelector("form.stacked"), first = new XMLHttpRequest();
		first.open("POST", form.getAttribute("action"), false);
		first.send(new URLSearchParams(new FormData(form)));
	})()`)
	c.follow(`//button[@class="primary"]`)
}

func (c onCall) entries(flags ...string) int {
	return len(gjson.Get(c.Run(append([]string{"log", "--json"}, flags...)...), "entries").Array())
}
