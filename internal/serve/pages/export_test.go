package pages

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"muster/internal/base/invalid"
	"muster/internal/record/store"
)

func (h *history) tryExport(dir string, public bool) (Exported, error) {
	h.Public = public
	return Export(dir, must(h.Thread(h.Context(), store.Query{Limit: 1})), h.All(h.Context(), store.Query{OldestFirst: true}))
}

func (h *history) export(dir string, public bool) Exported { return must(h.tryExport(dir, public)) }

func readFolder(t *testing.T, dir string) map[string]string {
	t.Helper()
	files := map[string]string{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[name] = string(must(os.ReadFile(filepath.Join(dir, name))))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

func put(t *testing.T, dir, name, content string) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
}

func TestAnExportIsCompleteInItselfAndReplacesTheLast(t *testing.T) {
	h, dir := newHistory(t).fiveSteps(), t.TempDir()
	h.notes(3*PageSize - 2)
	put(t, dir, "CNAME", "kept")
	h.export(dir, true)
	files := readFolder(t, dir)
	listed := 0
	for name, page := range files {
		if !strings.HasSuffix(name, ".html") {
			continue
		}
		if strings.Contains(page, "<script") || strings.Contains(page, "<form") {
			t.Errorf("%s needs a script or a server", name)
		}
		for _, link := range regexp.MustCompile(`(?:href|src)="([^"#][^"]*)"`).FindAllStringSubmatch(page, -1) {
			if to := path.Join(path.Dir(name), link[1]); link[1] != "data:," && (files[to] == "" || path.IsAbs(link[1])) {
				t.Errorf("%s links to %s, which is not in the export", name, link[1])
			}
		}
		if path.Dir(name) == "." {
			listed += strings.Count(page, "<article")
		}
	}
	if want := 3*PageSize + 3; listed != want || strings.Count(files[markdownFile], "\n### Entry ") != want {
		t.Errorf("the pages list %d entries, want %d, and as many in Markdown", listed, want)
	}
	wantAll(t, files[markdownFile], "| size | current | 4 replicas", "| ÷ 40/min | one replica")

	newHistory(t).export(dir, true)
	want := []string{"CNAME", indexFile, styleFile, dataFile, markdownFile}
	if got := slices.Sorted(maps.Keys(readFolder(t, dir))); !slices.Equal(got, want) {
		t.Errorf("after exporting an empty thread over it, the folder has %v", got)
	}
}

func TestExportOverwritesNoOtherFile(t *testing.T) {
	for _, name := range []string{indexFile, dataFile, "page-3.html"} {
		dir := t.TempDir()
		put(t, dir, name, "mine")
		if _, err := newHistory(t).tryExport(dir, true); !invalid.Is(err) || readFolder(t, dir)[name] != "mine" {
			t.Errorf("with a %s there: %v", name, err)
		}
	}
}

func TestAThreadThatCannotBeReadIsNotBlamedOnAFile(t *testing.T) {
	refused := errors.New("the token is only for one pool")
	_, err := Export(t.TempDir(), Thread{}, func(yield func(store.Entry, error) bool) { yield(store.Entry{}, refused) })
	if err == nil || err.Error() != refused.Error() {
		t.Errorf("got %v; want %v", err, refused)
	}
}

func TestAnyChangeToAnExportFailsVerify(t *testing.T) {
	h := newHistory(t).fiveSteps()
	noted := must(h.Store.Head(t.Context()))
	must(h.Store.Redact(t.Context(), alice, "leak", 4))
	for _, public := range []bool{true, false} {
		dir := t.TempDir()
		h.export(dir, public)
		if v, err := VerifyExport(dir, noted); err != nil || !v.PagesMatch || v.Public != public || v.Head.ID != 6 || v.Redacted != 1 {
			t.Fatalf("VerifyExport = %+v, %v", v, err)
		}
		files := readFolder(t, dir)
		data := files[dataFile]
		lines := strings.SplitAfter(data, "\n") // entry N is line N+1
		for name, c := range map[string]struct {
			data   string
			broken int64
		}{
			"a figure":  {strings.Replace(data, `"replicas":4`, `"replicas":5`, 1), 2},
			"a name":    {strings.Replace(data, `"Alice"`, `"Bob"`, 1), 1},
			"a new key": {strings.Replace(data, `{"id":3,`, `{"id":3,"approved":true,`, 1), 3},
			"dropped":   {strings.Replace(data, lines[4], "", 1), 3},
			"the last":  {strings.Replace(data, ",\n"+lines[7], "\n", 1), 6},
			"reordered": {strings.Replace(data, lines[3]+lines[4], lines[4]+lines[3], 1), 2},
			"cut short": {strings.Join(lines[:6], "") + `{"id":5`, 5},
		} {
			put(t, dir, dataFile, c.data)
			_, err := VerifyExport(dir)
			if broken, ok := errors.AsType[*store.BrokenError](err); !ok || broken.ID != c.broken {
				t.Errorf("%s: %v, want entry %d broken", name, err, c.broken)
			}
		}
		put(t, dir, dataFile, "\ufeff"+strings.ReplaceAll(data, "\n", "\r\n"))
		for _, name := range []string{indexFile, markdownFile, "entries/2.html"} {
			put(t, dir, name, strings.Replace(files[name], "40/min", "90/min", 1))
			if _, err := VerifyExport(dir); err == nil || !strings.Contains(err.Error(), name+" was changed") {
				t.Errorf("an edited %s: %v", name, err)
			}
			put(t, dir, name, strings.ReplaceAll(files[name], "\n", "\r\n")) // as git may check it out
		}
		must(VerifyExport(dir))
		put(t, dir, dataFile, strings.Replace(data, `"format":1`, `"format":2`, 1))
		if _, err := VerifyExport(dir); !errors.Is(err, store.ErrNewer) {
			t.Errorf("a newer export: %v", err)
		}
	}
}
