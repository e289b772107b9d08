package handover

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// maxPacket bounds one message. The largest holds what the pools have learned.
	maxPacket = 1 << 30
	// maxFiles bounds the descriptors of one message.
	maxFiles = MaxProcesses + 8
	// queued is how many messages may wait for a process that is not reading.
	queued = 256
)

// packet is one message, with the open files that go with it. Whoever holds it closes those.
type packet struct {
	json  []byte
	files []*os.File
}

func pack[T any](value T, files ...*os.File) packet {
	encoded, _ := json.Marshal(value) // Messages are plain data.
	return packet{encoded, files}
}

func closeAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close() // Nothing was written through it.
	}
}

// send writes a packet, and closes its files.
func send(conn *net.UnixConn, p packet) error {
	defer closeAll(p.files)
	var rights []byte
	if len(p.files) > 0 {
		fds := make([]int, len(p.files))
		for i, file := range p.files {
			fds[i] = int(file.Fd())
		}
		rights = unix.UnixRights(fds...)
	}
	if _, _, err := conn.WriteMsgUnix(binary.BigEndian.AppendUint32(nil, uint32(len(p.json))), rights, nil); err != nil {
		return err
	}
	_, err := conn.Write(p.json)
	return err
}

// receive never reads past a packet, since files arrive with the first byte of theirs.
func receive(conn *net.UnixConn) (p packet, err error) {
	head, rights := make([]byte, 4), make([]byte, unix.CmsgSpace(4*maxFiles))
	n, rightsLength, _, _, err := conn.ReadMsgUnix(head, rights)
	if err != nil {
		return p, err
	}
	controls, _ := unix.ParseSocketControlMessage(rights[:rightsLength]) // The kernel wrote them.
	for _, control := range controls {
		fds, _ := unix.ParseUnixRights(&control) // Likewise.
		for _, fd := range fds {
			p.files = append(p.files, os.NewFile(uintptr(fd), "handed over"))
		}
	}
	if _, err = io.ReadFull(conn, head[n:]); err == nil {
		if length := binary.BigEndian.Uint32(head); length > maxPacket {
			err = fmt.Errorf("a message of %d bytes is too long", length)
		} else {
			p.json = make([]byte, length)
			_, err = io.ReadFull(conn, p.json)
		}
	}
	if err != nil {
		closeAll(p.files)
		return packet{}, err
	}
	return p, nil
}

// socketPair returns two connected ends that no program started meanwhile inherits.
func socketPair() (a, b *os.File, err error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("make a socket to talk over: %w", err)
	}
	unix.CloseOnExec(fds[0])
	unix.CloseOnExec(fds[1])
	return os.NewFile(uintptr(fds[0]), "link"), os.NewFile(uintptr(fds[1]), "link"), nil
}

// connect turns an end into a connection, and closes the file.
func connect(end *os.File) (*net.UnixConn, error) {
	defer end.Close()
	conn, err := net.FileConn(end)
	if err != nil {
		return nil, err
	}
	if link, ok := conn.(*net.UnixConn); ok {
		return link, nil
	}
	return nil, errors.Join(errors.New("it is not a Unix socket"), conn.Close())
}

// duplicate returns a second descriptor of an open file or socket. Unlike a
// listener's File, it never puts the socket, which both share, into blocking mode.
func duplicate(of syscall.Conn) (*os.File, error) {
	raw, err := of.SyscallConn()
	if err != nil {
		return nil, err
	}
	var copied int
	var copyErr error
	err = raw.Control(func(fd uintptr) { copied, copyErr = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err = errors.Join(err, copyErr); err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(copied), "handed over"), nil
}
