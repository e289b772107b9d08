package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"muster/internal/base/invalid"
)

var headText = regexp.MustCompile(`^(?:([1-9]\d{0,17}):)?([0-9a-f]{16,64})$`)

// ParseHead reads "ID:HASH" or a hash alone, of which the first 16 digits will do.
func ParseHead(text string) (Head, error) {
	parts := headText.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if parts == nil {
		return Head{}, invalid.Errorf("%q is not a head; give the ID:HASH that `muster verify` printed, with at least 16 digits of the hash", text)
	}
	id, _ := strconv.ParseInt(parts[1], 10, 64) // 0 if it was left out
	return Head{ID: id, Hash: parts[2]}, nil
}

// BrokenError says where a chain first fails to verify.
type BrokenError struct {
	// ID is the first broken entry, or 0 where only a known head can tell.
	ID     int64
	Reason string
}

func (e *BrokenError) Error() string {
	if e.ID == 0 {
		return "the chain is broken: " + e.Reason
	}
	return fmt.Sprintf("the chain is broken at entry %d: %s", e.ID, e.Reason)
}

// Verified describes a chain that is whole.
type Verified struct {
	Head Head `json:"head"`
	// Redacted counts the entries whose content is gone, and so was not checked.
	Redacted int `json:"redacted"`
	// Withheld counts the public entries that show less than was sealed, so that
	// the head vouches for their header alone.
	Withheld int `json:"withheld,omitempty"`
}

// Verify checks a whole chain, given oldest first in its full or its public
// form, and that it holds each known head that is not zero. A chain that fails
// gives a *BrokenError.
func Verify(entries iter.Seq2[Entry, error], public bool, known ...Head) (Verified, error) {
	v := verifier{public: public, awaited: map[int64][]int64{}}
	v.known = slices.DeleteFunc(slices.Clone(known), func(h Head) bool { return h == Head{} })
	for e, err := range entries {
		if err == nil {
			err = v.add(e)
		}
		if err != nil {
			return Verified{}, err
		}
	}
	if err := v.finish(); err != nil {
		return Verified{}, err
	}
	return v.Verified, nil
}

// Verify checks the store's chain in both forms. See the function Verify.
func (s *Store) Verify(ctx context.Context, known ...Head) (Verified, error) {
	recorded, err := s.Head(ctx)
	if err != nil {
		return Verified{}, err
	}
	known = append(slices.Clone(known), recorded)
	all := Query{OldestFirst: true}
	result, err := Verify(s.All(ctx, all), false, known...)
	_, publicErr := Verify(Thread{db: s.db, dialect: s.dialect, form: sealedPublic}.All(ctx, all), true)
	first, isBroken := errors.AsType[*BrokenError](err)
	second, publicBroken := errors.AsType[*BrokenError](publicErr)
	if err == nil && publicErr != nil || isBroken && publicBroken && second.ID < first.ID {
		return Verified{}, fmt.Errorf("in the public form, %w", publicErr)
	}
	return result, err
}

type verifier struct {
	Verified
	public bool
	known  []Head // those not yet met
	// awaited maps a redaction still to come to the entries that name it.
	awaited map[int64][]int64
}

func (v *verifier) add(e Entry) error {
	want := v.Head.ID + 1
	if e.ID != want {
		return &BrokenError{want, fmt.Sprintf("it is missing or out of order, for entry %d stands in its place", e.ID)}
	}
	if e.chainHash(v.Head.Hash) != e.Seal.Hash {
		return &BrokenError{e.ID, "its time, pool, kind, credential, links or place in the chain were changed"}
	}
	if err := v.checkContent(e); err != nil {
		return err
	}
	for _, id := range v.awaited[e.ID] {
		if e.Kind != KindRedaction || !slices.Contains(e.RestsOn, id) {
			return errUnrecorded(id)
		}
	}
	delete(v.awaited, e.ID)
	v.Head = Head{e.ID, e.Seal.Hash}
	v.known = slices.DeleteFunc(v.known, func(h Head) bool {
		return (h.ID == 0 || h.ID == e.ID) && strings.HasPrefix(e.Seal.Hash, h.Hash)
	})
	if slices.ContainsFunc(v.known, func(h Head) bool { return h.ID == e.ID }) {
		return &BrokenError{e.ID, "its hash is not the known head's, so it or an earlier entry was rewritten"}
	}
	return nil
}

func (v *verifier) checkContent(e Entry) error {
	if e.RedactedBy != 0 {
		if e.Actor.Declared+e.Why+e.Summary+string(e.Data) != "" {
			return &BrokenError{e.ID, "it is marked as redacted, yet has content"}
		}
		if e.RedactedBy <= e.ID {
			return errUnrecorded(e.ID)
		}
		v.awaited[e.RedactedBy] = append(v.awaited[e.RedactedBy], e.ID)
		v.Redacted++
		return nil
	}
	sealed := e.Seal.Digest
	if v.public {
		sealed = cmp.Or(e.Seal.Withheld, e.Seal.PublicDigest)
	}
	if v.public && e.Seal.Withheld != "" {
		v.Withheld++
	}
	if e.contentDigest() != sealed {
		return &BrokenError{e.ID, "its text or figures were changed"}
	}
	return nil
}

func errUnrecorded(id int64) error {
	return &BrokenError{id, "its content was removed, and no redaction records that"}
}

func (v *verifier) finish() error {
	var unrecorded []int64
	for _, ids := range v.awaited {
		unrecorded = append(unrecorded, ids...)
	}
	// A lost end comes first: it may have held the redactions that are awaited.
	if i := slices.IndexFunc(v.known, func(h Head) bool { return h.ID != 0 }); i >= 0 {
		return &BrokenError{v.Head.ID + 1, fmt.Sprintf("it is missing: the thread ends at entry %d, and once reached entry %d", v.Head.ID, v.known[i].ID)}
	}
	switch {
	case len(unrecorded) > 0:
		return errUnrecorded(slices.Min(unrecorded))
	case len(v.known) > 0:
		return &BrokenError{0, "no entry has the known head's hash, so the thread was rewritten or shortened"}
	}
	return nil
}
