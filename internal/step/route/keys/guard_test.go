package keys

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/unit"
	"muster/internal/record/store"
)

var alice = store.Actor{Credential: store.Owner, Declared: "alice"}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newGuard(t testing.TB) *Guard {
	dir := t.TempDir()
	s := must(store.Open(t.Context(), dir))
	t.Cleanup(func() { s.Close() })
	return must(Open(t.Context(), Options{Store: s, Dir: dir, Listen: "127.0.0.1:8080"}))
}

func create(t testing.TB, g *Guard, grant Grant) string {
	if grant.Scopes == nil {
		grant.Scopes = []Scope{Infer}
	}
	return must(g.CreateToken(t.Context(), alice, "", grant)).Secret
}

// wantAdmit checks a caller's name, or the error if want is one.
func wantAdmit(t *testing.T, g *Guard, secret string, want any) {
	t.Helper()
	caller, release, err := g.Admit(secret)
	release()
	if refusal, ok := want.(error); ok && !errors.Is(err, refusal) || !ok && (err != nil || caller.Name != want) {
		t.Errorf("Admit = %+v, %v; want %v", caller, err, want)
	}
}

func TestLoopbackIsOpenUntilAnInferenceKeyExistsAndThenForGood(t *testing.T) {
	g := newGuard(t)
	reader := create(t, g, Grant{Name: "tv", Scopes: []Scope{Read}})
	create(t, g, Grant{Name: "root", Scopes: []Scope{Admin}})
	for _, secret := range []string{"", "sk-placeholder", reader} {
		wantAdmit(t, g, secret, Anonymous)
	}
	key := create(t, g, Grant{Name: "app", Priority: 3, Pool: "chat"})
	wantAdmit(t, g, "", ErrMissing)
	wantAdmit(t, g, "sk-placeholder", ErrUnknown)
	wantAdmit(t, g, reader, ErrForbidden)
	wantAdmit(t, g, g.OwnerKey(), store.Owner)
	if c := must(g.Caller(key)); c.Priority != 3 || !c.MayUse("chat") || c.MayUse("other") || c.Synthetic || !must(g.Caller(g.SyntheticKey())).Synthetic {
		t.Errorf("caller %+v", c)
	}
	must(g.RevokeToken(t.Context(), alice, "", "app"))
	wantAdmit(t, g, key, ErrUnauthorized)
	wantAdmit(t, must(Open(t.Context(), g.options)), "", ErrMissing)
}

func TestBeyondLoopbackNeedsAKeyOrTheFlag(t *testing.T) {
	g := newGuard(t)
	options := g.options
	for _, options.Listen = range []string{":8080", "0.0.0.0:8080", "[::]:8080", "gpu7:8080"} {
		if _, err := Open(t.Context(), options); !invalid.Is(err) || !strings.Contains(err.Error(), "--allow-anonymous") {
			t.Errorf("%s with no key: %v", options.Listen, err)
		}
	}
	key, gone := create(t, g, Grant{Name: "app"}), create(t, g, Grant{Name: "old"})
	must(g.RevokeToken(t.Context(), alice, "", "old"))
	wantAdmit(t, must(Open(t.Context(), options)), "", ErrMissing)

	options.AllowAnonymous = true
	open := must(Open(t.Context(), options))
	wantAdmit(t, open, "", Anonymous)
	wantAdmit(t, open, key, "app")
	wantAdmit(t, open, gone, ErrUnauthorized)
}

func TestRequireKeyStartsClosedAndTakesTheFirstKey(t *testing.T) {
	for _, listen := range []string{"0.0.0.0:8080", "127.0.0.1:8080"} {
		options := newGuard(t).options
		options.Listen, options.RequireKey = listen, true
		g := must(Open(t.Context(), options))
		wantAdmit(t, g, "", ErrMissing)
		wantAdmit(t, g, "any", ErrUnknown)
		wantAdmit(t, g, create(t, g, Grant{Name: "app"}), "app")

		options.AllowAnonymous = true
		wantAdmit(t, must(Open(t.Context(), options)), "", Anonymous)
	}
}

func TestTheConcurrencyLimitHoldsInARaceAndAcrossARefresh(t *testing.T) {
	g := newGuard(t)
	key := create(t, g, Grant{Name: "app", Concurrency: 3})
	releases := make(chan func(), 50)
	var refused atomic.Int32
	var wg sync.WaitGroup
	for range cap(releases) {
		wg.Go(func() {
			if _, release, err := g.Admit(key); err == nil {
				releases <- release
			} else if _, ok := errors.AsType[*LimitError](err); ok {
				refused.Add(1)
			}
		})
	}
	wg.Wait()
	if err := g.Refresh(t.Context()); err != nil || len(releases) != 3 || refused.Load() != 47 {
		t.Fatalf("%d admitted and %d refused; refresh: %v", len(releases), refused.Load(), err)
	}
	if _, _, err := g.Admit(key); err == nil {
		t.Error("a refresh forgot the requests in flight")
	}
	(<-releases)()
	wantAdmit(t, g, key, "app")
}

func TestTheRateLimitSaysWhenToComeBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t)
		key, other := create(t, g, Grant{Name: "app", Rate: 2, Concurrency: 1}), create(t, g, Grant{Name: "other", Rate: 2})
		for range 2 * burstSeconds {
			wantAdmit(t, g, key, "app")
		}
		_, _, err := g.Admit(key)
		limit, ok := errors.AsType[*LimitError](err)
		if !ok || limit.RetryAfter != 500*time.Millisecond || !strings.Contains(limit.Error(), "120/min") {
			t.Fatalf("past the burst: %+v", err)
		}
		wantAdmit(t, g, other, "other")
		time.Sleep(limit.RetryAfter)
		wantAdmit(t, g, key, "app") // so the refusal kept no place under the concurrency limit
	})
}

func TestAnotherRouterFollowsTheStoreAndOutlastsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		here := newGuard(t)
		there := must(Open(t.Context(), here.options))
		ctx, stop := context.WithCancel(t.Context())
		var wg sync.WaitGroup
		wg.Go(func() { _ = there.Run(ctx) })
		defer wg.Wait()
		defer stop()

		kept, revoked := create(t, here, Grant{Name: "kept", ExpiresIn: unit.Seconds(time.Minute)}), create(t, here, Grant{Name: "revoked"})
		time.Sleep(refreshEvery + time.Millisecond)
		wantAdmit(t, there, revoked, "revoked")
		must(here.RevokeToken(ctx, alice, "", "revoked"))
		time.Sleep(refreshEvery)
		wantAdmit(t, there, revoked, ErrUnauthorized)

		here.options.Store.Close()
		time.Sleep(30 * time.Second)
		wantAdmit(t, there, kept, "kept")
		wantAdmit(t, there, "", ErrMissing)
		time.Sleep(30 * time.Second)
		wantAdmit(t, there, kept, ErrUnauthorized)
	})
}

func TestLinksWorkOnceAndSessionsEndWithTheirToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGuard(t)
		bob := Visitor{must(g.Identify(create(t, g, Grant{Name: "bob", Scopes: []Scope{Operate}}))), "Bob"}
		code, late := g.NewLinkCode(bob), g.NewLinkCode(bob)
		if v := must(g.Redeem(code)); v.Name != "bob" || v.Declared != "Bob" || v.Has(Admin) {
			t.Errorf("the link signs in as %+v", v)
		}
		owners, first := g.NewSession(Owner("")), g.NewSession(bob)
		time.Sleep(LinkLife)
		var bobs string
		for range maxPasses {
			bobs = g.NewSession(bob)
		}
		must(g.Session(bobs))
		must(g.Session(owners))
		refused := func(what string, find func(string) (Visitor, error), secret string) {
			if _, err := find(secret); !errors.Is(err, ErrUnauthorized) {
				t.Errorf("%s: %v", what, err)
			}
		}
		refused("a used link", g.Redeem, code)
		refused("a late link", g.Redeem, late)
		refused("the oldest of too many sessions", g.Session, first)
		must(g.RevokeToken(t.Context(), alice, "", "bob"))
		create(t, g, Grant{Name: "bob", Scopes: []Scope{Admin}})
		refused("the session of a revoked token whose name is in use again", g.Session, bobs)
		time.Sleep(SessionLife)
		refused("an old session", g.Session, owners)
	})
}

func TestOnlyTheOwnersFileHoldsASecret(t *testing.T) {
	g := newGuard(t)
	secret := create(t, g, Grant{Name: "app"})
	must(g.options.Store.AddNote(t.Context(), alice, "", store.Note{Text: "pasted " + secret + " and " + g.OwnerKey()}))
	for _, file := range must(os.ReadDir(g.options.Dir)) {
		content := string(must(os.ReadFile(filepath.Join(g.options.Dir, file.Name()))))
		if strings.Contains(content, secret) || strings.Contains(content, g.OwnerKey()) != (file.Name() == OwnerFile) || must(file.Info()).Mode() != 0o600 {
			t.Errorf("%s holds the wrong secrets, or is not private", file.Name())
		}
	}
	if again := must(OwnerSecret(g.options.Dir)); again != g.OwnerKey() {
		t.Error("the owner's credential changed")
	}
	if err := os.WriteFile(filepath.Join(g.options.Dir, OwnerFile), []byte("\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(t.Context(), g.options); err == nil {
		t.Error("an empty owner's credential was accepted")
	}
}

func TestBadGrantsSayWhatIsWrong(t *testing.T) {
	g, infer := newGuard(t), []Scope{Infer}
	create(t, g, Grant{Name: "taken"})
	for want, grant := range map[string]Grant{
		"cannot name":       {Name: "<b>", Scopes: infer},
		"own meaning":       {Name: "Owner", Scopes: infer},
		"is taken":          {Name: "taken", Scopes: infer},
		"needs a scope":     {Name: "a"},
		"not a scope":       {Name: "a", Scopes: []Scope{"write"}},
		"negative":          {Name: "a", Scopes: infer, Concurrency: -1},
		"out of range":      {Name: "a", Scopes: infer, Priority: 1 << 20},
		"only to inference": {Name: "a", Scopes: []Scope{Read}, Rate: 1},
	} {
		if _, err := g.CreateToken(t.Context(), alice, "", grant); !invalid.Is(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: %v, want %q", grant, err, want)
		}
	}
}

func BenchmarkAdmit(b *testing.B) {
	g := newGuard(b)
	key := create(b, g, Grant{Name: "app", Concurrency: 8})
	b.ReportAllocs()
	for b.Loop() {
		_, release, err := g.Admit(key)
		if err != nil {
			b.Fatal(err)
		}
		release()
	}
}
