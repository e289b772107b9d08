// Package config holds muster's settings: their units, the flags and the file
// that give them, which source wins, and how they are shown without secrets.
package config

import (
	"errors"
	"fmt"
)

// DefaultPool names the pool of a server that was given no pool names.
const DefaultPool = "default"

// DefaultDir is the state folder unless --dir or MUSTER_DIR names another.
const DefaultDir = ".muster"

type invalidError struct{ error }

func (e invalidError) Unwrap() error { return e.error }

// Invalid is fmt.Errorf for bad usage or input, which gives exit code 2 and
// HTTP status 400. The message should name the cause and the fix.
func Invalid(format string, a ...any) error {
	return invalidError{fmt.Errorf(format, a...)}
}

// IsInvalid reports whether err is, or wraps, an error made by Invalid.
func IsInvalid(err error) bool {
	_, ok := errors.AsType[invalidError](err)
	return ok
}
