package e2e

import (
	"context"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"muster/internal/testkit"
)

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

var (
	codeBlock = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	codeSpan  = regexp.MustCompile("`[^`\n]*`")
	mdLink    = regexp.MustCompile(`\]\(([^):]+)\)`) // a colon makes it another site's
	mdHeading = regexp.MustCompile(`(?m)^#+ (.*)`)
)

// example is a command on a page, and the output shown under it.
type example struct{ command, shown string }

// examplesOf finds each line of a page's sh blocks, and each prompt of its console blocks.
func examplesOf(t *testing.T, page string) (examples []example) {
	t.Helper()
	for _, block := range codeBlock.FindAllStringSubmatch(readFile(t, page), -1) {
		switch block[1] {
		case "sh":
			for line := range strings.Lines(block[2]) {
				command, _, _ := strings.Cut(line, " # ")
				examples = append(examples, example{command: strings.TrimSpace(command)})
			}
		case "console":
			for _, prompt := range strings.Split("\n"+block[2], "\n$ ")[1:] {
				command, shown, _ := strings.Cut(prompt, "\n")
				examples = append(examples, example{command, shown})
			}
		}
	}
	if len(examples) < 4 {
		t.Fatalf("%s has only the commands %q", page, examples)
	}
	return examples
}

// expectIn holds the output to the first word that the page shows, since figures and names vary.
func (e example) expectIn(t *testing.T, output string) {
	t.Helper()
	expectIn(t, output, regexp.MustCompile(`[A-Za-z]{4,}`).FindString(e.shown))
}

// withFlags adds flags of muster's own to a command, where they beat those that it has.
func withFlags(command, flags string) string {
	if own, engine, found := strings.Cut(command, " -- "); found {
		return own + " " + flags + " -- " + engine
	}
	return command + " " + flags
}

// shell is a reader's terminal, with muster on PATH and a state folder of its own.
type shell struct {
	*testkit.Operator
	t   *testing.T
	env []string
}

func newShell(t *testing.T) shell {
	t.Helper()
	o, bin := testkit.NewOperator(t), t.TempDir()
	if err := os.Symlink(testkit.Binary(t), filepath.Join(bin, "muster")); err != nil {
		t.Fatal(err)
	}
	return shell{o, t, []string{"PATH=" + bin + ":" + os.Getenv("PATH"), "MUSTER_DIR=" + o.Dir, "NO_COLOR=1", "GORACE=halt_on_error=1 atexit_sleep_ms=0"}}
}

// run runs a command that must succeed, from the repository's root.
func (s shell) run(command string) string {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), 3*testkit.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, "sh", "-c", command)
	cmd.Dir, cmd.Env = "..", append(os.Environ(), s.env...)
	output, err := cmd.CombinedOutput()
	if err != nil {
		s.t.Fatalf("%s: %v\n%s", command, err, output)
	}
	return string(output)
}

// bringUp runs up or demo until it has drilled, and returns its output and the
// address that it serves. It gets free ports, seconds for its minutes, and a
// target that a slow machine meets.
func (s shell) bringUp(command string) (output, url string) {
	s.t.Helper()
	command = withFlags(command, strings.Join(testkit.AnyPorts, " ")+" --budget 5s --output-tokens 32 --target ttft=10s --replicas 3")
	server := testkit.Start(s.t, []string{"sh", "-c", command + "; echo it ended"}, s.env...)
	testkit.Eventually(s.t, "the five steps", func() bool {
		output = server.Output()
		return strings.Contains(output, "Try it") || strings.Contains(output, "it ended")
	})
	served := regexp.MustCompile(`(?s)(http://\S+) serves sim from 3 .*The drill passed.*Try it`).FindStringSubmatch(output)
	if served == nil {
		s.t.Fatalf("%s wrote:\n%s", command, output)
	}
	return output, served[1]
}

func TestTheCommandsInTheReadmeRun(t *testing.T) {
	t.Parallel()
	standIns := strings.NewReplacer(
		"go run ./cmd/muster", "muster", // the tests have built it already
		"go install", "GOFLAGS= go list", // the race detector, if it is asked for there, needs cgo
		"scripts/test", "test -x scripts/test", // which is running this test
		"llama-server -m model.gguf", "muster sim",
	)
	for _, e := range examplesOf(t, "../README.md") {
		command := standIns.Replace(e.command)
		t.Run(e.command, func(t *testing.T) {
			t.Parallel()
			if s := newShell(t); strings.HasPrefix(command, "muster ") {
				s.bringUp(command)
			} else {
				s.run(command)
			}
		})
	}
}

func TestTheCommandsInGettingStartedRun(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "curl")
	s, examples := newShell(t), examplesOf(t, "../docs/start.md")
	output, url := s.bringUp(examples[0].command)
	examples[0].expectIn(t, output)
	ours := strings.NewReplacer("http://127.0.0.1:8080", url, " r4", " "+s.AwaitServing(3)[0].Name)
	for _, e := range examples[1:] {
		command := ours.Replace(e.command)
		if strings.HasPrefix(command, "muster deploy") {
			command = withFlags(command, "--canary 2s --force") // a busy machine can make the canary slower
		}
		e.expectIn(t, s.run(command))
	}
}

// proseOf reads every Markdown page of the repository, without its code blocks.
func proseOf(t *testing.T, repository fs.FS) map[string]string {
	t.Helper()
	pages := map[string]string{}
	err := fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{".git", "dist", "node_modules", "testdata"}, entry.Name()):
			return fs.SkipDir
		case path.Ext(name) == ".md":
			text, err := fs.ReadFile(repository, name)
			pages[name] = codeBlock.ReplaceAllString(string(text), "")
			return err
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return pages
}

// hasHeading follows GitHub's rule for anchors.
func hasHeading(page, anchor string) bool {
	punctuation := regexp.MustCompile(`[^\pL\pN_ -]`)
	return slices.ContainsFunc(mdHeading.FindAllStringSubmatch(strings.ToLower(page), -1), func(h []string) bool {
		return strings.ReplaceAll(punctuation.ReplaceAllString(h[1], ""), " ", "-") == anchor
	})
}

func TestEveryLinkLeadsSomewhereAndEveryPageCanBeReached(t *testing.T) {
	repository := os.DirFS("..")
	pages, leadsTo := proseOf(t, repository), map[string][]string{}
	for name, page := range pages {
		for _, found := range mdLink.FindAllStringSubmatch(codeSpan.ReplaceAllString(page, ""), -1) {
			file, anchor, _ := strings.Cut(found[1], "#")
			target := name
			if file != "" {
				target = path.Join(path.Dir(name), file)
			}
			leadsTo[name] = append(leadsTo[name], target)
			if _, err := fs.Stat(repository, target); err != nil {
				t.Errorf("%s links to %s, which is missing", name, found[1])
			} else if anchor != "" && !hasHeading(pages[target], anchor) {
				t.Errorf("%s links to %s, which has no such heading", name, found[1])
			}
		}
	}
	for next := []string{"README.md"}; len(next) > 0; next = next[1:] {
		next = append(next, leadsTo[next[0]]...)
		delete(leadsTo, next[0])
		delete(pages, next[0])
	}
	for name := range pages {
		t.Errorf("no chain of links leads from the README to %s", name)
	}
}
