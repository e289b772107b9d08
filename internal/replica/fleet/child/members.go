package child

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"muster/internal/replica/fleet/folder"
)

// markVariable is in the environment of everything that a child starts, and so
// finds a process that has left both its session and its parent.
const markVariable = "MUSTER_REPLICA"

// member is one live process.
type member struct {
	pid, parent, group, session int
	// started orders processes by age.
	started uint64
}

// members lists the live processes of p's session, of the sessions that those
// have begun, and of any other that bears p's mark or writes to its log. Earlier
// is a listing of a moment ago, whose sessions count although their proof has ended.
func (p process) members(earlier ...member) []member {
	all, sessions := processes(), map[int]bool{}
	for _, m := range earlier {
		sessions[m.session] = true
	}
	// A pid is not reused while a session bears it, so a stranger with the
	// leader's pid means that the session is over.
	if born, _ := inspect(p.PID); p.PID > 1 && (born == "" || born == p.Born) {
		sessions[p.PID] = true
	}
	sessionOf := make(map[int]int, len(all))
	for _, m := range all {
		sessionOf[m.pid] = m.session
	}
	for _, m := range all {
		// A session with a living leader is that leader's, whatever it has run.
		_, led := sessionOf[m.session]
		if !sessions[m.session] && (m.pid == m.session || !led) && m.started >= p.since && p.owns(m.pid) {
			sessions[m.session] = true
		}
	}
	for grew := true; grew; {
		grew = false
		for _, m := range all {
			if m.pid == m.session && !sessions[m.session] && sessions[sessionOf[m.parent]] {
				sessions[m.session], grew = true, true
			}
		}
	}
	own := sessionOf[os.Getpid()]
	return slices.DeleteFunc(all, func(m member) bool { return !sessions[m.session] || m.session == own })
}

func (p process) owns(pid int) bool {
	return p.mark != "" && markOf(pid).replica == p.mark ||
		p.log != "" && slices.ContainsFunc(outputs(pid), func(file string) bool {
			return filepath.Base(file) == filepath.Base(p.log) && folder.Same(filepath.Dir(file), filepath.Dir(p.log))
		})
}

// A mark says who started a process. It holds no secret.
type mark struct {
	// replica is random, and lasts through the replica's restarts.
	replica string
	port    string
	// home is the pool's homeID; empty for a child outside any pool.
	home string
}

func (m mark) variable() string { return markVariable + "=" + m.replica + ":" + m.port + ":" + m.home }

// markOf is zero for a process that has none, or has overwritten its environment.
func markOf(pid int) mark {
	for variable := range strings.SplitSeq(environment(pid), "\x00") {
		if value, ok := strings.CutPrefix(variable, markVariable+"="); ok && strings.Count(value, ":") == 2 {
			parts := strings.Split(value, ":")
			return mark{parts[0], parts[1], parts[2]}
		}
	}
	return mark{}
}

// signal sends each signal to every process group of p's members.
func (p process) signal(signals ...syscall.Signal) { signalGroups(p.members(), signals...) }

func signalGroups(members []member, signals ...syscall.Signal) {
	done := map[int]bool{}
	for _, m := range members {
		if m.group <= 1 || done[m.group] {
			continue
		}
		done[m.group] = true
		for _, sig := range signals {
			_ = syscall.Kill(-m.group, sig) // It may have ended since it was listed.
		}
	}
}
