// Package invalid marks an error as the caller's mistake.
package invalid

import (
	"errors"
	"fmt"
)

type invalidError struct{ error }

func (e invalidError) Unwrap() error { return e.error }

// Errorf is fmt.Errorf for bad usage or input, which gives exit code 2 and
// HTTP status 400. The message should name the cause and the fix.
func Errorf(format string, a ...any) error {
	return invalidError{fmt.Errorf(format, a...)}
}

// Is reports whether err is, or wraps, an error made by Errorf.
func Is(err error) bool {
	_, ok := errors.AsType[invalidError](err)
	return ok
}
