package route

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"muster/internal/record/store"
	"muster/internal/replica/engine"
	"muster/internal/replica/pool"
	"muster/internal/replica/sim"
	"muster/internal/step/route/keys"
)

// dial sends raw bytes to the router.
func (g *rig) dial(text string) net.Conn {
	g.t.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(g.url, "http://"))
	if err == nil {
		_, err = io.WriteString(conn, text)
	}
	if err != nil {
		g.t.Fatal(err)
	}
	return conn
}

func (g *rig) raw(text string) *reply {
	g.t.Helper()
	conn := g.dial(text)
	defer conn.Close()
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		g.t.Fatal(err)
	}
	defer response.Body.Close()
	return readReply(response, "")
}

type received struct {
	*http.Request
	body string
}

// listen makes the stage answer briefly, and hand over what it got.
func (s *stage) listen() <-chan received {
	got := make(chan received, 10)
	s.always(func(w http.ResponseWriter, r *http.Request, engine http.Handler) {
		body, _ := io.ReadAll(r.Body)
		got <- received{r, string(body)}
		answerWith(200, `{"choices":[{"finish_reason":"stop"}]}`, "X-Engine", "own", "Access-Control-Allow-Origin", "*")(w, r, engine)
	})
	return got
}

func TestBodiesAndHeadersSurviveAndSecretsDoNot(t *testing.T) {
	stage := newStage(t, 1, sim.Options{Speed: 1000, APIKey: "engine-key"})
	p := startPool(t, pool.Options{Connect: connectWith(engine.Options{Key: "engine-key"})}, stage.urls...)
	g := startRouter(t, p, Options{
		Backends:    []Backend{{Pool: p.Pool, EngineKey: "engine-key"}},
		Traceparent: func(client string) string { return "child of " + client },
	})
	heard := stage.listen()
	body := `{ "unknown" : [1.50, 1e400, {"x":"\u00e9"}],"image":"` + strings.Repeat("A", 6<<20) + `", "messages":[] }`
	got := g.post(chatPath+"?v=1", body, "Authorization", "Bearer secret", "X-Api-Key", "secret", "Cookie", "secret",
		"Origin", "http://elsewhere.test", "X-Tenant", "t", "Traceparent", "theirs", RequestIDHeader, "id-1", ReplicaHeader, "r9")
	r := <-heard
	if r.body != body || r.URL.String() != chatPath+"?v=1" || "http://"+r.Host != stage.urls[0] || strings.Contains(fmt.Sprint(r.Header), "secret") {
		t.Errorf("the engine got %s at %s with %v", r.URL, r.Host, r.Header)
	}
	for name, want := range map[string]string{
		"Authorization": "Bearer engine-key", "X-Tenant": "t", "Traceparent": "child of theirs", RequestIDHeader: "id-1",
		"Origin": "", "Accept-Encoding": "", ReplicaHeader: "",
	} {
		if r.Header.Get(name) != want {
			t.Errorf("the engine got %s: %q, want %q", name, r.Header.Get(name), want)
		}
	}
	for name, want := range map[string]string{"X-Engine": "own", ReplicaHeader: "r0", RequestIDHeader: "id-1", "Access-Control-Allow-Origin": ""} {
		if got.header.Get(name) != want {
			t.Errorf("the client got %s: %q, want %q", name, got.header.Get(name), want)
		}
	}
}

