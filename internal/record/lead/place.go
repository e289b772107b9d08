package lead

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
)

// Place is where a router runs.
type Place struct {
	// Machine is the same for processes that see each other's ids, and empty if that cannot be told.
	Machine string `json:"machine,omitempty"`
	PID     int    `json:"pid,omitempty"`
	// Pod is its name, if it was found in the namespace of the pool's Deployment.
	Pod string `json:"pod,omitempty"`
}

// Here is this process's place, without its Pod.
func Here() Place { return Place{Machine: machine(), PID: os.Getpid()} }

var machine = sync.OnceValue(func() string {
	space, err := processSpace()
	host, hostErr := os.Hostname() // Clones of a running machine share all else.
	if err != nil || hostErr != nil {
		return ""
	}
	return fmt.Sprintf("%.12x", sha256.Sum256([]byte(host+"\x00"+space)))
})

// HasExited reports whether the place is a process of this machine that no
// longer exists. False proves nothing.
func (p Place) HasExited() bool {
	return p.Machine != "" && p.Machine == machine() && p.PID > 0 && errors.Is(syscall.Kill(p.PID, 0), syscall.ESRCH)
}
