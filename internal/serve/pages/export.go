package pages

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/record/store"
)

// The files of an export. All the others are made from dataFile.
const (
	dataFile     = "thread.json"
	markdownFile = "thread.md"
	indexFile    = "index.html"
	styleFile    = "style.css"
	entriesDir   = "entries"
)

func entryFile(id int64) string { return fmt.Sprintf("%s/%d.html", entriesDir, id) }

// pageFile numbers pages from the oldest, so that a full page never changes.
func pageFile(n int64) string { return fmt.Sprintf("page-%d.html", n) }

// Exported describes an export.
type Exported struct {
	Dir    string `json:"dir"`
	Public bool   `json:"public"`
	store.Verified
}

// Export writes a thread into dir as HTML, Markdown and JSON. top is the
// thread's first page, which gives the head and the five steps, and entries is
// the whole chain in the same form, oldest first. dir may hold an earlier
// export, which is replaced; a broken chain is refused before anything is.
func Export(dir string, top Thread, entries iter.Seq2[store.Entry, error]) (Exported, error) {
	if err := checkExportDir(dir); err != nil {
		return Exported{}, err
	}
	if err := os.MkdirAll(filepath.Join(dir, entriesDir), 0o755); err != nil {
		return Exported{}, fmt.Errorf("make the export's folder: %w", err)
	}
	data, partial := filepath.Join(dir, dataFile), filepath.Join(dir, "."+dataFile)
	defer os.Remove(partial)
	m := manifest{
		Format: exportFormat, Renderer: rendererID(), Exported: time.Now().UTC().Truncate(time.Second),
		Public: top.Public, Head: top.Head, Overviews: top.Overviews,
	}
	if err := writeFile(partial, func(w io.Writer) error { return writeData(w, m, entries) }); err != nil {
		return Exported{}, err
	}
	a, err := readArchive(partial)
	if err != nil {
		return Exported{}, fmt.Errorf("the thread was not exported: %w", err)
	}
	if err := os.Rename(partial, data); err != nil {
		return Exported{}, err
	}
	a.path = data
	err = a.render(func(name string, write func(io.Writer) error) error {
		return writeFile(filepath.Join(dir, name), write)
	})
	for _, name := range a.strays(dir) {
		err = errors.Join(err, os.Remove(filepath.Join(dir, name)))
	}
	return Exported{dir, m.Public, a.verified}, err
}

// checkExportDir refuses a folder in which an export would overwrite other files.
func checkExportDir(dir string) error {
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return invalid.Errorf("%s is a file; an export needs a folder", dir)
	}
	if IsExport(dir) {
		return nil
	}
	names := append([]string{dataFile, markdownFile, indexFile, styleFile}, new(archive).strays(dir)...)
	for _, name := range names {
		if _, err := os.Lstat(filepath.Join(dir, name)); err == nil {
			return invalid.Errorf("%s has a file %s that is not from an export; choose an empty or new folder", dir, name)
		}
	}
	return nil
}

func writeFile(path string, write func(io.Writer) error) error {
	file, err := os.Create(path)
	if err != nil {
		return fmt.Errorf("write the export: %w", err)
	}
	buffered := bufio.NewWriter(file)
	// A failure of the file names its path already, and one of the thread is not about the file.
	return errors.Join(cmp.Or(write(buffered), buffered.Flush()), file.Close())
}

var numberedFile = regexp.MustCompile(`^(page-|` + entriesDir + `/)(\d{1,18})\.html$`)

// strays lists the pages in dir that lie past the archive's end.
func (a *archive) strays(dir string) (names []string) {
	folder := os.DirFS(dir)
	pages, _ := fs.Glob(folder, "page-*.html") // the patterns are well formed
	entries, _ := fs.Glob(folder, entriesDir+"/*.html")
	for _, name := range append(pages, entries...) {
		parts := numberedFile.FindStringSubmatch(name)
		if parts == nil {
			continue
		}
		last := a.Head.ID
		if parts[1] == "page-" {
			last = a.olderPages()
		}
		var n int64
		if _, err := fmt.Sscan(parts[2], &n); err == nil && n > last {
			names = append(names, name)
		}
	}
	return names
}

// olderPages counts the full pages behind the index, which holds the newest
// entries: from one page of them to nearly two.
func (a *archive) olderPages() int64 { return max(a.Head.ID/PageSize-1, 0) }

// output takes one file of an export, to write it or to compare it.
type output func(name string, write func(io.Writer) error) error

func (out output) page(name string, s *site, page Page) error {
	return out(name, func(w io.Writer) error {
		html, err := s.render(page, Viewer{})
		if err == nil {
			_, err = w.Write(html)
		}
		return err
	})
}

// render makes every file but dataFile, in one pass over the entries. It
// depends on nothing but dataFile, so that VerifyExport can repeat it.
func (a *archive) render(out output) error {
	err := out(styleFile, func(w io.Writer) error {
		_, err := io.WriteString(w, style)
		return err
	})
	if err != nil {
		return err
	}
	return out(markdownFile, func(md io.Writer) error {
		a.writeMarkdownTop(md)
		var batch []store.Entry // newest first
		for e, err := range a.entries() {
			if err != nil {
				return err
			}
			writeMarkdownEntry(md, newCard(e, a.kinds))
			if err := out.page(entryFile(e.ID), exportedDeep(), Entry{e, a.citers[e.ID], a.Public, a.kinds}); err != nil {
				return err
			}
			batch = append([]store.Entry{e}, batch...)
			if n := e.ID / PageSize; e.ID%PageSize == 0 && n <= a.olderPages() {
				if err := out.page(pageFile(n), exportedTop(), a.threadPage(n, batch)); err != nil {
					return err
				}
				batch = nil
			}
		}
		return out.page(indexFile, exportedTop(), a.threadPage(a.olderPages()+1, batch))
	})
}

// threadPage is the nth page of entries, of which the last is the index.
func (a *archive) threadPage(n int64, entries []store.Entry) Thread {
	page := Thread{Entries: entries, Head: a.Head, Public: a.Public, Pools: a.pools, kinds: a.kinds, Older: when(n > 1, pageFile(n-1))}
	switch {
	case n < a.olderPages():
		page.Newer = pageFile(n + 1)
	case n == a.olderPages():
		page.Newer = indexFile
	default:
		page.Overviews, page.Exported = a.Overviews, a.Exported
	}
	return page
}

func (a *archive) writeMarkdownTop(w io.Writer) {
	fmt.Fprintf(w, "# The thread\n\nExported by muster on %s.%s\n", date(a.Exported), when(a.Public, " Commands, logs, errors, addresses and paths are left out."))
	if a.Head.ID > 0 {
		fmt.Fprintf(w, "Its head is `%s`.\n", a.Head)
	}
	for _, o := range a.Overviews {
		fmt.Fprintf(w, "\n## Pool %s\n", Markdown(o.Pool))
		rows := [][]string{{"Step", "State", "Artifact", "Entry", "To mend"}}
		for _, s := range o.Steps {
			rows = append(rows, []string{
				s.Name, joined(": ", string(s.State), s.Reason), joined(": ", s.Figure, s.Detail),
				when(s.Entry != 0, fmt.Sprintf("%d, %s", s.Entry, date(s.Time))), joined(", and then ", s.Command, s.Then),
			})
		}
		WriteMarkdownTable(w, rows)
	}
	fmt.Fprint(w, "\n## Entries\n")
}
