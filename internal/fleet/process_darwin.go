package fleet

import (
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"
)

// zombie is SZOMB in sys/proc.h.
const zombie = 5

// sessionAttributes cannot tie a process to its parent: macOS has no such call.
func sessionAttributes(bool) *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

// inspect returns the process's start time, or "" if there is no such process.
func inspect(pid int) (born string, alive bool) {
	info, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil || int(info.Proc.P_pid) != pid {
		return "", false
	}
	started := info.Proc.P_starttime
	return fmt.Sprintf("%d.%06d", started.Sec, started.Usec), info.Proc.P_stat != zombie
}

func sessionMembers(session int) []member {
	all, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	var members []member
	for _, info := range all {
		pid := int(info.Proc.P_pid)
		if sid, err := unix.Getsid(pid); pid > 0 && err == nil && sid == session && info.Proc.P_stat != zombie {
			members = append(members, member{pid, int(info.Eproc.Pgid)})
		}
	}
	return members
}

// privateMemory is unknown, so no count is refused for lack of memory.
func privateMemory(int) uint64 { return 0 }

// writesTo would need libproc, and so cgo. Without proof, a process is left alone.
func writesTo(int, string) bool { return false }
