package route

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"muster/internal/base/slo"
	"muster/internal/replica/pool"
	"muster/internal/replica/schedule"
	"muster/internal/replica/sim"
	"muster/internal/testkit"
)

const short = `"max_tokens":4`

func hangUp(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) }

func TestARequestThatDeliveredNothingIsRetriedElsewhere(t *testing.T) {
	for name, c := range map[string]struct {
		fields string
		first  script
		ending pool.Ending
	}{
		"a 500":                  {streamed, answerWith(500, `{"error":{"message":"CUDA"}}`), pool.Failed},
		"TGI's 424":              {short, answerWith(424, `{"error":"failed"}`), pool.Failed},
		"a full queue":           {short, answerWith(503, `{"error":"busy"}`), pool.Busy},
		"a 429":                  {streamed, answerWith(429, `{}`), pool.Busy},
		"TGI's overload event":   {streamed, answerWith(200, `data: {"error":{"message":"Model is overloaded","http_status_code":422}}`+"\n\n"), pool.Busy},
		"a draining gate":        {short, answerWith(503, `{}`, DrainingHeader, "1"), pool.MovedOff},
		"no answer":              {short, hangUp, pool.Cut},
		"half a reply":           {short, cutAfter(0, 60), pool.Cut},
		"only the role":          {streamed, cutAfter(1, 0), pool.Cut},
		"an aborted reply":       {short, answerWith(200, `{"choices":[{"message":{"content":"a"},"finish_reason":"abort"}]}`), pool.Failed},
		"half a reply, cleanly":  {short, answerWith(200, `{"choices":[{"mess`), pool.Failed},
		"an error after the 200": {streamed, answerWith(200, `data: {"error":{"code":500,"message":"x"}}`+"\n\n"), pool.Failed},
	} {
		t.Run(name, func(t *testing.T) {
			stage := newStage(t, 2, fast)
			// A retry needs no proof of continuation.
			g := startRouter(t, startPool(t, pool.Options{Settings: pool.Settings{NoContinuation: true}}, stage.urls...), Options{})
			want := g.post(stage.urls[0]+chatPath, chatBody(c.fields))
			hosts := make(chan string, 2)
			noting := func(play script) script {
				return func(w http.ResponseWriter, r *http.Request, engine http.Handler) {
					hosts <- r.Host
					play(w, r, engine)
				}
			}
			stage.next(noting(c.first), noting(func(w http.ResponseWriter, r *http.Request, engine http.Handler) { engine.ServeHTTP(w, r) }))
			got := g.post(chatPath, chatBody(c.fields))
			if first := <-hosts; !got.Whole() || got.Text() != want.Text() || strings.Count(got.body, `"role"`) != 1 || first == <-hosts {
				t.Errorf("got %d\n%s", got.status, got.body)
			}
			g.wantEndings(c.ending, pool.Whole)
			if r := g.record(); r.Retries != 1 || r.Continuations != 0 || r.Sample.Outcome != slo.Whole || r.Error != "" {
				t.Errorf("recorded %+v", r)
			}
		})
	}
}

func TestAClientsMistakeIsNeitherRetriedNorBlamed(t *testing.T) {
	stage := newStage(t, 2, fast)
	g := newRig(t, stage.urls...)
	for status, body := range map[int]string{
		400: `{"error":{"message":"too long","n_ctx":4096}}`,
		501: `{"error":{"message":"This server does not support embeddings."}}`,
		500: `{"error":{"code":500,"message":"[json.exception.type_error.302] type must be string"}}`,
	} {
		stage.always(answerWith(status, body))
		for range 5 {
			if got := g.post(chatPath, chatBody(streamed)); got.status != status || got.body != body || !g.record().ClientFault {
				t.Fatalf("got %d %s, want the engine's own %d", got.status, got.body, status)
			}
			g.wantEndings(pool.Rejected)
		}
	}
	stage.always(answerWith(500, `{"error":{"message":"parse error"}}`))
	g.post(chatPath, chatBody("\"user\":\"a raw\nline end\"")).wantError(t, 400, "invalid_json", "escape line ends")
	g.wantEndings(pool.Rejected)
	if status := g.pool.Status(); status.Serving != 2 || status.Counts.Ejections != 0 {
		t.Errorf("status %+v", status)
	}
}

