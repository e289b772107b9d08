package workload

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"os"
	"sync/atomic"
	"time"

	"muster/internal/base/invalid"
)

const (
	// maxRecordedBlocks keeps a line short. It covers about 130,000 tokens.
	maxRecordedBlocks = 1024
	minRecordBytes    = 64 << 10
	recorderQueue     = 4096
)

// Arrival is what a Recorder keeps of one request. A request that was refused
// or failed has no token counts, and is still demand.
type Arrival struct {
	Time         time.Time `json:"time"`
	InputTokens  int       `json:"input_tokens"`
	OutputTokens int       `json:"output_tokens"`
	// Blocks are the prompt's prefix hashes. They are salted before they are written.
	Blocks []uint64 `json:"prefix_ids"`
}

// Recorder writes live traffic as a trace that ReadTrace and ReadDemand read.
// The file holds no text. When it is full, its older half is dropped.
type Recorder struct {
	path     string
	maxBytes int64
	// salt is never stored, so nobody can test a guessed prompt against the file.
	salt    maphash.Seed
	queue   chan Arrival
	dropped atomic.Int64
	trouble atomic.Pointer[error]
}

// NewRecorder makes sure that it can add to the file, and that the file holds
// nothing but an earlier recording.
func NewRecorder(path string, maxBytes int64) (*Recorder, error) {
	if maxBytes < minRecordBytes {
		return nil, invalid.Errorf("a recorded trace needs at least %d KiB, not %d bytes", minRecordBytes>>10, maxBytes)
	}
	r := &Recorder{path: path, maxBytes: maxBytes, salt: maphash.MakeSeed(), queue: make(chan Arrival, recorderQueue)}
	file, err := r.open()
	if err != nil {
		return nil, invalid.Errorf("record a trace: %w", err)
	}
	defer file.Close()
	head := make([]byte, 256)
	if n, _ := file.ReadAt(head, 0); n > 0 && !bytes.Contains(head, []byte(`"prefix_ids":`)) {
		return nil, invalid.Errorf("%s is not a trace that muster recorded, and would be overwritten; name a new file", path)
	}
	return r, nil
}

// Record queues a request and returns at once; with the queue full it drops the
// request and counts it. It copies the blocks, and is safe for concurrent use.
func (r *Recorder) Record(a Arrival) {
	salted := make([]uint64, min(len(a.Blocks), maxRecordedBlocks))
	for i := range salted {
		salted[i] = maphash.Comparable(r.salt, a.Blocks[i]) >> 16 // exact in any JSON reader
	}
	a.Time, a.Blocks = a.Time.UTC().Truncate(time.Microsecond), salted
	select {
	case r.queue <- a:
	default:
		r.dropped.Add(1)
	}
}

// Dropped counts the requests that a slow or failing disk kept out of the file.
func (r *Recorder) Dropped() int64 { return r.dropped.Load() }

// Err is the trouble with the last write, if there was any.
func (r *Recorder) Err() error {
	if err := r.trouble.Load(); err != nil {
		return *err
	}
	return nil
}

// Run writes until ctx ends, and then what is still queued. A failed write is
// reported by Err and does not stop it.
func (r *Recorder) Run(ctx context.Context) {
	const flushEvery, batchBytes = time.Second, minRecordBytes / 4
	var batch bytes.Buffer
	encoder := json.NewEncoder(&batch)
	add := func(a Arrival) {
		if encoder.Encode(a) != nil {
			r.dropped.Add(1)
		}
		if batch.Len() >= batchBytes {
			r.flush(&batch)
		}
	}
	ticker := time.NewTicker(flushEvery)
	defer ticker.Stop()
	for {
		select {
		case a := <-r.queue:
			add(a)
		case <-ticker.C:
			r.flush(&batch)
		case <-ctx.Done():
			for range len(r.queue) {
				add(<-r.queue)
			}
			r.flush(&batch)
			return
		}
	}
}

func (r *Recorder) flush(batch *bytes.Buffer) {
	if batch.Len() == 0 {
		return
	}
	err := r.write(batch.Bytes())
	if err != nil {
		err = fmt.Errorf("record a trace in %s: %w", r.path, err)
		r.dropped.Add(int64(bytes.Count(batch.Bytes(), []byte("\n"))))
	}
	r.trouble.Store(&err)
	batch.Reset()
}

// open is called for each write, so the operator may move the file away at any time.
func (r *Recorder) open() (*os.File, error) {
	return os.OpenFile(r.path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
}

func (r *Recorder) write(lines []byte) error {
	file, err := r.open()
	if err != nil {
		return err
	}
	defer file.Close()
	size, err := endOfLastLine(file)
	if err != nil {
		return err
	}
	if size+int64(len(lines)) > r.maxBytes {
		keep := max(r.maxBytes/2-int64(len(lines)), 0)
		return r.replace(io.NewSectionReader(file, max(size-keep, 0), min(keep, size)), lines)
	}
	_, err = file.Write(lines)
	return err
}

// endOfLastLine cuts off a line that a crash or a full disk left half written,
// and returns the file's size.
func endOfLastLine(file *os.File) (int64, error) {
	const longestLine = 32 << 10
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil || size == 0 {
		return 0, err
	}
	tail := make([]byte, min(size, longestLine))
	if _, err := file.ReadAt(tail, size-int64(len(tail))); err != nil {
		return 0, err
	}
	if torn := len(tail) - 1 - bytes.LastIndexByte(tail, '\n'); torn > 0 {
		size -= int64(torn)
		err = file.Truncate(size)
	}
	return size, err
}

// replace swaps in a file of the whole lines in kept, then the new ones. A
// reader sees the old file or the new one, never a mix.
func (r *Recorder) replace(kept io.Reader, lines []byte) error {
	next, err := os.OpenFile(r.path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	whole := bufio.NewReader(kept)
	_, _ = whole.ReadBytes('\n') // the rest of a line; an error comes again in the copy
	_, err = io.Copy(next, io.MultiReader(whole, bytes.NewReader(lines)))
	if err = errors.Join(err, next.Close()); err != nil {
		return errors.Join(err, os.Remove(next.Name()))
	}
	return os.Rename(next.Name(), r.path)
}
