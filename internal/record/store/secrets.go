package store

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"database/sql"
	"encoding/base64"
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"muster/internal/base/secret"
)

// A secret in the operator's intent is stored as ***[BASE64], of a mark and the
// secret under AES-GCM. The mark is a short salted digest. By it a muster that
// has lost the key knows the secret among those that it was given.
var sealedText = regexp.MustCompile(`\*\*\*\[([\w-]{40,})\]`)

const markBytes = 4

func mark(secret string, box []byte) []byte {
	sum := sha256.Sum256(slices.Concat(box, []byte(secret)))
	return sum[:markBytes]
}

func newCipher(key []byte) cipher.AEAD {
	block, _ := aes.NewCipher(key) // a keyring holds only keys of the right size
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

// seal returns a JSON value with its secrets sealed, or just as it is if it has none.
func (r *keyring) seal(value json.RawMessage) (text string, err error) {
	var key []byte
	sealWords := func(words []string) []string {
		return secret.Replace(words, func(plain string) string {
			if key == nil {
				key, err = r.sealingKey()
			}
			box := newCipher(key).Seal(nil, nil, []byte(plain), nil)
			return secret.Masked + "[" + base64.RawURLEncoding.EncodeToString(append(mark(plain, box), box...)) + "]"
		})
	}
	sealer := filter{list: sealWords, text: func(_, text string) string { return sealWords([]string{text})[0] }}
	if sealed := sealer.appendJSON(nil, "", gjson.ParseBytes(value)); key != nil {
		return string(sealed), err
	}
	return string(value), nil
}

// unseal opens what it can. The rest stays sealed, so that it is not lost when
// the value is stored again, and secret.CheckUnsealed keeps it from being run.
func (r *keyring) unseal(value string) string {
	return sealedText.ReplaceAllStringFunc(value, func(text string) string {
		plain, ok := r.open(sealedText.FindStringSubmatch(text)[1])
		if !ok {
			return text
		}
		secret.Register(plain)
		quoted := appendString(nil, plain)
		return string(quoted[1 : len(quoted)-1])
	})
}

func (r *keyring) open(encoded string) (plain string, ok bool) {
	sealed, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil {
		return "", false
	}
	want, box := sealed[:markBytes], sealed[markBytes:]
	for _, key := range r.all() {
		if plain, err := newCipher(key).Open(nil, nil, box, nil); err == nil {
			return string(plain), true
		}
	}
	given := secret.Known()
	for _, variable := range os.Environ() {
		_, value, _ := strings.Cut(variable, "=")
		given = append(given, value)
	}
	if i := slices.IndexFunc(given, func(secret string) bool { return bytes.Equal(mark(secret, box), want) }); i >= 0 {
		return given[i], true
	}
	return "", false
}

// sealState seals the secrets that the state holds in the clear, and reports whether there were any.
func (r *keyring) sealState(ctx context.Context, tx *sql.Tx) (found bool, err error) {
	rows, err := collect(ctx, tx, func(rows *sql.Rows) (row [3]string, err error) {
		err = rows.Scan(&row[0], &row[1], &row[2])
		return row, err
	}, "SELECT pool, name, value FROM state")
	if err != nil {
		return false, err
	}
	for _, row := range rows {
		sealed, err := r.seal(json.RawMessage(row[2]))
		if err == nil && sealed != row[2] {
			found = true
			_, err = tx.ExecContext(ctx, "UPDATE state SET value = $1 WHERE pool = $2 AND name = $3 AND value = $4", sealed, row[0], row[1], row[2])
		}
		if err != nil {
			return false, err
		}
	}
	return found, nil
}

// sealStored seals what format 1 stored in the clear, and clears that from the database's files.
func (s *Store) sealStored(ctx context.Context) error {
	var found bool
	err := s.write(ctx, func(tx *sql.Tx) (err error) {
		found, err = s.keys.sealState(ctx, tx)
		return err
	})
	if err == nil && found {
		err = s.dialect.purge(ctx, s.db)
	}
	return err
}
