package workload

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"muster/internal/base/invalid"
)

// recorded queues the arrivals, and runs a recorder only to write them.
func recorded(t *testing.T, path string, maxBytes int64, arrivals ...Arrival) *Recorder {
	t.Helper()
	r, err := NewRecorder(path, maxBytes)
	if err != nil {
		t.Fatal(err)
	}
	for _, a := range arrivals {
		r.Record(a)
	}
	ctx, stop := context.WithCancel(t.Context())
	stop()
	r.Run(ctx)
	return r
}

func steadyArrivals(n int) (arrivals []Arrival) {
	for i := range n {
		arrivals = append(arrivals, Arrival{morning.Add(time.Duration(i) * time.Second), i + 1, 5, nil})
	}
	return arrivals
}

func TestRecordingKeepsPrefixesButNotTheirHashes(t *testing.T) {
	path := filepath.Join(t.TempDir(), "trace.jsonl")
	recorded(t, path, 1<<20,
		Arrival{morning.Add(2 * time.Second), 250, 9, []uint64{7, 9}}, // written as they end, so out of order
		Arrival{morning, 250, 5, []uint64{7, 8}},
		Arrival{Time: morning.Add(time.Second)})
	recorded(t, path, 1<<20, Arrival{morning.Add(3 * time.Second), 250, 1, []uint64{7, 8}})
	trace, err := ReadTrace(path, ReadOptions{})
	if err != nil || trace.Format != "muster" || trace.BlockTokens != 100 || len(trace.Requests) != 3 {
		t.Fatalf("got %+v, %v", trace, err)
	}
	first, second, later := trace.Requests[0].Blocks, trace.Requests[1].Blocks, trace.Requests[2].Blocks
	if first[0] != second[0] || first[1] == second[1] || slices.Contains(first, 7) || later[0] == first[0] {
		t.Errorf("blocks %v, %v and, with another salt, %v", first, second, later)
	}
	if d, err := ReadDemand(t.Context(), path, ReadOptions{}); err != nil || d.Rows != 4 || d.Mean() != 1 {
		t.Errorf("got %+v, %v; want the refused request counted", d, err)
	}
}

func TestFullRecordingDropsItsOlderHalf(t *testing.T) {
	path := filepath.Join(t.TempDir(), "trace.jsonl")
	recorded(t, path, minRecordBytes, steadyArrivals(3000)...)
	trace, err := ReadTrace(path, ReadOptions{})
	if err != nil {
		t.Fatal(err)
	}
	info, _ := os.Stat(path)
	n := len(trace.Requests)
	if info.Size() > minRecordBytes || n < 300 || trace.Requests[0].InputTokens != 3001-n || trace.Requests[n-1].InputTokens != 3000 {
		t.Errorf("%d bytes hold %d requests, from number %d", info.Size(), n, trace.Requests[0].InputTokens)
	}
}

func TestRecordNeverWaitsForTheDisk(t *testing.T) {
	r := recorded(t, filepath.Join(t.TempDir(), "trace.jsonl"), 1<<20, steadyArrivals(recorderQueue+10)...)
	if r.Dropped() != 10 || r.Err() != nil {
		t.Errorf("dropped %d, with %v; want the 10 past the queue", r.Dropped(), r.Err())
	}
}

func TestRecorderReportsAFileItCannotWrite(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "gone")
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	r := recorded(t, filepath.Join(dir, "trace.jsonl"), 1<<20)
	if err := os.RemoveAll(dir); err != nil {
		t.Fatal(err)
	}
	r.Record(Arrival{Time: morning})
	ctx, stop := context.WithCancel(t.Context())
	stop()
	if r.Run(ctx); r.Err() == nil || r.Dropped() != 1 {
		t.Errorf("dropped %d, with %v", r.Dropped(), r.Err())
	}
}

func TestRecorderMendsATornLineAndSparesOtherFiles(t *testing.T) {
	path := saved(t, `{"time":"2024-03-20T08:59:59Z","input_tokens":1,"output_tokens":1,"prefix_ids":[]}`+"\n"+`{"time":"20`)
	recorded(t, path, 1<<20, steadyArrivals(2)...)
	if trace, err := ReadTrace(path, ReadOptions{}); err != nil || len(trace.Requests) != 3 {
		t.Errorf("got %+v, %v", trace, err)
	}
	if _, err := NewRecorder(saved(t, "my notes"), minRecordBytes); !invalid.Is(err) {
		t.Errorf("another file gave %v", err)
	}
}
