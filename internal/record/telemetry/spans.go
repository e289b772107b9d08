package telemetry

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"muster/internal/base/invalid"
	"muster/internal/base/slo"
)

const maxPendingSpans = 4096

// spans makes each request's span after it has ended, away from the data path.
// All that a request pays for is the ids in its traceparent and a copy of its record.
type spans struct {
	endpoint string
	version  string
	sample   float64
	pending  chan Request
	dropped  atomic.Uint64
	trouble  trouble
}

func newSpans(options Options) (*spans, error) {
	endpoint, err := url.Parse(options.OTLPEndpoint)
	if err != nil || endpoint.Host == "" {
		return nil, invalid.Errorf("the OTLP endpoint is not a URL; write it like http://collector:4318")
	}
	if strings.Trim(endpoint.Path, "/") == "" {
		endpoint.Path = "/v1/traces"
	}
	return &spans{
		endpoint: endpoint.String(), version: options.Version, sample: options.OTLPSample,
		pending: make(chan Request, maxPendingSpans),
	}, nil
}

// Traceparent returns the header to send to the engine, given the client's,
// which may be empty. With spans on it names muster's own span, in the client's
// trace if there is one; otherwise it is the client's.
func (t *Telemetry) Traceparent(client string) string {
	if t.spans == nil {
		return client
	}
	parent := parseTraceparent(client)
	traceID, flags := parent.TraceID(), parent.TraceFlags()
	if !parent.IsValid() {
		binary.BigEndian.PutUint64(traceID[:8], rand.Uint64()|1)
		binary.BigEndian.PutUint64(traceID[8:], rand.Uint64())
		flags = flags.WithSampled(rand.Float64() < t.spans.sample)
	}
	return fmt.Sprintf("00-%s-%016x-%s", traceID, rand.Uint64()|1, flags)
}

func parseTraceparent(header string) trace.SpanContext {
	if header == "" {
		return trace.SpanContext{}
	}
	ctx := propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{"traceparent": header})
	return trace.SpanContextFromContext(ctx)
}

func (s *spans) add(r *Request) {
	if !parseTraceparent(r.Traceparent).IsSampled() {
		return
	}
	kept := *r
	kept.Blocks = nil
	select {
	case s.pending <- kept:
	default:
		s.dropped.Add(1)
	}
}

func (s *spans) run(ctx context.Context) {
	exporter, err := otlptracehttp.New(context.WithoutCancel(ctx), otlptracehttp.WithEndpointURL(s.endpoint))
	if err != nil {
		s.trouble.set(err)
		return
	}
	batch := &batch{}
	// OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES win; of a malformed one, what can be read is kept.
	service, _ := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", "muster"), attribute.String("service.version", s.version)),
		resource.WithFromEnv())
	tracer := sdktrace.NewTracerProvider(sdktrace.WithResource(service), sdktrace.WithSampler(sdktrace.AlwaysSample()),
		sdktrace.WithIDGenerator(batch), sdktrace.WithSpanProcessor(batch)).Tracer("muster")
	every(ctx, 500*time.Millisecond, func(ctx context.Context, last bool) {
		for range len(s.pending) {
			batch.record(tracer, <-s.pending)
		}
		s.export(ctx, exporter, batch)
		if last {
			_ = exporter.Shutdown(ctx) // nothing is left to send
		}
	})
}

func (s *spans) export(ctx context.Context, exporter *otlptrace.Exporter, b *batch) {
	if len(b.ended) == 0 {
		return
	}
	err := exporter.ExportSpans(ctx, b.ended)
	if s.trouble.set(err); err != nil {
		s.dropped.Add(uint64(len(b.ended)))
	}
	b.ended = nil
}

// batch gathers spans for one export. As the SDK's source of ids, it gives each
// span those that the engine was already told.
type batch struct {
	next  trace.SpanContext
	ended []sdktrace.ReadOnlySpan
}

func (b *batch) record(tracer trace.Tracer, r Request) {
	b.next = parseTraceparent(r.Traceparent)
	ctx := trace.ContextWithRemoteSpanContext(context.Background(), parseTraceparent(r.ClientTraceparent))
	_, span := tracer.Start(ctx, r.Route, trace.WithSpanKind(trace.SpanKindServer), trace.WithTimestamp(r.Arrived), trace.WithAttributes(
		attribute.String("http.route", r.Route),
		attribute.Int("http.response.status_code", r.Status),
		attribute.Int("gen_ai.usage.input_tokens", r.Sample.InputTokens),
		attribute.Int("gen_ai.usage.output_tokens", r.Sample.OutputTokens),
		attribute.String("muster.request_id", strings.ToValidUTF8(r.ID, "?")),
		attribute.String("muster.pool", r.Pool),
		attribute.String("muster.replica", r.Replica),
		attribute.String("muster.caller", r.Caller),
		attribute.String("muster.outcome", r.outcome()),
		attribute.Bool("muster.synthetic", r.Synthetic),
		attribute.Float64("muster.wait_s", r.Wait.Seconds()),
		attribute.Int("muster.retries", r.Retries),
		attribute.Int("muster.continuations", r.Continuations),
	))
	if r.Stream && r.Sample.TTFT > 0 {
		span.AddEvent("first token", trace.WithTimestamp(r.Arrived.Add(r.Sample.TTFT)))
	}
	if r.Sample.Outcome != slo.Whole && !r.ClientFault {
		span.SetAttributes(attribute.String("error.type", r.Error))
		span.SetStatus(codes.Error, r.Error)
	}
	span.End(trace.WithTimestamp(r.Arrived.Add(r.Sample.E2E)))
}

func (b *batch) NewIDs(context.Context) (trace.TraceID, trace.SpanID) {
	return b.next.TraceID(), b.next.SpanID()
}
func (b *batch) NewSpanID(context.Context, trace.TraceID) trace.SpanID { return b.next.SpanID() }
func (b *batch) OnEnd(span sdktrace.ReadOnlySpan)                      { b.ended = append(b.ended, span) }
func (*batch) OnStart(context.Context, sdktrace.ReadWriteSpan)         {}
func (*batch) ForceFlush(context.Context) error                        { return nil }
func (*batch) Shutdown(context.Context) error                          { return nil }
