package lead

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// nameOf returns the name of the router that serves from a state folder, whose
// lock the caller holds. It outlasts a restart, which tells the store that the
// earlier router of this name is gone; a copy of the folder gives another.
func nameOf(dir string) string {
	path := filepath.Join(dir, "router.id")
	id, err := os.ReadFile(path)
	if err != nil || len(id) == 0 {
		id = []byte(rand.Text())
		_ = os.WriteFile(path, id, 0o600) // On a full disk the name lasts for this run only.
	}
	host, _ := os.Hostname()       // The id alone tells routers apart.
	folder, _ := filepath.Abs(dir) // Likewise.
	sum := sha256.Sum256(fmt.Appendf(id, "\x00%s\x00%s", host, folder))
	host, _, _ = strings.Cut(host, ".")
	return fmt.Sprintf("%s-%x", cmp.Or(host, "router"), sum[:4])
}
