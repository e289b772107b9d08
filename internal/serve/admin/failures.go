package admin

import (
	"errors"
	"net/http"
	"net/netip"
	"strconv"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"muster/internal/base/pause"
	"muster/internal/step/route/keys"
)

const (
	// freeFailures is how many wrong secrets an address may send at once. It
	// earns another every failureCost.
	freeFailures = 10
	failureCost  = 6 * time.Second
	// failureDelay holds up each answer past that.
	failureDelay = 500 * time.Millisecond
	maxAddresses = 4096
)

// failures slows down an address that keeps sending wrong secrets. A right one
// is never refused: behind a proxy everybody has one address, and a stranger
// must not be able to lock the operator out during an incident.
type failures struct {
	mu        sync.Mutex
	addresses map[netip.Prefix]*rate.Limiter
}

// count returns err, or a slow 429 in its place if it is one guess too many.
func (f *failures) count(w http.ResponseWriter, r *http.Request, err error) error {
	guessed := errors.Is(err, keys.ErrUnknown) || errors.Is(err, keys.ErrLinkUsed)
	if !guessed || f.allow(r.RemoteAddr) {
		return err
	}
	pause.For(r.Context(), failureDelay)
	w.Header().Set("Retry-After", strconv.Itoa(int(failureCost.Seconds())))
	return failf(http.StatusTooManyRequests, "too many wrong tokens or links came from this address; check the one in use, and try again in %s", failureCost)
}

func (f *failures) allow(remote string) bool {
	// One IPv6 host commonly has a whole /64. Unreadable addresses share the zero prefix.
	from, _ := netip.ParseAddrPort(remote)
	address := from.Addr().Unmap()
	network, _ := address.Prefix(min(address.BitLen(), 64))

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.addresses == nil {
		f.addresses = map[netip.Prefix]*rate.Limiter{}
	}
	if f.addresses[network] == nil {
		for other := range f.addresses {
			if len(f.addresses) < maxAddresses {
				break
			}
			delete(f.addresses, other)
		}
		f.addresses[network] = rate.NewLimiter(rate.Every(failureCost), freeFailures)
	}
	return f.addresses[network].Allow()
}
