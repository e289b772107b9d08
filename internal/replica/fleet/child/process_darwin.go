package child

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

// zombieStatus is unknown.
func zombieStatus(int) syscall.WaitStatus { return 0 }

// startOf is unknown, so every process is looked at.
func startOf(int) uint64 { return 0 }

func processes() []member {
	infos, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	var all []member
	for _, info := range infos {
		pid := int(info.Proc.P_pid)
		if session, err := unix.Getsid(pid); pid > 0 && err == nil && info.Proc.P_stat != zombie {
			all = append(all, member{pid, int(info.Eproc.Ppid), int(info.Eproc.Pgid), session, uint64(info.Proc.P_starttime.Nano())})
		}
	}
	return all
}

// environment follows the process's arguments, all joined by NULs.
func environment(pid int) string {
	data, _ := unix.SysctlRaw("kern.procargs2", pid) // Another user's cannot be read.
	return string(data)
}

// privateMemory is unknown, so no count is refused for lack of memory.
func privateMemory(int) uint64 { return 0 }

// Open files would need libproc, and so cgo. The mark and the records' home stand in.
func outputs(int) []string      { return nil }
func parentsFiles(int) []string { return nil }