func TestBadRequestsAreRefusedBeforeAnyEngine(t *testing.T) {
	replica := sim.Start(t, fast)
	g := startRouter(t, startPool(t, pool.Options{}, replica.URL), Options{Limits: Limits{Body: 4096, ClientTimeout: time.Second}})
	for _, path := range []string{"/slots", "/metrics", "/sim/faults", "/v1/load_lora_adapter", "/v1/chat/completions/../../sleep"} {
		g.post(path, "{}").wantError(t, 404, "unknown_route", "POST /v1/chat/completions")
	}
	g.do(http.MethodGet, chatPath, "").wantError(t, 405, "wrong_method", "takes POST")
	g.do(http.MethodDelete, "/v1/models/sim", "").wantError(t, 405, "wrong_method", "takes GET")
	g.post(chatPath, `{"messages": [`).wantError(t, 400, "invalid_json", "ends at byte 14")
	g.post(chatPath, chatBody(`"session_params":{"id":"c"}`)).wantError(t, 400, "pins_replica", "send the whole conversation")
	g.post(chatPath, chatBody(`"chat_template":"x"`)).wantError(t, 400, "privileged_field", "--allow-field")
	g.post(chatPath, "x", "Content-Encoding", "br").wantError(t, 415, "compressed_body", "uncompressed")
	g.post(chatPath, "{}", "Origin", "http://elsewhere.test", "Content-Type", "text/plain").wantError(t, 403, "origin_not_allowed", "--cors")

	const head = "POST " + chatPath + " HTTP/1.1\r\nHost: x\r\n"
	g.raw(head+"Content-Length: 99999999999\r\n\r\n").wantError(t, 413, "body_too_large", "4096 bytes")
	g.raw(head+"Transfer-Encoding: chunked\r\n\r\n1001\r\n"+strings.Repeat(" ", 4097)+"\r\n0\r\n\r\n").wantError(t, 413, "body_too_large", "--max-body")
	g.raw(head+"Content-Length: 100\r\n\r\n{").wantError(t, 408, "slow_sender", "after 1 bytes")
	if got := g.raw(head + "X-Long: " + strings.Repeat("a", 70<<10) + "\r\n\r\n"); got.status != 431 {
		t.Errorf("long headers: %d", got.status)
	}
	if stats := replica.Stats(); stats.Seen != 0 || stats.Admin != 0 {
		t.Errorf("the engine saw %+v", stats)
	}

	g.SetBackends([]Backend{{Pool: g.pool.Pool, AllowFields: []string{"chat_template"}}})
	if got := g.post(chatPath, chatBody(short+`,"chat_template":"x"`)); !got.Whole() {
		t.Errorf("an allowed field: %s", got.body)
	}
}

func TestAQuietStreamOutlivesTheClientTimeout(t *testing.T) {
	stage := newStage(t, 1, fast)
	const timeout = 300 * time.Millisecond
	stage.always(func(w http.ResponseWriter, r *http.Request, engine http.Handler) {
		answerWith(200, textEvent("a"))(w, r, engine)
		time.Sleep(3 * timeout)
		send(w, finishEvent)
	})
	g := startRouter(t, startPool(t, pool.Options{}, stage.urls...), Options{Limits: Limits{ClientTimeout: timeout}})
	if got := g.post(chatPath, chatBody(streamed)); !got.Whole() || got.readErr != nil {
		t.Errorf("got (%v) %s", got.readErr, got.body)
	}
}

