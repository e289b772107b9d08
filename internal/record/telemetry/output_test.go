package telemetry

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"muster/internal/base/invalid"
)

func scrape(tel *Telemetry) string {
	reply := httptest.NewRecorder()
	tel.Metrics().ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return reply.Body.String()
}

func TestMetricsFollowThePool(t *testing.T) {
	var state atomic.Pointer[PoolState]
	state.Store(&PoolState{Name: "chat", Waiting: 4, Capacity: 2, Ejections: 1, Replicas: []ReplicaState{{Name: "r1", State: "draining", InFlight: 3}}})
	tel, _ := start(t, Options{AccessLog: os.DevNull, State: func() []PoolState { return []PoolState{*state.Load()} }})
	late, stray := answered(1500*time.Millisecond), refused()
	late.Continuations, stray.Pool = 1, "no-such-pool"
	for _, r := range []*Request{answered(time.Second), late, refused(), stray} {
		tel.Observe(r)
	}

	text := scrape(tel)
	for _, line := range []string{
		`muster_requests_total{code="200",outcome="whole",pool="chat",replica="r1",route="/v1/chat/completions"} 2`,
		`muster_errors_total{error="queue_full",pool="chat"} 1`,
		`muster_errors_total{error="queue_full",pool=""} 1`,
		`muster_ttft_seconds_bucket{pool="chat",replica="r1",le="0.5"} 0`,
		`muster_ttft_seconds_bucket{pool="chat",replica="r1",le="1"} 1`,
		`muster_ttft_seconds_count{pool="chat",replica="r1"} 2`,
		`muster_target_missed_total{pool="chat",replica="r1"} 1`,
		`muster_output_tokens_total{pool="chat",replica="r1"} 102`,
		`muster_continuations_total{pool="chat",replica="r1"} 1`,
		`muster_replica_state{pool="chat",replica="r1",state="draining"} 1`,
		`muster_in_flight{pool="chat",replica="r1"} 3`,
		`muster_queue_length{pool="chat"} 4`,
		`muster_ejections_total{pool="chat"} 1`,
	} {
		if !strings.Contains(text, line+"\n") {
			t.Errorf("no line %s", line)
		}
	}
	if problems, err := promlint.New(strings.NewReader(text)).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("lint: %v, %v", problems, err)
	}

	state.Store(&PoolState{Name: "chat"})
	if strings.Contains(scrape(tel), `"r1"`) {
		t.Error("a removed replica keeps its series")
	}
}

func TestAccessLogHasOneLineARequest(t *testing.T) {
	path := filepath.Join(t.TempDir(), "access.log")
	tel, stop := start(t, Options{AccessLog: path})
	r := answered(250 * time.Millisecond)
	r.ID = "from\n\"the\" client"
	tel.Observe(r)
	stop()

	var line struct {
		ID      string  `json:"request_id"`
		Replica string  `json:"replica"`
		Wait    float64 `json:"wait_s"`
	}
	text, _ := os.ReadFile(path)
	if err := json.Unmarshal(text, &line); err != nil || line.ID != r.ID || line.Replica != "r1" || line.Wait != 0.003 || bytes.Count(text, []byte("\n")) != 1 {
		t.Errorf("got %s, %v", text, err)
	}
	if _, err := New(Options{AccessLog: filepath.Join(path, "below-a-file")}); !invalid.Is(err) {
		t.Errorf("a log that cannot be written gave %v", err)
	}
}

func TestAccessLogIsBoundedInMemoryAndOnDisk(t *testing.T) {
	path := filepath.Join(t.TempDir(), "access.log")
	log, err := newAccessLog(path)
	if err != nil {
		t.Fatal(err)
	}
	log.rotateAt = 1 << 20
	for range 5 {
		_, _ = log.Write(make([]byte, maxPendingLog/4))
	}
	log.flush()
	log.add(refused())
	log.flush()
	older, _ := os.ReadFile(path + ".1")
	newer, _ := os.ReadFile(path)
	if log.dropped.Load() != 1 || len(older) != maxPendingLog || !bytes.HasPrefix(newer, []byte("{")) {
		t.Errorf("dropped %d, and wrote %d then %d bytes", log.dropped.Load(), len(older), len(newer))
	}
}

func TestSpanSitsBetweenTheClientAndTheEngine(t *testing.T) {
	received := make(chan *tracepb.Span, 8)
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var export collectorpb.ExportTraceServiceRequest
		body, _ := io.ReadAll(r.Body)
		if err := proto.Unmarshal(body, &export); err != nil || r.URL.Path != "/v1/traces" {
			t.Errorf("%s: %v", r.URL.Path, err)
			return
		}
		for _, span := range export.ResourceSpans[0].ScopeSpans[0].Spans {
			received <- span
		}
	}))
	defer collector.Close()
	tel, stop := start(t, Options{OTLPEndpoint: collector.URL, OTLPSample: 0})

	const client = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	traced, unsampled := answered(time.Second), answered(time.Second)
	traced.ClientTraceparent, traced.Traceparent = client, tel.Traceparent(client)
	unsampled.Traceparent = tel.Traceparent("malformed")
	tel.Observe(traced)
	tel.Observe(unsampled)
	stop()

	if len(received) != 1 || !parseTraceparent(unsampled.Traceparent).IsValid() {
		t.Fatalf("%d spans, with troubles %q; the unsampled request carried %q", len(received), tel.Troubles(), unsampled.Traceparent)
	}
	span := <-received
	header := func(id []byte) string {
		return "00-" + hex.EncodeToString(span.TraceId) + "-" + hex.EncodeToString(id) + "-01"
	}
	if header(span.ParentSpanId) != client || header(span.SpanId) != traced.Traceparent || span.EndTimeUnixNano-span.StartTimeUnixNano != 2e9 {
		t.Errorf("the engine was told %s, and the span is %v", traced.Traceparent, span)
	}
	if off, _ := start(t, Options{}); off.Traceparent(client) != client {
		t.Error("with spans off, the client's traceparent is not passed on")
	}
}
