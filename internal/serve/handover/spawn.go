package handover

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// variable tells a new process that descriptor 3 is a link to its predecessor. Its value is the protocol.
	variable = "MUSTER_HANDOVER"
	protocol = "1"
	// maxComplaint bounds what is kept of a new process's first words.
	maxComplaint = 2 << 10
)

// offer is a new process's first message. It is written before that process is
// started, so that it has all it needs even if its predecessor is killed at once.
// Its files are standard error, a link for each of Others, and then the Named.
type offer struct {
	From   Relative `json:"from"`
	Path   string   `json:"path"`
	Name   string   `json:"name"`
	Others []other  `json:"others"`
	Named  []string `json:"named"`
}

type other struct {
	Relative
	Finished bool `json:"finished"`
}

// Files are the open files that a process was handed, by name.
type Files map[string]*os.File

// Take returns the file of a name, or nil. The caller closes it.
func (f Files) Take(name string) *os.File {
	defer delete(f, name)
	return f[name]
}

// Close closes those that were not taken.
func (f Files) Close() {
	for name := range f {
		_ = f.Take(name).Close() // Nothing was written through it.
	}
}

// IsExpected reports, until Join, whether another process has started this one to hand over to it.
func IsExpected() bool { return os.Getenv(variable) != "" }

// Join returns this process's family, and what it was handed, if another started
// it. Call it before starting any program, which must inherit none of this.
func Join[M any]() (*Family[M], Files, error) {
	f, spoken := newFamily[M](), os.Getenv(variable)
	if f.program = findProgram(); spoken == "" {
		return f, nil, nil
	}
	_ = os.Unsetenv(variable) // It never fails on Unix.
	if spoken != protocol {
		return nil, nil, fmt.Errorf("this muster cannot take over from the running one (it speaks handover %s, not %s); run `muster stop`, and start it", protocol, spoken)
	}
	files, err := f.inherit(os.NewFile(3, "link"))
	if err != nil {
		f.Close()
		return nil, nil, fmt.Errorf("take over from the running muster: %w; if none started this one, unset %s", err, variable)
	}
	f.Claim()
	return f, files, nil
}

func (f *Family[M]) inherit(end *os.File) (Files, error) {
	conn, err := connect(end)
	if err != nil {
		return nil, err
	}
	var o offer
	p, err := receive(conn)
	if err == nil {
		err = json.Unmarshal(p.json, &o)
	}
	if err == nil && len(p.files) != 1+len(o.Others)+len(o.Named) {
		err = errors.New("some of its open files did not arrive")
	}
	if err != nil {
		closeAll(p.files)
		return nil, errors.Join(err, conn.Close())
	}
	f.generation, f.predecessor, f.program.path = o.From.Generation+1, o.From.PID, o.Path
	f.program.rename(o.Name)
	_ = unix.Dup2(int(p.files[0].Fd()), unix.Stderr) // Both are open.
	closeAll(p.files[:1])
	for i, other := range o.Others {
		if conn, err := connect(p.files[1+i]); err == nil {
			f.add(conn, other.Relative, other.Finished)
		}
	}
	f.add(conn, o.From, false)
	files := Files{}
	for i, name := range o.Named {
		files[name] = p.files[1+len(o.Others)+i]
	}
	return files, nil
}

// Heir is a process that this one has started.
type Heir struct {
	Relative
	// Path is the binary, as the operator knows it.
	Path string

	// end is its end of the link, in which the offer may still be waiting.
	end       *os.File
	complaint *os.File
	mu        sync.Mutex
	ended     string
}

