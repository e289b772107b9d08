//go:build !linux || !(amd64 || arm64)

package socket

import (
	"errors"
	"syscall"
)

type transfers struct{}

func (c *Conn) open()                       {}
func (c *Conn) read(p []byte) (int, error)  { return c.tcp.Read(p) }
func (c *Conn) write(p []byte) (int, error) { return c.tcp.Write(p) }

func wouldWait(fd uintptr) bool {
	_, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK)
	return errors.Is(err, syscall.EAGAIN)
}
