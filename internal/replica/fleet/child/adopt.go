package child

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sync/errgroup"

	"muster/internal/base/secret"
	"muster/internal/base/unit"
	"muster/internal/replica/fleet/folder"
)

// homeID names a pool in one state folder. It needs nothing written, and
// neither a copy nor a new folder at the same path has it.
func homeID(poolDir string) string {
	var stat syscall.Stat_t
	if syscall.Stat(folder.State(poolDir), &stat) != nil {
		return ""
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%s %d %d", poolDir, stat.Dev, stat.Ino)))
}

// estate is what earlier musters left of a pool's children.
type estate struct {
	named            int
	running, dormant []childRecord
	// foreign are those that the records name only because they are a copy.
	foreign []stray
	// leftovers are processes of this pool that no running replica accounts for.
	leftovers []process
}

// survey holds the records against the processes that exist. It changes nothing.
func survey(poolDir string) (estate, error) {
	recorded, err := folder.ReadRecords[childRecord](filepath.Join(poolDir, folder.ChildrenFile))
	if err != nil {
		return estate{}, err
	}
	marked := markedLeaders()
	e, known := estate{named: recorded.Named}, map[string]bool{}
	for _, record := range recorded.Replicas {
		secret.RegisterCommand(record.Spec.Command)
		known[record.Mark] = true
		// A replica that was restarted on a full disk is not the process on record.
		if i := slices.IndexFunc(marked, func(l leader) bool { return l.replica == record.Mark && l.port != strconv.Itoa(record.Port) }); i >= 0 && !record.Process.alive() {
			record.Process = marked[i].process
			record.Port, _ = strconv.Atoi(marked[i].port) // With none, it never serves, and is replaced.
		}
		p := record.Process
		record.Process.mark, record.Process.log = record.Mark, folder.LogPath(poolDir, record.Name)
		switch owner := ownerElsewhere(poolDir, recorded.Home, record); {
		case owner == "" && p.alive():
			e.running = append(e.running, record)
			continue
		case owner == "":
			// Its pid may since have led a stranger's session, so only the mark and the log count.
			e.leftovers = append(e.leftovers, process{mark: record.Mark, log: record.Process.log})
		case p.alive():
			e.foreign = append(e.foreign, stray{gpus: record.GPUs, there: p.alive, what: fmt.Sprintf(
				"this state folder is a copy of %s, whose %s (pid %d) is left alone; to take replicas over, move the folder instead",
				folder.State(owner), record.Name, p.PID)})
		}
		e.dormant = append(e.dormant, childRecord{Name: record.Name, GPUs: record.GPUs})
	}
	home := homeID(poolDir)
	for _, l := range marked {
		if l.home == home && home != "" && !known[l.replica] { // It could never be recorded.
			e.leftovers, known[l.replica] = append(e.leftovers, process{mark: l.replica}), true
		}
	}
	return e, nil
}

// leader is a process that leads a session, with its mark.
type leader struct {
	process
	mark
}

// markedLeaders lists the oldest first, and so a wrapper before its engine.
func markedLeaders() []leader {
	all := processes()
	slices.SortFunc(all, func(a, b member) int { return cmp.Or(cmp.Compare(a.started, b.started), a.pid-b.pid) })
	var found []leader
	for _, m := range all {
		if m.pid != m.session {
			continue
		}
		if mark := markOf(m.pid); mark.replica != "" {
			born, _ := inspect(m.pid)
			found = append(found, leader{process{PID: m.pid, Born: born}, mark})
		}
	}
	return found
}

// ownerElsewhere returns the pool's folder of which this one is a copy, if that
// still records the replica. A folder that was moved leaves none behind. The
// original is where the records were written, or the replica's log is, or its parent serves.
func ownerElsewhere(poolDir, home string, record childRecord) string {
	candidates := []string{home}
	if record.Process.alive() {
		for _, file := range outputs(record.Process.PID) {
			candidates = append(candidates, filepath.Dir(file))
		}
		for _, file := range parentsFiles(record.Process.PID) {
			if filepath.Base(file) == folder.LockFile {
				candidates = append(candidates, folder.Of(filepath.Dir(file), filepath.Base(poolDir)))
			}
		}
	}
	for _, other := range candidates {
		if other == "" || folder.Same(other, poolDir) {
			continue
		}
		theirs, _ := folder.ReadRecords[childRecord](filepath.Join(other, folder.ChildrenFile)) // What cannot be read claims nothing.
		if slices.ContainsFunc(theirs.Replicas, func(r childRecord) bool {
			return r.Mark != "" && r.Mark == record.Mark || r.Process.PID != 0 && r.Process.PID == record.Process.PID && r.Process.Born == record.Process.Born
		}) {
			return other
		}
	}
	return ""
}

// clearLeftovers returns how many replicas had any.
func (e estate) clearLeftovers(ctx context.Context) (cleared int) {
	for _, p := range e.leftovers {
		if killed, _ := p.stop(ctx, 0); killed { // It fails only if ctx ends, and then nothing starts.
			cleared++
		}
	}
	return cleared
}

// StopOthers stops the children that earlier musters left running in the state
// folder dir, for any pool but the ones named: no router sends them requests, and
// they hold devices. It says what it did, and which children it leaves to the
// folder of which dir is a copy. The caller must hold the folder's lock.
func StopOthers(ctx context.Context, dir string, pools []string, say func(line string)) {
	entries, _ := os.ReadDir(filepath.Dir(folder.Of(dir, ""))) // With no folder, nothing was started.
	for _, entry := range entries {
		pool := entry.Name()
		if !entry.IsDir() {
			continue
		}
		e, err := survey(folder.Of(dir, pool))
		for _, s := range e.foreign {
			say(s.what)
		}
		if slices.Contains(pools, pool) {
			continue
		} else if err != nil {
			say(err.Error())
		}
		lines := make([]string, len(e.running))
		var stopping errgroup.Group
		for i, record := range e.running {
			stopping.Go(func() error {
				lines[i] = fmt.Sprintf("stopped %s (pid %d), which was left running for pool %s: the settings no longer start replicas for that pool", record.Name, record.Process.PID, pool)
				_, err := record.Process.stop(ctx, stopGrace(ctx, record.Spec.Command, record.Port, ""))
				if outlives(ctx, record.Port) {
					lines[i] = outOfReach(record).what
				}
				return err
			})
		}
		if stopping.Wait() != nil {
			return
		}
		if cleared := e.clearLeftovers(ctx); cleared > 0 {
			lines = append(lines, fmt.Sprintf("killed what was left of %s of pool %s", unit.Count(cleared, "replica"), pool))
		}
		for _, line := range lines {
			say(line)
		}
	}
}
