package local

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"muster/internal/replica/fleet"
	"muster/internal/replica/fleet/dns"
)

// zone answers every look-up with its present records, or fails if it has none.
type zone struct {
	mu      sync.Mutex
	records []string
}

func (z *zone) set(records ...string) {
	z.mu.Lock()
	defer z.mu.Unlock()
	z.records = records
}

func (z *zone) LookupNetIP(context.Context, string, string) (addresses []netip.Addr, err error) {
	z.mu.Lock()
	defer z.mu.Unlock()
	for _, record := range z.records {
		addresses = append(addresses, netip.MustParseAddr(record))
	}
	if addresses == nil {
		err = errors.New("server misbehaving")
	}
	return addresses, err
}

func (z *zone) LookupSRV(context.Context, string, string, string) (string, []*net.SRV, error) {
	return "", []*net.SRV{{Target: "a.node.example.", Port: 21001}, {Target: "a.node.example.", Port: 21002}}, nil
}

func TestDNSRemovesOnlyWhatAnswersKeepLeavingOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		z := &zone{records: []string{"127.0.0.2", "127.0.0.3", "::1"}}
		h := run(t, Options{DNS: "http://engine.example:8000", Resolver: z})
		expect := func(kind fleet.EventKind, want ...string) []string {
			t.Helper()
			urls, names := h.Reported(kind)
			if !slices.Equal(urls, want) {
				t.Fatalf("%s: %v, want %v", kind, urls, want)
			}
			return names
		}
		expect(fleet.Added, "http://127.0.0.2:8000", "http://127.0.0.3:8000")

		time.Sleep(time.Millisecond) // From here on, no change falls at the instant of a look-up.
		z.set()
		time.Sleep(time.Minute)
		if trouble := h.Next(fleet.Trouble, ""); trouble.Evidence == "" {
			t.Error("the failed look-ups were not reported")
		}
		for _, part := range []string{"127.0.0.2", "127.0.0.3", "127.0.0.2", "127.0.0.3"} {
			z.set(part)
			time.Sleep(dns.LookUpEvery)
		}
		expect(fleet.Leaving)

		time.Sleep(time.Minute)
		leaver := expect(fleet.Leaving, "http://127.0.0.2:8000")[0]
		z.set("127.0.0.2", "127.0.0.3")
		time.Sleep(time.Minute)
		expect(fleet.Gone)
		must(t, h.Terminate(t.Context(), leaver))
		expect(fleet.Gone, "http://127.0.0.2:8000")
		expect(fleet.Added, "http://127.0.0.2:8000", "http://127.0.0.3:8000", "http://127.0.0.2:8000")
	})
}

func TestSRVRecordsGiveTheirOwnPorts(t *testing.T) {
	h := run(t, Options{DNS: "http://_llm._tcp.service.example", Resolver: &zone{}})
	if urls, _ := h.Reported(fleet.Added); !slices.Equal(urls, []string{"http://a.node.example:21001", "http://a.node.example:21002"}) {
		t.Errorf("got %v", urls)
	}
}

func TestTheSystemsResolverFindsLocalhost(t *testing.T) {
	h := run(t, Options{DNS: "http://localhost:9"})
	if urls, _ := h.Reported(fleet.Added); !slices.Contains(urls, "http://127.0.0.1:9") {
		t.Errorf("got %v", urls)
	}
}
