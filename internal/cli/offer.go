package cli

import (
	"cmp"
	"os"
	"strings"

	"muster/internal/base/printable"
	"muster/internal/config"
	"muster/internal/record/store"
)

// pastable points the commands that a message offers at the server and the pool
// that it is about. pool is empty if that is not known.
func (a *app) pastable(message, pool string) string {
	if !strings.Contains(message, "`muster ") {
		return message
	}
	if a.admin != "" && pool != "" { // With no pool known, the server may not have been reached.
		message = printable.WithFlag(message, "--admin", a.admin)
	}
	if a.dir != cmp.Or(os.Getenv("MUSTER_DIR"), config.DefaultDir) && a.dir != "" {
		message = printable.WithFlag(message, "--dir", a.dir)
	}
	if pool != "" && (pool != store.DefaultPool || a.pool != "") {
		message = printable.WithFlag(message, "--pool", pool)
	}
	return message
}
