package e2e

import (
	"os"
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

func TestEveryCommandIsInTheManual(t *testing.T) {
	manual := readFile(t, "../docs/commands.md")
	commands := regexp.MustCompile(`(?m)^  ([a-z]+)  +\S`).FindAllStringSubmatch(testkit.NewOperator(t).Run("--help"), -1)
	if len(commands) < 20 {
		t.Fatalf("found only %v in the help", commands)
	}
	for _, command := range commands {
		if name := command[1]; name != "help" && !regexp.MustCompile("(?m)^\\| `"+name+"[ `]").MatchString(manual) {
			t.Errorf("docs/commands.md has no row for %s", name)
		}
	}
}

func TestEveryLinkInTheManualLeadsSomewhere(t *testing.T) {
	pages, err := filepath.Glob("../docs/*.md")
	if err != nil {
		t.Fatal(err)
	}
	guides, err := filepath.Glob("../docs/guide/*.md")
	if err != nil {
		t.Fatal(err)
	}
	readme := readFile(t, "../README.md")
	for _, page := range slices.Concat(pages, guides, []string{"../README.md"}) {
		if name := strings.TrimPrefix(page, "../"); name != "README.md" && !strings.Contains(readme, name) {
			t.Errorf("the README does not list %s", name)
		}
		for _, link := range regexp.MustCompile(`\]\(([^):]+)\)`).FindAllStringSubmatch(readFile(t, page), -1) {
			file, anchor, _ := strings.Cut(link[1], "#")
			target := page
			if file != "" {
				target = filepath.Join(filepath.Dir(page), file)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s, which is missing", page, link[1])
			} else if anchor != "" && !hasHeading(readFile(t, target), anchor) {
				t.Errorf("%s links to %s, which has no such heading", page, link[1])
			}
		}
	}
}

func hasHeading(page, anchor string) bool {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(strings.ToLower(page), -1) {
		if strings.ReplaceAll(regexp.MustCompile(`[^a-z0-9 -]`).ReplaceAllString(heading[1], ""), " ", "-") == anchor {
			return true
		}
	}
	return false
}