func TestRequestsGoToThePoolOfTheirModel(t *testing.T) {
	big, small := newStage(t, 1, sim.Options{Speed: 1000, Model: "big"}), newStage(t, 1, sim.Options{Speed: 1000, Model: "small"})
	a, b := startPool(t, pool.Options{Name: "a"}, big.urls...), startPool(t, pool.Options{Name: "b"}, small.urls...)
	g := startRouter(t, a, Options{})
	heardBig, heardSmall := big.listen(), small.listen()
	if g.post(chatPath, `{"model":"anything"}`); (<-heardBig).body != `{"model":"anything"}` {
		t.Error("a single pool did not get the name as it was sent")
	}
	if own, got := g.do(http.MethodGet, big.urls[0]+modelsPath, ""), g.do(http.MethodGet, modelsPath, ""); varying.ReplaceAllString(got.body, "") != varying.ReplaceAllString(own.body, "") {
		t.Errorf("a single pool lists %s, its engine %s", got.body, own.body)
	}

	g.SetBackends([]Backend{{Pool: a.Pool}, {Pool: b.Pool, Aliases: []string{"org/mini"}}})
	for name, heard := range map[string]<-chan received{"big": heardBig, "small": heardSmall, "org/mini": heardSmall} {
		if got := g.post(chatPath, `{"model": "`+name+`"}`); got.status != 200 || len(heard) != 1 {
			t.Fatalf("%s: %d %s", name, got.status, got.body)
		}
		if body := (<-heard).body; body != `{"model": "`+strings.Replace(name, "org/mini", "small", 1)+`"}` {
			t.Errorf("%s: the engine got %s", name, body)
		}
	}
	g.post(chatPath, `{"model":"other"}`).wantError(t, 404, "model_not_found", "choose from big, org/mini, small")
	g.post(chatPath, `{}`).wantError(t, 400, "model_missing", "choose from big")
	if got := gjson.Get(g.do(http.MethodGet, modelsPath, "").body, "data.#.id").Raw; got != `["big","small","org/mini"]` {
		t.Errorf("models %s", got)
	}
	if got := g.do(http.MethodGet, modelsPath+"/org/mini", ""); gjson.Get(got.body, "id").Str != "org/mini" {
		t.Errorf("one model: %s", got.body)
	}
}

// claiming is an engine that says it is something else.
type claiming struct {
	pool.Engine
	identity engine.Identity
}

func (c claiming) Identify(context.Context) (engine.Identity, error) { return c.identity, nil }

func TestAdaptersAreRoutedAndAStrictEngineGetsNoUnknownName(t *testing.T) {
	id := engine.Identity{Kind: engine.VLLM, Model: "base", Models: []string{"base", "sql"}, Adapters: []string{"sql"}}
	connect := func(url string) pool.Engine { return claiming{engine.NewClient(url, engine.Options{}), id} }
	g := startRouter(t, startPool(t, pool.Options{Connect: connect}, sim.Start(t, fast).URL), Options{})
	if got := g.post(chatPath, strings.Replace(chatBody(short), "sim", "sql", 1)); !got.Whole() {
		t.Errorf("an adapter: %s", got.body)
	}
	g.post(chatPath, chatBody(short)).wantError(t, 404, "model_not_found", "choose from base, sql")
}

