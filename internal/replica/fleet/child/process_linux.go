package child

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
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
	member
	alive bool
	// status is zero while it runs, and for another user's.
	status syscall.WaitStatus
}

func readStat(pid int) (procStat, bool) {
	data, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	// The program's name comes before the fields, and may hold spaces and brackets.
	fields := strings.Fields(string(data[bytes.LastIndexByte(data, ')')+1:]))
	const state, parent, group, session, threads, startTime, exitCode = 0, 1, 2, 3, 17, 19, 49
	if err != nil || len(fields) <= startTime {
		return procStat{}, false
	}
	number := func(field int) int {
		n, _ := strconv.Atoi(fields[field]) // The kernel wrote it.
		return n
	}
	stat := procStat{member: member{pid, number(parent), number(group), number(session), uint64(number(startTime))}}
	// A zombie holds nothing, unless its other threads are still ending.
	stat.alive = fields[state] != "X" && (fields[state] != "Z" || fields[threads] != "1")
	if !stat.alive && len(fields) > exitCode {
		stat.status = syscall.WaitStatus(number(exitCode))
	}
	return stat, true
}

func zombieStatus(pid int) syscall.WaitStatus {
	stat, _ := readStat(pid)
	return stat.status
}

// inspect returns the process's start time, or "" if there is no such process.
func inspect(pid int) (born string, alive bool) {
	stat, ok := readStat(pid)
	if !ok {
		return "", false
	}
	return fmt.Sprintf("%s/%d", bootID(), stat.started), stat.alive
}

func startOf(pid int) uint64 {
	stat, _ := readStat(pid)
	return stat.started
}

// processes lists the live ones, less the kernel's, which have no session.
func processes() []member {
	entries, _ := os.ReadDir("/proc")
	var all []member
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if stat, ok := readStat(pid); ok && stat.alive && stat.session > 0 {
				all = append(all, stat.member)
			}
		}
	}
	return all
}

// environment is the one that the process began with, joined by NULs.
func environment(pid int) string {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid)) // Another user's cannot be read.
	return string(data)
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

// outputs are the present paths of the process's standard output and error.
func outputs(pid int) []string { return openFiles(pid, "[12]") }

// parentsFiles are the paths that the process's parent has open.
func parentsFiles(pid int) []string {
	stat, _ := readStat(pid)
	return openFiles(stat.parent, "*")
}

func openFiles(pid int, pattern string) (paths []string) {
	links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/%s", pid, pattern)) // The pattern is sound.
	for _, link := range links {
		if path, err := os.Readlink(link); err == nil && filepath.IsAbs(path) {
			paths = append(paths, path)
		}
	}
	return paths
}
