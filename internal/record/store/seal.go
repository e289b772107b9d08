package store

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"strconv"
	"strings"
)

// Seal ties an entry into the chain.
//
// The hash covers the previous hash, the entry's header (id, time, pool, kind,
// credential, links) and two salted digests of its content (declared name,
// why, summary, data): one of the full form and one of the public form. So the
// chain verifies from either form alone, and from neither once an entry is
// redacted, and a digest without its salt cannot be used to test a guess.
type Seal struct {
	// Salt belongs to the form in which the entry was read. Redaction removes it.
	Salt         string `json:"salt,omitempty"`
	Digest       string `json:"digest"`
	PublicDigest string `json:"public_digest"`
	Hash         string `json:"hash"`
	// Withheld is set, in place of Salt, on a public entry that shows less than
	// was sealed. It digests what is shown, and the hash does not cover it.
	Withheld string `json:"withheld,omitempty"`
}

// contentDigest digests the entry's content in the form that it has.
func (e Entry) contentDigest() string {
	return digest("content", e.Seal.Salt, e.Actor.Declared, e.Why, e.Summary, string(canonical(e.Data)))
}

// chainHash is the entry's hash when it follows previous ("" for the first).
func (e Entry) chainHash(previous string) string {
	return digest("entry", previous, strconv.FormatInt(e.ID, 10), strconv.FormatInt(e.Time.UnixMicro(), 10),
		e.Pool, string(e.Kind), e.Actor.Credential, joinIDs(e.RestsOn), e.Seal.Digest, e.Seal.PublicDigest)
}

// publicSalt derives a salt that can be published without giving away the full form's.
func publicSalt(salt string) string {
	if salt == "" {
		return ""
	}
	return digest("public salt", salt)[:32]
}

// digest is SHA-256 over fields that each start with their length, so that no
// two lists of fields share an encoding.
func digest(fields ...string) string {
	var encoded []byte
	for _, field := range fields {
		encoded = append(binary.BigEndian.AppendUint64(encoded, uint64(len(field))), field...)
	}
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:])
}

// canonical gives JSON the form that encoding/json writes, so that data keeps
// its digest when it is indented or passes through the API.
func canonical(data json.RawMessage) json.RawMessage {
	var compact, escaped bytes.Buffer
	if json.Compact(&compact, data) != nil {
		return data
	}
	json.HTMLEscape(&escaped, compact.Bytes())
	return escaped.Bytes()
}

func joinIDs(ids []int64) string {
	texts := make([]string, len(ids))
	for i, id := range ids {
		texts[i] = strconv.FormatInt(id, 10)
	}
	return strings.Join(texts, " ")
}

// splitIDs reads joinIDs. What it cannot read becomes 0, which fails Verify.
func splitIDs(text string) []int64 {
	var ids []int64
	for field := range strings.FieldsSeq(text) {
		id, _ := strconv.ParseInt(field, 10, 64)
		ids = append(ids, id)
	}
	return ids
}
