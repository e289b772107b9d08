package serve

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"muster/internal/base/pause"
	"muster/internal/base/printable"
	"muster/internal/config"
	"muster/internal/replica/engine"
	"muster/internal/serve/api"
	"muster/internal/serve/handover"
)

// This file takes up certificates and keys whose files have been renewed. Open
// connections keep what they began with.

// keyTrial bounds the question whether one replica takes a new key.
const keyTrial = 3 * time.Second

type port struct {
	// name is its setting's, and address that setting's value.
	name, address string
	socket        *handover.Port
	// The rest is set if the port has TLS.
	tls   *tls.Config
	pair  config.KeyPair
	first *tls.Certificate
	shown *atomic.Pointer[tls.Certificate]
}

// key names the port among the files that are handed over. One whose address has changed is not found there.
func (p port) key() string { return p.name + " " + p.address }

// openPorts lets a new address overlap only with those that are given up, so that
// a handover accepts no pair of addresses that a start would refuse.
func (s *Server) openPorts(cfg *config.Config) error {
	s.inference = port{name: "listen", address: cfg.Listen, pair: cfg.TLS}
	s.adminPort = port{name: "admin", address: cfg.Admin, pair: cfg.AdminTLS}
	givenUp := maps.Clone(s.kin.handed)
	delete(givenUp, s.inference.key())
	delete(givenUp, s.adminPort.key())
	beside := slices.Collect(maps.Values(givenUp))
	if err := s.inference.open(s.kin.handed, beside); err != nil {
		return err
	}
	return s.adminPort.open(s.kin.handed, beside)
}

func (p *port) open(handed handover.Files, beside []*os.File) (err error) {
	if p.tls, err = p.pair.Load(); err != nil {
		return err
	}
	if p.tls != nil {
		first, shown := &p.tls.Certificates[0], new(atomic.Pointer[tls.Certificate])
		shown.Store(first)
		p.first, p.shown, p.tls.Certificates = first, shown, nil
		p.tls.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			if hello.ServerName == api.PinnedName {
				return first, nil
			}
			return shown.Load(), nil
		}
	}
	if socket := handed.Take(p.key()); socket != nil {
		defer socket.Close()
		p.socket, err = handover.Inherit(socket)
	} else {
		p.socket, err = listen(p.name, p.address, beside)
	}
	return err
}

func (p port) url() string { return api.LocalURL(p.socket.Addr(), p.tls != nil) }

// certificate is the one that api.Trusting is shown, in DER, or nil.
func (p port) certificate() []byte {
	if p.tls == nil {
		return nil
	}
	return p.first.Certificate[0]
}

// trust accepts the certificate that this process pins, or that one which took over now would.
func (p port) trust() *tls.Config {
	if p.tls == nil {
		return api.Trusting()
	}
	return api.Trusting(p.certificate(), p.shown.Load().Certificate[0])
}

func sameChain(a, b tls.Certificate) bool {
	return slices.EqualFunc(a.Certificate, b.Certificate, bytes.Equal)
}

func sameTLS(a, b *tls.Config) bool {
	return a == b || a.RootCAs.Equal(b.RootCAs) && slices.EqualFunc(a.Certificates, b.Certificates, sameChain)
}

// renewal is a file that has changed, and has been read.
type renewal struct {
	what  string
	apply func()
}

// renewals reads every certificate and key again, under Server.settling. What
// cannot be read is in the error, and does not hold up the rest. takesKey says
// whether a pool is to change to an engine key that is new.
func (s *Server) renewals(pools []*servedPool, takesKey func(*servedPool, string) bool) (found []renewal, err error) {
	for _, p := range []port{s.inference, s.adminPort} {
		loaded, loadErr := p.pair.Load()
		if err = errors.Join(err, loadErr); loaded != nil && !sameChain(loaded.Certificates[0], *p.shown.Load()) {
			found = append(found, renewal{"the " + p.name + " port's renewed certificate", func() { p.shown.Store(&loaded.Certificates[0]) }})
		}
	}
	for _, p := range pools {
		given, now := &p.basis.Load().given, p.engine.Now()
		trust, trustErr := given.ReplicaTLS.Load()
		if trustErr == nil && !sameTLS(trust, now.TLS) {
			found = append(found, renewal{"the renewed certificates for the replicas of pool " + p.name, func() { p.renew(p.engine.Now().Key, trust) }})
		}
		key, keyErr := given.EngineKey.Read()
		if keyErr == nil && key != now.Key && takesKey(p, key) {
			found = append(found, renewal{"the new engine key of pool " + p.name, func() { p.renew(key, p.engine.Now().TLS) }})
		}
		err = errors.Join(err, trustErr, keyErr)
	}
	return found, err
}

func (p *servedPool) renew(key string, trust *tls.Config) {
	p.engine.Renewed.Store(&engine.Credentials{Key: key, TLS: trust})
}

// followCredentials renews by itself. Files that are half written are read again later.
func (s *Server) followCredentials() {
	for failures := 0; pause.For(s.running, artifactInterval); {
		accepted := map[*servedPool]string{}
		for _, p := range s.allPools() {
			if key, err := p.basis.Load().given.EngineKey.Read(); err == nil && key != p.engine.Now().Key && p.replicasTake(s.running, key) {
				accepted[p] = key
			}
		}
		s.settling.Lock()
		found, err := s.renewals(s.allPools(), func(p *servedPool, key string) bool { return accepted[p] == key })
		for _, r := range found {
			r.apply()
			s.opt.By.Say("loaded " + r.what)
		}
		if len(found) > 0 {
			s.setPools(s.allPools())
		}
		s.settling.Unlock()
		if failures++; err == nil {
			failures = 0
			s.unrenewed.Store(nil)
		} else if failures > 1 {
			warning := fmt.Sprintf("what was loaded before stays in use: %s", printable.Line(err.Error()))
			if s.unrenewed.Swap(&warning) == nil {
				s.opt.Warn(warning)
			}
		}
	}
}

// replicasTake reports whether at least half of the replicas that answer accept a
// key. Its file may be written long before the engines are restarted with it.
func (p *servedPool) replicasTake(ctx context.Context, key string) bool {
	options := p.engine.Now()
	options.Key = key
	accepted, refused := 0, 0
	for _, r := range p.pool.Status().Replicas {
		client := engine.NewClient(r.URL, options)
		trial, cancel := context.WithTimeout(ctx, keyTrial)
		if _, err := client.Identify(trial); err == nil {
			accepted++
		} else if errors.Is(err, engine.ErrKey) {
			refused++
		}
		cancel()
		client.Close()
	}
	return accepted > 0 && accepted >= refused
}
