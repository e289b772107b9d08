package telemetry

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"muster/internal/base/invalid"
)

const (
	logFlushEvery  = 200 * time.Millisecond
	maxPendingLog  = 4 << 20
	maxLogFileSize = 256 << 20
)

// accessLog gathers JSON lines in memory, so that a slow disk costs lines and
// never a request's time.
type accessLog struct {
	path     string
	rotateAt int64
	format   slog.Handler
	dropped  atomic.Uint64
	trouble  trouble
	flushing []byte // the other buffer, which only flush touches

	mu      sync.Mutex
	pending []byte
}

func newAccessLog(path string) (*accessLog, error) {
	l := &accessLog{path: path, rotateAt: maxLogFileSize}
	l.format = slog.NewJSONHandler(l, nil)
	if err := l.store(nil); err != nil {
		return nil, invalid.Errorf("cannot write the access log: %w; check --access-log", err)
	}
	return l, nil
}

func (l *accessLog) add(r *Request) {
	line := slog.NewRecord(r.Arrived, slog.LevelInfo, "request", 0)
	line.AddAttrs(
		slog.String("request_id", r.ID),
		slog.String("pool", r.Pool),
		slog.String("replica", r.Replica),
		slog.String("caller", r.Caller),
		slog.Bool("synthetic", r.Synthetic),
		slog.String("route", r.Route),
		slog.Bool("stream", r.Stream),
		slog.Int("status", r.Status),
		slog.String("outcome", r.outcome()),
		slog.String("error", r.Error),
		seconds("wait_s", r.Wait),
		seconds("ttft_s", r.Sample.TTFT),
		seconds("tpot_s", r.Sample.TPOT),
		seconds("e2e_s", r.Sample.E2E),
		slog.Int("input_tokens", r.Sample.InputTokens),
		slog.Int("cached_tokens", r.CachedTokens),
		slog.Int("output_tokens", r.Sample.OutputTokens),
		slog.Int("retries", r.Retries),
		slog.Int("continuations", r.Continuations),
	)
	if span := parseTraceparent(r.Traceparent); span.IsValid() {
		line.AddAttrs(slog.String("trace_id", span.TraceID().String()))
	}
	_ = l.format.Handle(context.Background(), line) // Write never fails
}

func seconds(key string, d time.Duration) slog.Attr {
	return slog.Float64(key, float64(d.Microseconds())/1e6)
}

// Write takes one whole line from the formatter.
func (l *accessLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.pending)+len(line) > maxPendingLog {
		l.dropped.Add(1)
	} else {
		l.pending = append(l.pending, line...)
	}
	return len(line), nil
}

func (l *accessLog) flush() {
	l.mu.Lock()
	l.pending, l.flushing = l.flushing[:0], l.pending
	l.mu.Unlock()
	if len(l.flushing) == 0 {
		return
	}
	err := l.store(l.flushing)
	if l.trouble.set(err); err != nil {
		l.dropped.Add(uint64(bytes.Count(l.flushing, []byte{'\n'})))
	}
}

// store opens the file for each batch, so logrotate may move it at any time.
func (l *accessLog) store(lines []byte) error {
	if l.path == "-" {
		_, err := os.Stderr.Write(lines)
		return err
	}
	if info, err := os.Lstat(l.path); err == nil && info.Mode().IsRegular() && info.Size() >= l.rotateAt {
		if err := os.Rename(l.path, l.path+".1"); err != nil {
			return err
		}
	}
	file, err := os.OpenFile(l.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
	if err != nil {
		return err
	}
	_, err = file.Write(lines)
	return errors.Join(err, file.Close())
}
