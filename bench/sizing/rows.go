package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"muster/internal/step/size"
)

// A format writes rows as its source does.
type format struct {
	name, header string
	// gap is the mean time between rows, which a series keeps to exactly.
	gap    time.Duration
	series bool
	row    func(w io.Writer, at time.Time, n int)
}

var formats = []format{
	{"Azure CSV", "TIMESTAMP,ContextTokens,GeneratedTokens\r\n", 50 * time.Millisecond, false, func(w io.Writer, at time.Time, n int) {
		fmt.Fprintf(w, "%s,%d,%d\r\n", at.Format("2006-01-02 15:04:05.0000000"), 1+n, 1+n/8)
	}},
	{"JSON Lines", "", 50 * time.Millisecond, false, func(w io.Writer, at time.Time, n int) {
		fmt.Fprintf(w, `{"timestamp": %d, "input_tokens": %d, "output_tokens": %d}`+"\n", at.UnixMilli(), 1+n, 1+n/8)
	}},
	{"nginx log", "", 50 * time.Millisecond, false, func(w io.Writer, at time.Time, n int) {
		fmt.Fprintf(w, `10.0.0.1 - - [%s] "POST /v1/chat/completions HTTP/1.1" 200 %d "-" "curl"`+"\n", at.Format("02/Jan/2006:15:04:05 -0700"), n)
	}},
	{"rate series", "time;rps\n", time.Second, true, func(w io.Writer, at time.Time, n int) {
		fmt.Fprintf(w, "%d;%d,%02d\n", at.Unix(), n/100, n%100)
	}},
}

func (b *bench) rows(ctx context.Context, rows int) error {
	const mostTime, mostMB, mostGrowth = 30 * time.Second, 500, 12
	for _, f := range formats {
		small, _, err := b.timeRows(ctx, f, rows/10)
		if err != nil {
			return err
		}
		large, megabytes, err := b.timeRows(ctx, f, rows)
		if err != nil {
			return err
		}
		growth := float64(large) / float64(small)
		b.Judge(large <= mostTime && megabytes <= mostMB && growth <= mostGrowth, "%-11s  %d rows in %.1f s and %d MB; %.1f times as long as %d rows",
			f.name, rows, large.Seconds(), megabytes, growth, rows/10)
	}
	fmt.Printf("Bars: %s, %d MB at its highest, and %d times as long.\n", mostTime, mostMB, mostGrowth)
	return nil
}

func (b *bench) timeRows(ctx context.Context, f format, rows int) (took time.Duration, megabytes int64, err error) {
	path := filepath.Join(b.Dir, "rows")
	if err := f.write(path, rows); err != nil {
		return 0, 0, err
	}
	start := time.Now()
	s, process, err := ask[size.Sizing](ctx, b, "size", "--demand", path, "--per-replica", "5/s")
	if err != nil {
		return 0, 0, err
	}
	if s.Demand.Rows != rows {
		return 0, 0, fmt.Errorf("%s: muster read %d rows of %d", f.name, s.Demand.Rows, rows)
	}
	highest := int64(process.SysUsage().(*syscall.Rusage).Maxrss) //nolint:unconvert // it is int32 on some systems
	if runtime.GOOS != "darwin" {
		highest *= 1024 // macOS counts bytes, and Linux kibibytes
	}
	return time.Since(start), highest / 1e6, nil
}

func (f format) write(path string, rows int) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	w, random := bufio.NewWriter(file), rand.New(rand.NewPCG(1, 1))
	fmt.Fprint(w, f.header)
	at := time.Date(2024, 1, 1, 0, 0, 0, 0, time.UTC)
	for range rows {
		f.row(w, at, random.IntN(4000))
		if f.series {
			at = at.Add(f.gap)
		} else {
			at = at.Add(time.Duration(random.ExpFloat64() * float64(f.gap)))
		}
	}
	return errors.Join(w.Flush(), file.Close())
}