func TestKeysAreCheckedAndOnlyMustersOwnMayPin(t *testing.T) {
	s, err := store.Open(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	issue := func(grant keys.Grant) string {
		grant.Scopes = []keys.Scope{keys.Infer}
		issued, err := keys.CreateToken(t.Context(), s, store.Muster, "", grant)
		if err != nil {
			t.Fatal(err)
		}
		return issued.Secret
	}
	limited, elsewhere := issue(keys.Grant{Name: "app", Rate: 0.001}), issue(keys.Grant{Name: "other", Pool: "other"})
	guard, err := keys.Open(t.Context(), keys.Options{Store: s})
	if err != nil {
		t.Fatal(err)
	}
	g := startRouter(t, startPool(t, pool.Options{}, newStage(t, 2, fast).urls...), Options{Guard: guard})
	for range 3 {
		got := g.post(chatPath, chatBody(short), "Authorization", "Bearer "+guard.SyntheticKey(), ReplicaHeader, "r1")
		if got.header.Get(ReplicaHeader) != "r1" || !g.record().Synthetic {
			t.Errorf("pinned: %d %v", got.status, got.header)
		}
	}
	if got := g.post(chatPath, chatBody(short), "X-Api-Key", limited, ReplicaHeader, "none"); !got.Whole() || g.record().Caller != "app" {
		t.Errorf("with a key: %d %s", got.status, got.body)
	}
	g.post(chatPath, chatBody(short), "Authorization", "bearer "+limited).wantError(t, 429, "rate_limited", "key app")
	g.post(chatPath, chatBody(short), "X-Api-Key", elsewhere).wantError(t, 403, "wrong_pool", "only for pool other")
	g.post(chatPath, chatBody(short)).wantError(t, 401, "invalid_api_key", "Bearer")
	g.do(http.MethodGet, modelsPath, "", "X-Api-Key", "wrong").wantError(t, 401, "invalid_api_key", "not known")
	if got := g.do(http.MethodGet, "/health", ""); got.status != 200 {
		t.Errorf("health without a key: %d", got.status)
	}
}

func TestCORSIsOnlyForTheOriginsAllowed(t *testing.T) {
	g := startRouter(t, startPool(t, pool.Options{}, sim.Start(t, fast).URL), Options{CORS: []string{"https://app.test"}})
	got := g.do(http.MethodOptions, chatPath, "", "Origin", "https://app.test", "Access-Control-Request-Headers", "authorization")
	if got.status != 204 || got.header.Get("Access-Control-Allow-Headers") != "authorization" {
		t.Errorf("preflight: %d %v", got.status, got.header)
	}
	if got = g.post(chatPath, chatBody(streamed), "Origin", "https://app.test"); got.header.Get("Access-Control-Allow-Origin") != "https://app.test" {
		t.Errorf("request: %v", got.header)
	}
	g.do(http.MethodOptions, chatPath, "", "Origin", "https://elsewhere.test").wantError(t, 403, "origin_not_allowed", "elsewhere.test")
}

func TestTLSOnBothSidesWithHTTP2ToTheClient(t *testing.T) {
	stage := new(stage)
	var urls []string
	var server *httptest.Server
	for range 2 {
		server = httptest.NewTLSServer(stage.handler(sim.Start(t, fast).Server))
		t.Cleanup(server.Close)
		urls = append(urls, server.URL)
	}
	trust := server.Client().Transport.(*http.Transport).TLSClientConfig
	p := startPool(t, pool.Options{Connect: connectWith(engine.Options{TLS: trust.Clone()})}, urls...)
	g := startRouter(t, p, Options{Backends: []Backend{{Pool: p.Pool, TLS: trust.Clone()}}, TLS: &tls.Config{Certificates: server.TLS.Certificates}})
	g.url, g.client.Transport = "https"+strings.TrimPrefix(g.url, "http"), &http.Transport{TLSClientConfig: trust.Clone(), ForceAttemptHTTP2: true}
	want := g.post(chatPath, chatBody(streamed))
	stage.next(cutAfter(2, 0))
	response := g.open(http.MethodPost, chatPath, chatBody(streamed))
	defer response.Body.Close()
	if readReply(response, "").wantSameAnswer(t, want); response.ProtoMajor != 2 {
		t.Errorf("spoke %s", response.Proto)
	}
}

func TestShutdownWaitsForStreamsThenEndsThemWithAnError(t *testing.T) {
	g := newRig(t, sim.Start(t, slow).URL)
	ending, endless := g.open(http.MethodPost, chatPath, chatBody(long)), g.open(http.MethodPost, chatPath, chatBody(`"stream":true,"max_tokens":100000`))
	defer ending.Body.Close()
	defer endless.Body.Close()
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error)
	go func() { result <- g.Shutdown(ctx) }()
	if got := readReply(ending, ""); !got.Whole() {
		t.Errorf("during the wait: %s", got.body)
	}
	cancel()
	readReply(endless, "").wantErrorEvent(t, "the router is stopping")
	if <-result == nil {
		t.Error("Shutdown did not report the cut")
	}
}

func TestAClientThatSendsItsWholeBodyFirstStillHearsThatItIsTooLarge(t *testing.T) {
	g := startRouter(t, startPool(t, pool.Options{}, newStage(t, 1, fast).urls...), Options{Limits: Limits{Body: 4096}})
	const head = "POST " + chatPath + " HTTP/1.1\r\nHost: x\r\nContent-Length: 16777216\r\n\r\n"
	g.raw(head+strings.Repeat(" ", 16<<20)).wantError(t, 413, "body_too_large", "--max-body")
}
