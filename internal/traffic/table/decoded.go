package table

import "io"

// Text returns a file's text as Open would read it, for a format that is not rows.
func Text(file io.Reader) (io.Reader, error) { return decode(file) }
