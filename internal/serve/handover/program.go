package handover

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Binary says which muster the next process is.
type Binary int

const (
	// Running is the one that this process runs, even if its file has been replaced.
	Running Binary = iota
	// OnDisk is what is now at the path by which the first process was started.
	OnDisk
)

// Linux keeps the running binary at ownBinary, and the name that ps shows at ownName.
const ownBinary, ownName = "/proc/self/exe", "/proc/self/comm"

// program is where muster is installed.
type program struct {
	// path has its symbolic links unresolved, since an upgrade may be the change of one.
	path string
	name string
	// running is the file that was there at the start.
	running os.FileInfo
}

func findProgram() (p program) {
	p.path, _ = os.Executable() // With none, Start says what cannot be run.
	p.running, _ = os.Stat(p.path)
	if found, err := exec.LookPath(os.Args[0]); err == nil {
		if there, err := os.Stat(found); err == nil && os.SameFile(there, p.running) {
			p.path, _ = filepath.Abs(found) // It fails only where the Stat would have.
		}
	}
	name, _ := os.ReadFile(ownName) // Other systems keep the name by themselves.
	p.name = strings.TrimSpace(string(name))
	return p
}

// rename undoes that a process started from ownBinary is called "exe".
func (p *program) rename(name string) {
	if p.name == filepath.Base(ownBinary) {
		p.name = name
		_ = os.WriteFile(ownName, []byte(name), 0) // It is only for ps.
	}
}

func (p program) locate(which Binary) (string, error) {
	if which == OnDisk {
		return p.path, nil
	}
	if _, err := os.Stat(ownBinary); err == nil {
		return ownBinary, nil
	}
	if there, err := os.Stat(p.path); err != nil || !os.SameFile(there, p.running) {
		return "", fmt.Errorf("%s has been replaced, and this system cannot start the earlier binary again; `muster restart` upgrades, and takes up the file", p.path)
	}
	return p.path, nil
}