func TestFullQueuesEverywhereGiveTheEnginesReplyAndEjectNobody(t *testing.T) {
	stage := newStage(t, 2, fast)
	g := newRig(t, stage.urls...)
	stage.always(answerWith(503, `{"error":"busy"}`))
	for range 8 {
		if got := g.post(chatPath, chatBody(short)); got.status != 503 || got.body != `{"error":"busy"}` || got.header.Get("Retry-After") == "" {
			t.Fatalf("got %d %v %s", got.status, got.header, got.body)
		}
	}
	if r := g.record(); g.pool.Serving() != 2 || r.Sample.Outcome != slo.Refused {
		t.Errorf("%d serving, recorded %+v", g.pool.Serving(), r)
	}
}

func TestAStaleConnectionIsNobodysFault(t *testing.T) {
	stage := newStage(t, 1, fast)
	g := newRig(t, stage.urls...)
	g.post(chatPath, chatBody(short))
	stage.next(func(w http.ResponseWriter, r *http.Request, engine http.Handler) { hangUp(w, r, engine) })
	if got := g.post(chatPath, chatBody(short)); !got.Whole() {
		t.Errorf("got %d %s", got.status, got.body)
	}
	g.wantEndings(pool.Whole, pool.Whole)
}

func TestARequestThatKillsReplicasIsNotGivenAThird(t *testing.T) {
	var urls []string
	for range 4 {
		urls = append(urls, sim.Start(t, sim.Options{Speed: 1000, Poison: "hemlock"}).URL)
	}
	g := newRig(t, urls...)
	for range 8 { // so that it finds kept connections, whose end could pass for staleness
		g.post(chatPath, chatBody(short))
	}
	got := g.post(chatPath, `{"messages":[{"role":"user","content":"hemlock"}]}`)
	got.wantError(t, 502, "answer_cut", "not given to a third")
	if got.header.Get("X-Should-Retry") != "false" || g.pool.Serving() != 2 {
		t.Errorf("headers %v, %d serving", got.header, g.pool.Serving())
	}
}

func TestOverloadIsRefusedWithRetryAfter(t *testing.T) {
	replica := sim.Start(t, sim.Options{})
	settings := pool.Settings{Schedule: schedule.Config{Concurrency: 1, MaxQueue: 1}}
	arrivals := make(chan string, 3)
	g := startRouter(t, startPool(t, pool.Options{Settings: settings}, replica.URL), Options{Arrived: func(pool string) { arrivals <- pool }})
	running := g.open(http.MethodPost, chatPath, chatBody(`"stream":true,"max_tokens":100000`))
	queued := make(chan *reply)
	go func() { queued <- g.post(chatPath, chatBody(short)) }()
	testkit.Eventually(t, "a request waits", func() bool { return g.pool.Status().Waiting == 1 })
	refused := g.post(chatPath, chatBody(short))
	refused.wantError(t, 429, "queue_full", "the queue is full")
	time.Sleep(2 * time.Millisecond) // so that the wait shows in whole milliseconds
	running.Body.Close()
	if got := <-queued; !got.Whole() || got.header.Get(WaitHeader) == "0" || refused.header.Get("Retry-After") == "" || len(arrivals) != 3 {
		t.Errorf("queued: %d %v; refused: %v; %d arrivals", got.status, got.header, refused.header, len(arrivals))
	}
}

func TestWithNoReplicaTheRouterSaysSo(t *testing.T) {
	g := startRouter(t, startPool(t, pool.Options{Settings: pool.Settings{NoReplicaWait: time.Millisecond}}), Options{})
	g.post(chatPath, chatBody(streamed)).wantError(t, 503, "no_replica", "no replica is serving")
	for _, path := range []string{"/health", "/v1/models"} {
		g.do(http.MethodGet, path, "").wantError(t, 503, "no_replica", "muster status")
	}
}

func TestAReplyTooLongToHoldIsRelayedAndItsCutShows(t *testing.T) {
	stage := newStage(t, 2, fast)
	g := startRouter(t, startPool(t, pool.Options{}, stage.urls...), Options{Limits: Limits{Reply: 100}})
	want := g.post(stage.urls[0]+chatPath, chatBody(short))
	if got := g.post(chatPath, chatBody(short)); !got.Whole() || got.Text() != want.Text() {
		t.Errorf("got %s", got.body)
	}
	stage.next(cutAfter(0, 200))
	if got := g.post(chatPath, chatBody(short)); got.readErr == nil {
		t.Errorf("a cut body looks complete: %s", got.body)
	}
	g.wantEndings(pool.Whole, pool.Cut)
}
