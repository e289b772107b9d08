package gate

import (
	"os"
	"path/filepath"
	"testing"

	"muster/internal/base/invalid"
)

func TestInstallLeavesOneWholeProgramOrNothing(t *testing.T) {
	dir := t.TempDir()
	for _, bad := range []string{dir, filepath.Join(dir, "missing", "muster")} {
		if err := Install(bad); !invalid.Is(err) {
			t.Errorf("%s gave %v", bad, err)
		}
	}
	path := filepath.Join(dir, "muster")
	if err := Install(path); err != nil {
		t.Fatal(err)
	}
	self, _ := os.Executable()
	want, _ := os.Stat(self)
	got, err := os.Stat(path)
	if files, _ := os.ReadDir(dir); err != nil || got.Size() != want.Size() || got.Mode() != 0o755 || len(files) != 1 {
		t.Errorf("got %v, %v among %v", got, err, files)
	}
}
