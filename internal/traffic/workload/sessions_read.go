package workload

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"muster/internal/base/invalid"
	"muster/internal/traffic/table"
)

// ReadSessions reads a trace of sessions: a file of JSON objects, one a session,
// or a folder of such files. A file may be gzipped, and may hold its objects in
// a list. A Bailian trace, whose rows name their parent_chat_id, is read too.
func ReadSessions(path string) (*Sessions, error) {
	files, err := sessionFiles(path)
	if err != nil {
		return nil, err
	}
	var r sessionReader
	for _, file := range files {
		if err := r.readFile(file); errors.Is(err, errEnough) {
			r.notes.Add("all after session %d was left out, since a trace is held to %d MiB", len(r.sessions), MaxTraceBytes>>20)
			break
		} else if err != nil {
			return nil, invalid.Errorf("%s: %w", file, err)
		}
	}
	if len(r.sessions) == 0 {
		return nil, invalid.Errorf("%s has no session with a request in it", path)
	}
	if r.empty > 0 {
		r.notes.Add("%d requests with no prompt tokens were left out", r.empty)
	}
	if len(r.chats) > 0 {
		r.notes.Add("it has no pauses, so the time from one request to the next stands for each")
	}
	return &Sessions{Name: filepath.Base(path), Sessions: r.sessions, Notes: r.notes.List()}, nil
}

// HoldsSessions reports whether a path is one for ReadSessions rather than
// ReadTrace: a folder, or a file whose first object has a list of requests.
// It does not read from a pipe.
func HoldsSessions(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return err == nil && info.IsDir()
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	text, err := table.Text(file)
	if err != nil {
		return false
	}
	head, _ := io.ReadAll(io.LimitReader(text, 64<<10)) // what cannot be read is reported by the reader
	// A comment or a Markdown fence does not make it another kind of file. The reader names those.
	for bytes.IndexAny(head, "#/`") == 0 {
		_, head, _ = bytes.Cut(head, []byte("\n"))
	}
	head = bytes.TrimLeft(head, "[ \t\r\n")
	return bytes.HasPrefix(head, []byte("{")) && gjson.GetBytes(head, "requests").IsArray()
}

func sessionFiles(path string) ([]string, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, invalid.Errorf("%s does not exist; check the path", path)
	case err != nil:
		return nil, invalid.Errorf("%w", err)
	case !info.IsDir():
		return []string{path}, nil
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return nil, invalid.Errorf("%w", err)
	}
	var files []string
	for _, entry := range entries {
		name := strings.TrimSuffix(strings.ToLower(entry.Name()), ".gz")
		if !entry.IsDir() && !strings.HasPrefix(name, ".") && slices.Contains([]string{".json", ".jsonl"}, filepath.Ext(name)) {
			files = append(files, filepath.Join(path, entry.Name()))
		}
	}
	if len(files) == 0 {
		return nil, invalid.Errorf("%s is a folder with no .json file of a session in it; name the folder that holds them, or one file", path)
	}
	return files, nil
}

type sessionReader struct {
	sessions []Session
	notes    table.Notes
	// size is about the memory that the sessions take, and empty counts the requests left out.
	size, empty int
	// chats finds the session that a Bailian row belongs to.
	chats map[string]chatEnd
}

func (r *sessionReader) readFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	text, err := table.Text(file)
	if err != nil {
		return err
	}
	objects := objectReader{text: bufio.NewReader(text)}
	for n := 1; ; n++ {
		var object sessionJSON
		err := objects.next(&object)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			err = r.add(&object)
		}
		if err != nil {
			return fmt.Errorf("object %d: %w", n, err)
		}
		if r.size > MaxTraceBytes {
			return errEnough
		}
	}
}

// objectReader yields JSON objects that follow each other, or are in a list.
type objectReader struct {
	text *bufio.Reader
}

func (o *objectReader) next(into *sessionJSON) error {
	// Files that were joined carry a byte order mark each.
	const between = " \t\r\n,[]\ufeff"
	for {
		c, _, err := o.text.ReadRune()
		if err != nil {
			return describeJSON(err)
		}
		if c == '{' {
			break
		}
		if !strings.ContainsRune(between, c) {
			return fmt.Errorf("it starts with %q and is not JSON; a trace of sessions has one JSON object for each", c)
		}
	}
	object, err := o.rest()
	if err == nil {
		err = json.Unmarshal(object, into)
	}
	return describeJSON(err)
}

// rest reads to the end of the object whose first brace has been read.
func (o *objectReader) rest() ([]byte, error) {
	object, quoted, escaped := []byte{'{'}, false, false
	for depth := 1; depth > 0; {
		c, err := o.text.ReadByte()
		switch {
		case errors.Is(err, io.EOF):
			return nil, io.ErrUnexpectedEOF
		case err != nil:
			return nil, err
		case len(object) > MaxTraceBytes:
			return nil, fmt.Errorf("it is longer than the limit of %d MiB", MaxTraceBytes>>20)
		case escaped:
			escaped = false
		case c == '"':
			quoted = !quoted
		case quoted:
			escaped = c == '\\'
		case c == '{':
			depth++
		case c == '}':
			depth--
		}
		object = append(object, c)
	}
	return object, nil
}

func describeJSON(err error) error {
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("its %s cannot be a JSON %s", wrong.Field, wrong.Value)
	}
	if _, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("it is not valid JSON: %w", err)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the file ends in the middle of it; copy the file again, or remove its last line")
	}
	return err
}
