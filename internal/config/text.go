package config

import (
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"muster/internal/base/invalid"
)

const maxFileBytes = 1 << 20

// readText reads a small text file. A byte that is not Unicode becomes U+FFFD,
// which the caller refuses wherever it would change a value.
func readText(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(transform.NewReader(io.LimitReader(file, maxFileBytes+1), unicode.BOMOverride(unicode.UTF8.NewDecoder())))
	if err == nil && len(text) > maxFileBytes {
		return "", invalid.Errorf("%s is larger than 1 MiB, so it is probably not the file you meant", path)
	}
	return string(text), err
}
