package downstream

import (
	"cmp"
	"errors"
	"net"
	"os"
	"sync"
	"syscall"
)

const watchesHangUps = true

// hangUps tells when clients close their end, so that their engines stop
// working. net/http starts a goroutine and a read for each request to see that.
// Here one goroutine waits on an epoll set that reports nothing else, and a
// request costs nothing.
type hangUps struct {
	set *os.File
	raw syscall.RawConn

	mu      sync.Mutex
	last    uint64
	watched map[uint64]func()
}

func newHangUps() (*hangUps, error) {
	fd, err := syscall.EpollCreate1(syscall.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	err = syscall.SetNonblock(fd, true) // so that Go's own poller waits for it
	h := &hangUps{set: os.NewFile(uintptr(fd), "epoll"), watched: map[uint64]func(){}}
	if err == nil {
		h.raw, err = h.set.SyscallConn()
	}
	if err != nil {
		h.close()
		return nil, err
	}
	return h, nil
}

// watch calls hungUp once if the client hangs up, or has already. Closing the
// connection takes it out of the set.
func (h *hangUps) watch(tcp *net.TCPConn, hungUp func()) (unwatch func(), err error) {
	h.mu.Lock()
	h.last++
	id := h.last // not the descriptor, which a later connection will reuse
	h.watched[id] = hungUp
	h.mu.Unlock()
	if err := h.add(tcp, id); err != nil {
		h.take(id)
		return nil, err
	}
	return func() { h.take(id) }, nil
}

func (h *hangUps) add(tcp *net.TCPConn, id uint64) error {
	raw, err := tcp.SyscallConn()
	if err != nil {
		return err
	}
	event := syscall.EpollEvent{Events: syscall.EPOLLRDHUP | syscall.EPOLLONESHOT, Fd: int32(id), Pad: int32(id >> 32)}
	var setErr, addErr error
	err = raw.Control(func(fd uintptr) {
		setErr = h.raw.Control(func(set uintptr) {
			addErr = syscall.EpollCtl(int(set), syscall.EPOLL_CTL_ADD, int(fd), &event)
		})
	})
	return cmp.Or(err, setErr, addErr)
}

func (h *hangUps) take(id uint64) (hungUp func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	hungUp = h.watched[id]
	delete(h.watched, id)
	return hungUp
}

// run reports hang-ups until close.
func (h *hangUps) run() {
	var events [64]syscall.EpollEvent
	_ = h.raw.Read(func(set uintptr) bool { // it fails when the set is closed
		for {
			n, err := syscall.EpollWait(int(set), events[:], 0)
			if n <= 0 && !errors.Is(err, syscall.EINTR) {
				return false
			}
			for _, event := range events[:max(n, 0)] {
				if hungUp := h.take(uint64(uint32(event.Pad))<<32 | uint64(uint32(event.Fd))); hungUp != nil {
					hungUp()
				}
			}
		}
	})
}

func (h *hangUps) close() { _ = h.set.Close() }
