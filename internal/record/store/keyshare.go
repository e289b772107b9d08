package store

import (
	"bytes"
	"context"
	"crypto/ecdh"
	"crypto/hpke"
	"encoding/hex"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"muster/internal/base/pause"
)

// The routers of a shared store hand each other their keyrings, so that any of
// them can run a command that another stored. Each reports, under a pool that
// cannot exist, a public key as its name and its keyring encrypted for each of
// the others. So whoever can only read the database learns nothing.
const (
	keyPool       = ""
	shareInterval = time.Second
	// shareSilence is how long a router that has stopped reporting is still offered keys.
	shareSilence = 10 * time.Second
	// keyWait is how long a read waits for the key to a secret in it.
	keyWait = 3 * shareInterval
)

// keyShare is this process's part in that exchange.
type keyShare struct {
	mu      sync.Mutex
	private hpke.PrivateKey
	// waited is when a read last waited in vain, which is not repeated at every read.
	waited time.Time
}

var shareKEM = hpke.DHKEM(ecdh.X25519())

// KeepSecrets is a server's upkeep of them. It seals those that were stored in
// the clear, and then, for a shared store, takes part in the exchange until ctx ends.
func (s *Store) KeepSecrets(ctx context.Context) {
	for s.sealStored(ctx) != nil && pause.For(ctx, lockWait) { // the disk may be full for now
	}
	for s.IsShared() && ctx.Err() == nil {
		round, cancel := context.WithTimeout(ctx, lockWait)
		_, _ = s.exchangeKeys(round) // whatever needs the store reports that it is down
		cancel()
		pause.For(ctx, shareInterval)
	}
}

// exchangeKeys takes what the other routers offer, offers them all that it holds, and counts them.
func (s *Store) exchangeKeys(ctx context.Context) (others int, err error) {
	private, err := s.share.identity()
	if err != nil {
		return 0, err
	}
	name := hex.EncodeToString(private.PublicKey().Bytes())
	_, routers, err := s.Routers(ctx, keyPool, name)
	if err != nil {
		return 0, err
	}
	offers := map[string][]byte{}
	for _, r := range routers {
		var offered map[string][]byte
		if json.Unmarshal(r.Report, &offered) == nil && offered[name] != nil {
			if ring, openErr := hpke.Open(private, hpke.HKDFSHA256(), hpke.AES256GCM(), nil, offered[name]); openErr == nil {
				err = errors.Join(err, s.keys.add(slices.Collect(slices.Chunk(ring, keyBytes))...))
			}
		}
		if r.Age > shareSilence {
			_, deleteErr := s.DeleteRouter(ctx, keyPool, r.Name, shareSilence)
			err = errors.Join(err, deleteErr)
			continue
		}
		others++
		raw, _ := hex.DecodeString(r.Name) // what is no key fails below
		if public, keyErr := shareKEM.NewPublicKey(raw); keyErr == nil {
			offers[r.Name], _ = hpke.Seal(public, hpke.HKDFSHA256(), hpke.AES256GCM(), nil, bytes.Join(s.keys.all(), nil))
		}
	}
	return others, errors.Join(err, s.PutRouter(ctx, keyPool, name, Encode(offers)))
}

func (k *keyShare) identity() (_ hpke.PrivateKey, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.private == nil {
		k.private, err = shareKEM.GenerateKey()
	}
	return k.private, err
}

// patience returns until when a read may wait for a key.
func (k *keyShare) patience() time.Time {
	k.mu.Lock()
	defer k.mu.Unlock()
	if time.Since(k.waited) > time.Minute {
		k.waited = time.Now()
	}
	return k.waited.Add(keyWait)
}

// seal offers the key before the value is stored, so that it outlives this router.
func (s *Store) seal(ctx context.Context, value json.RawMessage) (string, error) {
	sealed, err := s.keys.seal(value)
	if err == nil && s.IsShared() && sealed != string(value) {
		_, err = s.exchangeKeys(ctx)
	}
	return sealed, err
}

// unseal waits a moment for a key that another router has yet to offer.
func (s *Store) unseal(ctx context.Context, value string) json.RawMessage {
	for value = s.keys.unseal(value); s.IsShared() && sealedText.MatchString(value); {
		others, err := s.exchangeKeys(ctx)
		value = s.keys.unseal(value)
		if err != nil || others == 0 || !sealedText.MatchString(value) || time.Now().After(s.share.patience()) || !pause.For(ctx, shareInterval/10) {
			break
		}
	}
	return json.RawMessage(value)
}
