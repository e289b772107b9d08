package keys

import (
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"muster/internal/base/unit"
	"muster/internal/record/store"
)

// Anonymous names the caller of a port that needs no key.
const Anonymous = "anonymous"

// burstSeconds is how many seconds of its rate a key may spend at once.
const burstSeconds = 5

// Caller is who sent an inference request.
type Caller struct {
	Name string
	// ID is unique over time, so it can own what a caller stores.
	ID string
	// Pool is the only pool that the caller may use; empty means all.
	Pool     string
	Priority int
	// Synthetic marks muster's own traffic, which is not demand.
	Synthetic bool
}

// MayUse reports whether the caller's key is good for a pool.
func (c Caller) MayUse(pool string) bool { return c.Pool == "" || c.Pool == pool }

// LimitError refuses a request that is past its key's limits.
type LimitError struct {
	// Limit says which, in words.
	Limit      string
	RetryAfter time.Duration
}

func (e *LimitError) Error() string { return e.Limit }

// key is a token with what this router has counted against its limits.
type key struct {
	token    store.Token
	caller   Caller
	limiter  *rate.Limiter // nil without a rate limit
	inFlight atomic.Int64
	// release is made once, so that admitting a request allocates nothing.
	release func()
}

func newKey(t store.Token) *key {
	k := &key{token: t, caller: Caller{Name: t.Name, ID: t.ID, Pool: t.Pool, Priority: t.Priority}, release: noRelease}
	if t.Concurrency > 0 {
		k.release = func() { k.inFlight.Add(-1) }
	}
	if t.RatePerS > 0 {
		k.limiter = rate.NewLimiter(rate.Limit(t.RatePerS), int(min(math.Ceil(t.RatePerS*burstSeconds), math.MaxInt32)))
	}
	return k
}

func noRelease() {}

// Caller identifies the sender of an inference request without counting the
// request against any limit. secret is empty if the request had no key.
func (g *Guard) Caller(secret string) (Caller, error) {
	k, err := g.inferenceKey(secret)
	if err != nil {
		return Caller{}, err
	}
	return k.caller, nil
}

// Admit identifies the sender of an inference request and counts the request
// against its limits. Unless it returns an error, call release exactly once,
// when the request ends. With a *LimitError the Caller is set too.
func (g *Guard) Admit(secret string) (caller Caller, release func(), err error) {
	k, err := g.inferenceKey(secret)
	if err != nil {
		return Caller{}, noRelease, err
	}
	if err := k.take(); err != nil {
		return k.caller, noRelease, err
	}
	return k.caller, k.release, nil
}

var anonymous = newKey(store.Token{ID: Anonymous, Name: Anonymous})

func (g *Guard) inferenceKey(secret string) (*key, error) {
	ring := g.keys.Load()
	var k *key
	err := ErrMissing
	if secret != "" {
		k = ring.byHash[hashOf(secret)]
		var credential Credential
		if credential, err = k.identify(); err == nil {
			err = credential.Allow(Infer, credential.Pool)
		}
	}
	// SDKs insist on sending some key, so an open port takes any but one that
	// it was told to refuse.
	if err != nil && ring.open && (k == nil || !k.isInferenceKey()) {
		return anonymous, nil
	}
	return k, err
}

// take counts one request. A refused request uses up neither limit.
func (k *key) take() error {
	for limit := int64(k.token.Concurrency); limit > 0; {
		held := k.inFlight.Load()
		if held >= limit {
			return &LimitError{fmt.Sprintf("key %s is at its limit of %d requests at once", k.token.Name, limit), time.Second}
		}
		if k.inFlight.CompareAndSwap(held, held+1) {
			break
		}
	}
	if k.limiter == nil || k.limiter.Allow() {
		return nil
	}
	k.release()
	wait := time.Duration(min(max(1-k.limiter.Tokens(), 0)/k.token.RatePerS, 86400) * float64(time.Second))
	return &LimitError{fmt.Sprintf("key %s is past its limit of %s", k.token.Name, unit.Rate(k.token.RatePerS)), wait}
}
