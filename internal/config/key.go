package config

import (
	"os"
	"regexp"
	"strings"
	"unicode"

	"muster/internal/base/invalid"
	"muster/internal/base/secret"
)

var usualName = regexp.MustCompile(`^[A-Z][A-Z_]*[A-Z\d_]{0,4}$`)

// KeySource says where the engine's API key is kept. The key itself is never a
// setting, so that it stays out of process lists, files and the thread.
type KeySource struct {
	Env  string // the name of an environment variable
	File string // the path of a file that holds only the key
}

// Read returns the key and registers it as a secret. With no source it is empty.
func (s KeySource) Read() (string, error) {
	var key, where string
	switch {
	case s.Env != "" && s.File != "":
		return "", invalid.Errorf("the engine's key has two sources; give --engine-key-env or --engine-key-file, not both")
	case s.Env != "":
		key, where = os.Getenv(s.Env), "the variable that --engine-key-env names"
		if usualName.MatchString(s.Env) { // anything else may be the key itself, given here by mistake
			where += ", " + s.Env + ","
		}
	case s.File != "":
		text, err := readText(s.File)
		if err != nil {
			return "", invalid.Errorf("cannot read the engine's key: %w; check --engine-key-file", err)
		}
		key, where = text, s.File
	default:
		return "", nil
	}
	key = strings.TrimSpace(key)
	if key == "" {
		return "", invalid.Errorf("%s is empty or not set; put the engine's key in it", where)
	}
	if strings.ContainsFunc(key, unicode.IsControl) || strings.ContainsRune(key, unicode.ReplacementChar) {
		return "", invalid.Errorf("%s holds several lines, or is not UTF-8 text; it should hold the engine's key and nothing else", where)
	}
	secret.Register(key)
	return key, nil
}
