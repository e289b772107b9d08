package keys

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"muster/internal/base/secret"
)

// OwnerFile holds the owner's credential, inside the state folder.
const OwnerFile = "owner.token"

// secretPrefix lets people, secret scanners and secret.MaskText recognise a token.
const secretPrefix = "mst_"

// hash stands for a secret in memory and in the store. A secret has 130 random
// bits, so a slow or salted hash would add nothing, and neither the time that
// a look-up by hash takes nor a leaked store helps anyone to guess one.
type hash = [sha256.Size]byte

func newSecret() string { return secretPrefix + rand.Text() }

func hashOf(secret string) hash {
	var onStack [64]byte
	return sha256.Sum256(append(onStack[:0], secret...))
}

// OwnerSecret returns the owner's credential from a state folder, creating it
// if there is none. Deleting the file and restarting the server replaces it.
func OwnerSecret(dir string) (string, error) {
	path := filepath.Join(dir, OwnerFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = createOwnerFile(dir, path); err == nil {
			text, err = os.ReadFile(path)
		}
	}
	if err != nil {
		return "", fmt.Errorf("read the owner's credential: %w", err)
	}
	owner := strings.TrimSpace(string(text))
	if len(owner) < 20 {
		return "", fmt.Errorf("the owner's credential in %s is empty or too short; delete the file to get a new one", path)
	}
	secret.Register(owner)
	return owner, nil
}

// createOwnerFile links a finished file into place, so that no reader sees
// half a secret and of two processes that race only one wins.
func createOwnerFile(dir, path string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(dir, OwnerFile+".*") // mode 0600
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.WriteString(newSecret() + "\n")
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err = os.Link(file.Name(), path); err == nil || errors.Is(err, fs.ErrExist) {
		return nil
	}
	return os.Rename(file.Name(), path) // some file systems have no hard links
}
