package fleet

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"muster/internal/base/invalid"
	"muster/internal/base/pause"
)

const (
	// DefaultLookUpEvery is how often a DNS name is looked up.
	DefaultLookUpEvery = 2 * time.Second
	lookUpTimeout      = 5 * time.Second
	// missesToLeave answers in a row must lack an address before it leaves,
	// since some servers answer with a rotating part of the list.
	missesToLeave = 3
)

// Resolver is the part of net.Resolver that a DNS fleet uses.
type Resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
	LookupSRV(ctx context.Context, service, proto, name string) (string, []*net.SRV, error)
}

// dns is the replicas behind one name.
type dns struct {
	listed
	base     *url.URL
	resolver Resolver
	every    time.Duration
	// misses counts, for each known URL, the latest answers that lacked it.
	misses  map[string]int
	failing bool
}

// parseDNS reads http://NAME:PORT for A and AAAA records, or
// http://_SERVICE._tcp.NAME for SRV records.
func parseDNS(text string) (*url.URL, error) {
	clean, err := ParseReplicaURL(text)
	if err != nil {
		return nil, err
	}
	base, err := url.Parse(clean)
	if err != nil {
		return nil, err
	}
	if isSRV(base) && base.Port() != "" {
		return nil, invalid.Errorf("%s names SRV records, which give their own ports; leave out :%s", clean, base.Port())
	}
	return base, nil
}

func isSRV(base *url.URL) bool { return strings.HasPrefix(base.Host, "_") }

func (f *dns) run(ctx context.Context, report func(Event)) error {
	f.open(report)
	f.misses = map[string]int{}
	f.refresh(ctx)
	report(Event{Kind: Synced})
	for pause.For(ctx, f.every) {
		f.refresh(ctx)
	}
	return nil
}

// apply does nothing: the name decides.
func (f *dns) apply(Desired) error { return nil }

// refresh looks the name up once. A failure or an empty answer removes nobody:
// health checks take out the replicas that are really gone.
func (f *dns) refresh(ctx context.Context) {
	urls, err := f.lookUp(ctx)
	if ctx.Err() != nil {
		return
	}
	if (err != nil) != f.failing {
		event := Event{Kind: Trouble, Topic: "dns " + f.base.Host}
		if f.failing = err != nil; f.failing {
			event.Evidence = fmt.Sprintf("%s cannot be looked up, so its last known replicas are kept: %v", f.base.Hostname(), err)
		}
		f.report(event)
	}
	if err != nil {
		return
	}
	for known := range f.misses {
		f.misses[known]++
	}
	for _, found := range urls {
		f.misses[found] = 0
	}
	maps.DeleteFunc(f.misses, func(_ string, misses int) bool { return misses >= missesToLeave })
	var want Desired
	for _, known := range slices.Sorted(maps.Keys(f.misses)) {
		// A digest gives every router the same name, and keeps the address out of the thread.
		sum := sha256.Sum256([]byte(known))
		want.Addresses = append(want.Addresses, Address{Name: fmt.Sprintf("d-%x", sum[:4]), URL: known})
	}
	_ = f.listed.apply(want) // It fails only before open.
}

func (f *dns) lookUp(ctx context.Context) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	hosts, err := f.hosts(ctx)
	if err == nil && len(hosts) == 0 {
		err = errors.New("the answer is empty")
	}
	urls := make([]string, len(hosts))
	for i, host := range hosts {
		replica := *f.base
		replica.Host = strings.TrimSuffix(host, ":")
		urls[i] = replica.String()
	}
	return urls, err
}

func (f *dns) hosts(ctx context.Context) ([]string, error) {
	var hosts []string
	if isSRV(f.base) {
		_, targets, err := f.resolver.LookupSRV(ctx, "", "", f.base.Host)
		for _, target := range targets {
			if host := strings.TrimSuffix(target.Target, "."); host != "" {
				hosts = append(hosts, net.JoinHostPort(host, strconv.Itoa(int(target.Port))))
			}
		}
		return hosts, err
	}
	addresses, err := f.resolver.LookupNetIP(ctx, "ip", f.base.Hostname())
	// A replica with an address of each family must not be counted twice.
	hasIPv4 := slices.ContainsFunc(addresses, func(a netip.Addr) bool { return a.Unmap().Is4() })
	for _, address := range addresses {
		if address = address.Unmap(); address.Is4() == hasIPv4 {
			hosts = append(hosts, net.JoinHostPort(address.String(), f.base.Port()))
		}
	}
	return hosts, err
}
