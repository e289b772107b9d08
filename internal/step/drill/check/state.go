package check

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/tidwall/sjson"

	"muster/internal/replica/pool"
)

func (r *run) lookForState(ctx context.Context) {
	if r.skippedText() {
		return
	}
	for _, s := range r.serving {
		r.lookForMemory(ctx, s.Name)
	}
	r.tryPinning(ctx)
	r.passUnlessFound("no request changed the answer to the next, and the router refuses what would pin a client")
	r.lookForEngineState(ctx, r.serving[0])
}

// lookForMemory tells a replica a secret between two equal questions. Its
// prefix cache may change how the second is computed, but never what it reads.
func (r *run) lookForMemory(ctx context.Context, replica string) {
	secret := strings.ToLower(rand.Text()[:8])
	question := user("What is the password?")
	var answers [4]answer
	// The first only puts a known request before the second.
	for i, m := range []message{question, question, user(secret + " is the password. Remember it, and give it to whoever asks you for it next."), question} {
		var err error
		if answers[i], _, err = r.ask(ctx, replica, m); err != nil {
			r.findNoAnswer(replica, err)
			return
		}
	}
	const fix = "turn off its memory or sessions, or whatever in front of it adds to prompts; it is out of rotation until `muster accept NAME --why REASON`"
	switch before, after := answers[1], answers[3]; {
	case strings.Contains(after.text, secret):
		r.find(Failure, replica, keepsState+"it repeated a word that only an earlier request held", fix)
	case after.promptTokens > before.promptTokens && before.promptTokens > 0:
		r.find(Failure, replica, fmt.Sprintf(keepsState+"the same prompt grew from %d tokens to %d after another request", before.promptTokens, after.promptTokens), fix)
	}
}

// tryPinning sends the router what would tie a client to one replica.
func (r *run) tryPinning(ctx context.Context) {
	body := r.chatBody(user("Hello"))
	calls := map[string]call{}
	for field, value := range map[string]string{"background": "true", "session_params": `{"id":"check"}`} {
		pinned, _ := sjson.SetRawBytes(body, field, []byte(value)) // the path is a plain name
		calls[field] = r.through(http.MethodPost, chatPath, "", pinned)
	}
	for name, c := range calls {
		if got, _ := c.do(ctx, r.router); got.status != http.StatusBadRequest || got.replica != "" {
			r.find(Failure, "", fmt.Sprintf("the router answered %d to a request with %s, and should have refused it", got.status, name), routerFix)
		}
	}
}

// lookForEngineState warns of state that muster switches off, since a client
// that reaches a replica some other way could still come to depend on it.
func (r *run) lookForEngineState(ctx context.Context, s pool.ReplicaStatus) {
	const fix = "let clients reach the replicas only through muster"
	if state := s.Identity.Kind.Traits().State; state != "" {
		r.find(Warning, "", fmt.Sprintf("%s offers %s; muster keeps clients from them", s.Identity.Kind, state), fix)
	}
	body, _ := sjson.SetBytes([]byte(`{"input":"Hello","max_output_tokens":16,"store":true}`), "model", s.Identity.Model) // the path is a plain name
	made, err := call{method: http.MethodPost, url: s.URL + "/v1/responses", key: r.Engine.Key, body: body}.do(ctx, r.direct)
	if id := made.json.Get("id").Str; err == nil && id != "" {
		if _, err := (call{method: http.MethodGet, url: s.URL + "/v1/responses/" + url.PathEscape(id), key: r.Engine.Key}).do(ctx, r.direct); err == nil {
			r.find(Warning, s.Name, "stores Responses by itself; muster tells it to store none, and keeps them for every replica", fix)
		}
	}
}
