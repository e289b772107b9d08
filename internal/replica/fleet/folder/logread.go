package folder

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/pause"
	"muster/internal/base/printable"
	"muster/internal/base/secret"
	"muster/internal/replica/fleet"
)

// LogOptions says how much of a log WriteLog shows.
type LogOptions struct {
	// Lines is how many lines to show from the end; zero is all that are kept.
	Lines int
	// Follow goes on with new lines until the context ends.
	Follow bool
}

// LogNames lists the replicas of a pool that have a log in the state folder dir.
func LogNames(dir, pool string) []string {
	return slices.SortedFunc(slices.Values(LogsByAge(Of(dir, pool))), fleet.CompareNames)
}

// WriteLog copies a replica's log from the state folder dir to w, with secrets
// masked and control sequences removed. It needs no running server. A name
// with no log is a invalid.Errorf error that lists those with one.
func WriteLog(ctx context.Context, w io.Writer, dir, pool, name string, opt LogOptions) error {
	switch names := LogNames(dir, pool); {
	case len(names) == 0:
		return invalid.Errorf("no replica has a log in %s; muster keeps logs only for replicas that it starts", dir)
	case !slices.Contains(names, name):
		return invalid.Errorf("no log for a replica named %q; there are logs for %s", name, strings.Join(names, ", "))
	}
	folder := Of(dir, pool)
	registerRecordedSecrets(folder)
	reader := logReader{path: LogPath(folder, name)}
	older, _ := readEnd(reader.path+olderSuffix, MaxLogBytes) // There is none before the first rotation.
	reader.pending = older
	for lines := opt.Lines; ; lines = 0 {
		text, err := reader.next(opt.Follow)
		if err != nil {
			return fmt.Errorf("read the log of %s: %w", name, err)
		}
		if _, err := io.WriteString(w, cleanLog(lastLines(text, lines))); err != nil {
			return err
		}
		if !opt.Follow {
			return nil
		}
		if !pause.For(ctx, 200*time.Millisecond) {
			return nil
		}
	}
}

// logReader reads a log piece by piece, across rotations.
type logReader struct {
	path    string
	offset  int64
	pending []byte
}

// next returns what is new. With wholeLines it holds back an unfinished line,
// since half a secret would not be masked.
func (r *logReader) next(wholeLines bool) (string, error) {
	const longestLine = 1 << 20
	file, err := os.Open(r.path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return "", err
	}
	if info.Size() < r.offset {
		r.offset = 0
	}
	// A log grows without limit while no server runs.
	r.offset = max(r.offset, info.Size()-2*MaxLogBytes)
	fresh, err := io.ReadAll(io.NewSectionReader(file, r.offset, info.Size()-r.offset))
	r.offset += int64(len(fresh))
	r.pending = append(r.pending, fresh...)
	end := len(r.pending)
	if whole := bytes.LastIndexAny(r.pending, "\r\n") + 1; wholeLines && end-whole < longestLine {
		end = whole
	}
	text := string(r.pending[:end])
	r.pending = slices.Clone(r.pending[end:])
	return text, err
}

// lastLines returns the last n lines of text, or all of it if n is not positive.
func lastLines(text string, n int) string {
	if n <= 0 {
		return text
	}
	start := len(strings.TrimSuffix(text, "\n"))
	for ; n > 0 && start >= 0; n-- {
		start = strings.LastIndexByte(text[:start], '\n')
	}
	return text[start+1:]
}

// cleanLog makes an engine's output safe to show. Of a progress bar that
// redraws its line, only the last state is kept.
func cleanLog(text string) string {
	var clean strings.Builder
	for line := range strings.Lines(text) {
		line = strings.TrimRight(line, "\r\n")
		line = line[strings.LastIndexByte(line, '\r')+1:]
		clean.WriteString(secret.MaskText(printable.Text(line)))
		clean.WriteByte('\n')
	}
	return clean.String()
}

// LogEnd returns the last lines that the latest process wrote, for an error message.
func LogEnd(path string) string {
	const lines, maxBytes = 15, 64 << 10
	data, _ := readEnd(path, maxBytes) // No log gives no lines.
	var kept []string
	for line := range strings.Lines(cleanLog(string(data))) {
		switch {
		case !strings.HasPrefix(line, notePrefix):
			kept = append(kept, line)
		case strings.Contains(line, startNote):
			kept = nil
		}
	}
	const longestLine = 500
	for i, line := range kept {
		if len(line) > longestLine {
			kept[i] = strings.ToValidUTF8(line[:longestLine], "") + "…\n"
		}
	}
	return strings.TrimRight(endWithCause(strings.Join(kept, ""), lines), "\n")
}

// endWithCause returns a log's last lines. A known cause that lies further up,
// as above each of vLLM's tracebacks, goes before them.
func endWithCause(log string, lines int) string {
	end := lastLines(log, lines)
	if cause := fleet.CauseIn(log); (cause.Memory || cause.Other) && cause != fleet.CauseIn(end) {
		return cause.Line + "\n…\n" + end
	}
	return end
}