// Start runs a binary with this process's arguments, hands it the files, and
// introduces it to the others. Call Keep or Kill on the result.
func (f *Family[M]) Start(which Binary, files map[string]syscall.Conn) (_ *Heir, err error) {
	path, err := f.program.locate(which)
	if err != nil {
		return nil, err
	}
	h := &Heir{Relative: Relative{Generation: f.generation + 1}, Path: f.program.path}
	ours, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	h.end = theirs
	defer func() {
		if err != nil {
			h.Kill()
		}
	}()
	conn, err := connect(ours)
	if err != nil {
		return nil, err
	}
	offered, err := f.offer(h.Generation, files)
	if err == nil {
		err = send(conn, offered)
	}
	if err == nil {
		err = h.run(path, append(os.Environ(), append(f.supervisor.environment(), variable+"="+protocol)...))
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	f.add(conn, h.Relative, false)
	return h, nil
}

func (f *Family[M]) offer(generation int, files map[string]syscall.Conn) (_ packet, err error) {
	o := offer{From: Relative{Generation: f.generation, PID: os.Getpid()}, Path: f.program.path, Name: f.program.name}
	var given []*os.File
	defer func() {
		if err != nil {
			closeAll(given)
		}
	}()
	stderr, err := duplicate(os.Stderr)
	if err != nil {
		return packet{}, err
	}
	given = append(given, stderr)
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.links)+1 >= MaxProcesses {
		return packet{}, fmt.Errorf("%d earlier processes are still running; try again when `muster status` lists fewer", len(f.links))
	}
	for _, l := range f.links {
		if len(l.queue) == queued {
			return packet{}, fmt.Errorf("the earlier process %d does not answer; end it with `kill -KILL %[1]d`", l.PID)
		}
		a, b, err := socketPair()
		if err != nil {
			return packet{}, err
		}
		l.queue <- pack(envelope[M]{Introduce: generation}, a)
		o.Others, given = append(o.Others, other{l.Relative, l.finished}), append(given, b)
	}
	for name, file := range files {
		copied, err := duplicate(file)
		if err != nil {
			return packet{}, fmt.Errorf("hand over the %s: %w", name, err)
		}
		o.Named, given = append(o.Named, name), append(given, copied)
	}
	return pack(o, given...), nil
}

// run gives the process a pipe for standard error until it has read the offer, so
// that whoever asked for it hears why a binary did not get that far.
func (h *Heir) run(path string, env []string) error {
	complaint, stderr, err := os.Pipe()
	if err != nil {
		return err
	}
	defer stderr.Close()
	h.complaint = complaint
	cmd := &exec.Cmd{Path: path, Args: os.Args, Env: env, Stdout: os.Stdout, Stderr: stderr, ExtraFiles: []*os.File{h.end}}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("%s cannot be run: %w", h.Path, causeOf(err))
	}
	h.PID = cmd.Process.Pid
	return cmd.Process.Release() // It outlives this process; Ended reaps it if it does not.
}

func causeOf(err error) error {
	if cause := errors.Unwrap(err); cause != nil {
		return cause
	}
	return err
}

// Ended says how the process ended, if it has, and reaps it.
func (h *Heir) Ended() (how string, ended bool) { return h.wait(syscall.WNOHANG) }

func (h *Heir) wait(options int) (string, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for h.ended == "" && h.PID != 0 {
		var status syscall.WaitStatus
		switch pid, err := syscall.Wait4(h.PID, &status, options, nil); {
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			h.ended = "ended"
		case pid == 0:
			return "", false
		case status.Signaled():
			h.ended = "was killed by " + unix.SignalName(status.Signal())
		default:
			h.ended = fmt.Sprintf("exited with status %d", status.ExitStatus())
		}
	}
	return h.ended, true
}

// Keep is for a process that has read its offer. From then on its link ends when it does.
func (h *Heir) Keep() {
	if h.end != nil {
		closeAll([]*os.File{h.end, h.complaint})
		h.end, h.complaint = nil, nil
	}
}

// Kill ends the process if it runs, takes back what it has not read, and returns
// how it ended and what it wrote before it read its offer.
func (h *Heir) Kill() (how, complaint string) {
	if _, ended := h.Ended(); !ended {
		_ = syscall.Kill(h.PID, syscall.SIGKILL) // It is a child that has not been reaped.
	}
	how, _ = h.wait(0)
	if h.end == nil {
		return how, ""
	}
	// A program that it started may hold the link open, and with it the sockets in the offer.
	if conn, err := connect(h.end); err == nil {
		discard(conn)
	}
	if h.complaint != nil {
		_ = h.complaint.SetReadDeadline(time.Now().Add(50 * time.Millisecond)) // A pipe takes one.
		text, _ := io.ReadAll(io.LimitReader(h.complaint, maxComplaint))       // What came is enough.
		complaint = strings.TrimSpace(string(text))
		_ = h.complaint.Close()
	}
	h.end, h.complaint = nil, nil
	return how, complaint
}

// discard empties a link, and ends it for everyone who holds it.
func discard(conn *net.UnixConn) {
	defer conn.Close()
	_ = conn.SetReadDeadline(time.Now().Add(50 * time.Millisecond)) // It is open.
	if p, err := receive(conn); err == nil {
		closeAll(p.files)
	}
	_, _ = conn.CloseWrite(), conn.CloseRead()
}
