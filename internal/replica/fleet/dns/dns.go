// Package dns finds replicas by looking a name up.
package dns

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
	"muster/internal/replica/fleet"
	"muster/internal/replica/fleet/listed"
)

const (
	// LookUpEvery is how often a DNS name is looked up.
	LookUpEvery   = 2 * time.Second
	lookUpTimeout = 5 * time.Second
	// missesToLeave answers in a row must lack an address before it leaves,
	// since some servers answer with a rotating part of the list.
	missesToLeave = 3
)

// Resolver is the part of net.Resolver that a DNS fleet uses.
type Resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
	LookupSRV(ctx context.Context, service, proto, name string) (string, []*net.SRV, error)
}

// Fleet is the replicas behind one name.
type Fleet struct {
	listed.Fleet
	report   func(fleet.Event)
	base     *url.URL
	resolver Resolver
	// misses counts, for each known URL, the latest answers that lacked it.
	misses  map[string]int
	failing bool
}

// New reads http://NAME:PORT for A and AAAA records, or
// http://_SERVICE._tcp.NAME for SRV records.
func New(text string, resolver Resolver) (*Fleet, error) {
	clean, err := fleet.ParseReplicaURL(text)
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
	return &Fleet{base: base, resolver: resolver}, nil
}

func isSRV(base *url.URL) bool { return strings.HasPrefix(base.Host, "_") }

func (f *Fleet) Run(ctx context.Context, report func(fleet.Event)) error {
	f.Open(report)
	f.report, f.misses = report, map[string]int{}
	f.refresh(ctx)
	report(fleet.Event{Kind: fleet.Synced})
	for pause.For(ctx, LookUpEvery) {
		f.refresh(ctx)
	}
	return nil
}

// Apply does nothing: the name decides.
func (f *Fleet) Apply(context.Context, fleet.Desired) error { return nil }

// refresh looks the name up once. A failure or an empty answer removes nobody:
// health checks take out the replicas that are really gone.
func (f *Fleet) refresh(ctx context.Context) {
	urls, err := f.lookUp(ctx)
	if ctx.Err() != nil {
		return
	}
	if (err != nil) != f.failing {
		event := fleet.Event{Kind: fleet.Trouble, Topic: "dns " + f.base.Host}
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
	var want fleet.Desired
	for _, known := range slices.Sorted(maps.Keys(f.misses)) {
		// A digest gives every router the same name, and keeps the address out of the thread.
		sum := sha256.Sum256([]byte(known))
		want.Addresses = append(want.Addresses, fleet.Address{Name: fmt.Sprintf("d-%x", sum[:4]), URL: known})
	}
	_ = f.Fleet.Apply(ctx, want) // It fails only before Open.
}

func (f *Fleet) lookUp(ctx context.Context) ([]string, error) {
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

func (f *Fleet) hosts(ctx context.Context) ([]string, error) {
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
