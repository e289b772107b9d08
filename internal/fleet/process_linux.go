package fleet

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

func sessionAttributes(tied bool) *syscall.SysProcAttr {
	attributes := &syscall.SysProcAttr{Setsid: true}
	if tied {
		attributes.Pdeathsig = syscall.SIGKILL
	}
	return attributes
}

// bootID makes a start time, which counts ticks since boot, unique across boots.
var bootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(bytes.TrimSpace(id))
})

// procStat is the part of /proc/PID/stat that matters here; see proc_pid_stat(5).
type procStat struct {
	alive     bool
	group     int
	startTime string
}

func readStat(pid int) (procStat, bool) {
	data, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	// The program's name comes before the fields, and may hold spaces and brackets.
	fields := strings.Fields(string(data[bytes.LastIndexByte(data, ')')+1:]))
	const state, group, threads, startTime = 0, 2, 17, 19
	if err != nil || len(fields) <= startTime {
		return procStat{}, false
	}
	stat := procStat{startTime: fields[startTime]}
	stat.group, _ = strconv.Atoi(fields[group])
	// A zombie holds nothing, unless its other threads are still ending.
	stat.alive = fields[state] != "X" && (fields[state] != "Z" || fields[threads] != "1")
	return stat, true
}

// inspect returns the process's start time, or "" if there is no such process.
func inspect(pid int) (born string, alive bool) {
	stat, ok := readStat(pid)
	if !ok {
		return "", false
	}
	return bootID() + "/" + stat.startTime, stat.alive
}

func sessionMembers(session int) []member {
	entries, _ := os.ReadDir("/proc")
	var members []member
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if sid, err := unix.Getsid(pid); err != nil || sid != session {
			continue
		}
		if stat, ok := readStat(pid); ok && stat.alive {
			members = append(members, member{pid, stat.group})
		}
	}
	return members
}

// privateMemory is the resident memory that the process does not share through
// files or with its forks. Replicas that map one weights file share that.
func privateMemory(pid int) uint64 {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
	var kilobytes uint64
	if _, rest, ok := strings.Cut(string(data), "Pss_Anon:"); ok {
		_, _ = fmt.Sscan(rest, &kilobytes) // Zero means unknown.
	}
	return kilobytes << 10
}

// writesTo reports whether the process's standard output or error is the file at path.
func writesTo(pid int, path string) bool {
	file, err := os.Stat(path)
	if err != nil {
		return false
	}
	for _, fd := range []int{1, 2} {
		if open, err := os.Stat(fmt.Sprintf("/proc/%d/fd/%d", pid, fd)); err == nil && os.SameFile(file, open) {
			return true
		}
	}
	return false
}
