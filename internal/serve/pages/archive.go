package pages

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/record/store"
)

// exportFormat is the version of dataFile's layout.
const exportFormat = 1

// manifest is the "export" object of dataFile, which comes before its "entries".
type manifest struct {
	Format int `json:"format"`
	// Renderer tells apart the builds of muster, whose pages may differ.
	Renderer  string     `json:"renderer"`
	Exported  time.Time  `json:"exported"`
	Public    bool       `json:"public"`
	Head      store.Head `json:"head"`
	Overviews []Overview `json:"pools"`
}

func rendererID() string {
	sum := sha256.New()
	if build, ok := debug.ReadBuildInfo(); ok {
		fmt.Fprint(sum, build.Main.Version)
	}
	names, _ := fs.Glob(templateFiles, "templates/*") // embedded, so reading cannot fail
	for _, name := range names {
		text, _ := templateFiles.ReadFile(name)
		sum.Write(text)
	}
	fmt.Fprint(sum, style)
	return hex.EncodeToString(sum.Sum(nil)[:8])
}

// writeData writes dataFile with one entry a line, up to the manifest's head.
func writeData(w io.Writer, m manifest, entries iter.Seq2[store.Entry, error]) error {
	fmt.Fprintf(w, "{\"export\": %s,\n\"entries\": [", store.Encode(m))
	separator := "\n"
	for e, err := range entries {
		if err != nil {
			return err
		}
		if e.ID > m.Head.ID {
			break
		}
		if e.RedactedBy > m.Head.ID {
			return fmt.Errorf("entry %d was redacted during the export; run it again", e.ID)
		}
		line, err := json.Marshal(e)
		if err != nil {
			return &store.BrokenError{ID: e.ID, Reason: "its data is not JSON"}
		}
		fmt.Fprintf(w, "%s%s", separator, line)
		separator = ",\n"
	}
	_, err := io.WriteString(w, "\n]}\n")
	return err
}

// archive is a dataFile whose chain has verified, with the little that its
// pages need to know of each other.
type archive struct {
	manifest
	path     string
	verified store.Verified
	pools    []string
	kinds    map[int64]store.Kind
	citers   map[int64][]store.Entry // without their data
}

func readArchive(path string, known ...store.Head) (*archive, error) {
	m, err := readManifest(path)
	if err != nil {
		return nil, err
	}
	a := &archive{manifest: m, path: path, kinds: map[int64]store.Kind{}, citers: map[int64][]store.Entry{}}
	indexed := func(yield func(store.Entry, error) bool) {
		for e, err := range a.entries() {
			if a.index(e); !yield(e, err) {
				return
			}
		}
	}
	if a.verified, err = store.Verify(indexed, m.Public, append(known, m.Head)...); err != nil {
		return nil, err
	}
	if a.verified.Head != m.Head {
		return nil, &store.BrokenError{ID: m.Head.ID + 1, Reason: "it lies past the export's own head"}
	}
	return a, nil
}

func (a *archive) index(e store.Entry) {
	a.kinds[e.ID], e.Data = e.Kind, nil
	if !slices.Contains(a.pools, e.Pool) {
		a.pools = append(a.pools, e.Pool)
	}
	for _, id := range e.RestsOn {
		if len(a.citers[id]) < maxCiters {
			a.citers[id] = append(a.citers[id], e)
		}
	}
}

// dataReader is a dataFile, read as far as its first entry.
type dataReader struct {
	*json.Decoder
	io.Closer
	manifest manifest
}

func openData(path string) (*dataReader, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, invalid.Errorf("this is not an export: %w", err)
	}
	text := bufio.NewReader(file)
	if mark, _ := text.Peek(3); string(mark) == "\ufeff" {
		_, _ = text.Discard(3) // they were just peeked
	}
	r := &dataReader{Decoder: json.NewDecoder(text), Closer: file}
	switch ok := r.expect(json.Delim('{'), "export") && r.Decode(&r.manifest) == nil; {
	case r.manifest.Format > exportFormat:
		err = fmt.Errorf("read %s: %w; upgrade muster", path, store.ErrNewer)
	case !ok || r.manifest.Format < 1 || !r.expect("entries", json.Delim('[')):
		err = invalid.Errorf("%s is not the UTF-8 JSON that `muster export DIR` writes; use the file as it was exported", path)
	default:
		r.DisallowUnknownFields() // no digest would cover them
		return r, nil
	}
	return nil, errors.Join(err, file.Close())
}

func (r *dataReader) expect(tokens ...json.Token) bool {
	for _, want := range tokens {
		if got, err := r.Token(); err != nil || got != want {
			return false
		}
	}
	return true
}

func readManifest(path string) (manifest, error) {
	r, err := openData(path)
	if err != nil {
		return manifest{}, err
	}
	return r.manifest, r.Close()
}

// IsExport reports whether dir holds an export.
func IsExport(dir string) bool {
	_, err := readManifest(filepath.Join(dir, dataFile))
	return err == nil
}

func (a *archive) entries() iter.Seq2[store.Entry, error] {
	return func(yield func(store.Entry, error) bool) {
		r, err := openData(a.path)
		if err != nil {
			yield(store.Entry{}, err)
			return
		}
		defer r.Close()
		id := int64(1)
		for ; r.More(); id++ {
			var e store.Entry
			if err := r.Decode(&e); err != nil {
				yield(e, &store.BrokenError{ID: id, Reason: "it cannot be read: " + err.Error()})
				return
			}
			if !yield(e, nil) {
				return
			}
		}
		closed := r.expect(json.Delim(']'), json.Delim('}'))
		if _, err := r.Token(); !closed || !errors.Is(err, io.EOF) {
			yield(store.Entry{}, &store.BrokenError{ID: id, Reason: "the file is cut short there, or goes on with something else"})
		}
	}
}

// VerifiedExport describes an export that is whole.
type VerifiedExport struct {
	store.Verified
	Public bool `json:"public"`
	// PagesMatch says that the HTML and Markdown are what the entries give. It
	// is false for a dataFile alone, and for pages from another build of muster.
	PagesMatch bool `json:"pages_match"`
}

// VerifyExport checks an export's chain as store.Verify does. Given the folder
// rather than its thread.json, it also renders every page again and compares.
func VerifyExport(path string, known ...store.Head) (VerifiedExport, error) {
	dir := ""
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		dir, path = path, filepath.Join(path, dataFile)
	}
	a, err := readArchive(path, known...)
	if err != nil {
		return VerifiedExport{}, err
	}
	result := VerifiedExport{Verified: a.verified, Public: a.Public}
	if dir == "" {
		return result, nil
	}
	err = a.render(func(name string, write func(io.Writer) error) error { return compare(dir, name, write) })
	if strays := a.strays(dir); err == nil && len(strays) > 0 {
		err = fmt.Errorf("%s is not a page of this export", strays[0])
	}
	if err != nil && a.Renderer == rendererID() {
		return VerifiedExport{}, fmt.Errorf("the chain in %s is whole, but %w", dataFile, err)
	}
	result.PagesMatch = err == nil
	return result, nil
}

func compare(dir, name string, write func(io.Writer) error) error {
	want := sha256.New()
	if err := write(want); err != nil {
		return err
	}
	content, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil {
		return fmt.Errorf("%s cannot be read: %w", name, err)
	}
	// No page holds a carriage return, but git may check one out with them.
	if got := sha256.Sum256(bytes.ReplaceAll(content, []byte("\r\n"), []byte("\n"))); !bytes.Equal(got[:], want.Sum(nil)) {
		return fmt.Errorf("%s was changed: it is not what the entries give", name)
	}
	return nil
}
