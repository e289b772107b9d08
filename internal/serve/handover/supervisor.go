package handover

import (
	"fmt"
	"net"
	"os"
	"syscall"
	"time"
)

// notifyVariable names systemd's socket; see sd_notify(3).
const notifyVariable = "NOTIFY_SOCKET"

// supervisor is the address of one that can be told which process to watch, or empty.
type supervisor string

// findSupervisor takes the address out of the environment, or a replica could speak for the service.
func findSupervisor() supervisor {
	defer os.Unsetenv(notifyVariable)
	return supervisor(os.Getenv(notifyVariable))
}

func (s supervisor) environment() []string {
	if s == "" {
		return nil
	}
	return []string{notifyVariable + "=" + string(s)}
}

func (s supervisor) notify(state string) {
	if s == "" {
		return
	}
	if conn, err := net.Dial("unixgram", string(s)); err == nil {
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(time.Second)) // It is open.
		_, _ = conn.Write([]byte(state))                  // Serving does not depend on it.
	}
}

// Claim has the supervisor watch and signal this process.
func (f *Family[M]) Claim() { f.supervisor.notify(fmt.Sprintf("MAINPID=%d", os.Getpid())) }

// Ready tells the supervisor that this process serves.
func (f *Family[M]) Ready() { f.supervisor.notify(fmt.Sprintf("MAINPID=%d\nREADY=1", os.Getpid())) }

// IsSupervised reports whether signals for the server go to the process that last called Claim or Ready.
func (f *Family[M]) IsSupervised() bool { return f.supervisor != "" }

// MustStay reports whether this process has to outlive the others, because a
// shell, a container or a supervisor takes its end for the server's.
func (f *Family[M]) MustStay() bool {
	return f.generation == 0 && (!f.IsSupervised() || os.Getpid() == 1)
}

// Reap collects every child that has ended. Only a process that waits for none may call it.
func Reap() {
	for pid := 1; pid > 0; {
		pid, _ = syscall.Wait4(-1, nil, syscall.WNOHANG, nil) // It fails once there is none.
	}
}
