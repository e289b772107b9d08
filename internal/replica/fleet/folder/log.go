package folder

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"muster/internal/base/pause"
	"muster/internal/base/secret"
	"muster/internal/replica/fleet"
)

const (
	// MaxLogBytes is the size at which a replica's log is rotated. One
	// older part of at most the same size is kept.
	MaxLogBytes = 8 << 20
	// keptLogs is how many replicas that are gone keep their logs.
	keptLogs    = 20
	TendEvery   = time.Second
	logSuffix   = ".log"
	olderSuffix = ".1"
	notePrefix  = "[muster] "
	startNote   = "starting: "
)

func LogPath(folder, name string) string { return filepath.Join(folder, name+logSuffix) }

// OpenLog opens for appending, so that a holder of the file follows a truncation.
func OpenLog(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}

// NoteLog adds a line of muster's own to a log. A full disk loses only the line.
func NoteLog(path, format string, a ...any) {
	if log, err := OpenLog(path); err == nil {
		defer log.Close()
		fmt.Fprintf(log, "%s%s %s\n", notePrefix, time.Now().Format(time.RFC3339), fmt.Sprintf(format, a...))
	}
}

// NoteStart marks where a new process begins in a log.
func NoteStart(path string, argv []string) {
	NoteLog(path, "%s%s", startNote, fleet.Spec{Command: argv})
}

// TendLog masks and bounds a log that a child holds open, given how much of it was
// masked before, and returns how much is now. To bound it, it copies the end aside and
// truncates the file. What the child writes between those two steps is lost.
func TendLog(path string, limit, masked int64) int64 {
	switch info, err := os.Stat(path); {
	case err != nil:
		return 0
	case info.Size() == masked:
		return masked
	case info.Size() <= limit:
		if info.Size() < masked {
			masked = 0
		}
		return maskLog(path, masked)
	}
	if end, err := readEnd(path, limit); err == nil {
		// On a full disk this fails, and truncating is all the more urgent.
		_ = os.WriteFile(path+olderSuffix, end, 0o600)
	}
	_ = os.Truncate(path, 0)
	maskLog(path+olderSuffix, 0)
	return 0
}

// maskLog overwrites secrets in place from an offset on, and returns how far it got.
// A log outlives its command, and nobody knows that command's secrets after a deploy and a restart.
func maskLog(path string, from int64) int64 {
	const (
		longestSecret = 16 << 10 // the last pass may have ended inside one
		filler        = "\x7f"   // DEL, which terminals and cleanLog pass over
	)
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return from
	}
	defer file.Close()
	from = max(0, from-longestSecret)
	text, _ := io.ReadAll(io.NewSectionReader(file, from, MaxLogBytes)) // the next pass has the rest
	for start, end := range secret.Spans(text) {
		if _, err := file.WriteAt([]byte(secret.Masked+strings.Repeat(filler, end-start-len(secret.Masked))), from+int64(start)); err != nil {
			return from
		}
	}
	return from + int64(len(text))
}

// KeepLogBounded tends the log until ctx ends, and once more then.
func KeepLogBounded(ctx context.Context, path string, limit int64) {
	masked := TendLog(path, limit, 0)
	for running := true; running; masked = TendLog(path, limit, masked) {
		running = pause.For(ctx, TendEvery)
	}
}

// readEnd returns at most limit bytes from the end of a file.
func readEnd(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.NewSectionReader(file, max(0, info.Size()-limit), limit))
}

// LogsByAge lists the replicas that have a log, most recently written first.
func LogsByAge(folder string) []string {
	entries, _ := os.ReadDir(folder)
	var names []string
	written := map[string]time.Time{}
	for _, entry := range entries {
		name, isLog := strings.CutSuffix(entry.Name(), logSuffix)
		if info, err := entry.Info(); isLog && err == nil {
			names = append(names, name)
			written[name] = info.ModTime()
		}
	}
	slices.SortStableFunc(names, func(a, b string) int { return written[b].Compare(written[a]) })
	return names
}

// PruneLogs deletes all but the newest logs of replicas that are gone.
func PruneLogs(folder string, exists func(name string) bool) {
	gone := slices.DeleteFunc(LogsByAge(folder), exists)
	for _, name := range gone[min(len(gone), keptLogs):] {
		_ = os.Remove(LogPath(folder, name))
		_ = os.Remove(LogPath(folder, name) + olderSuffix)
	}
}
