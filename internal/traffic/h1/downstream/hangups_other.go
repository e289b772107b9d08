//go:build !linux

package downstream

import (
	"errors"
	"net"
)

// watchesHangUps is false where a hang-up can be seen only by reading, as
// net/http does. It then serves every connection.
const watchesHangUps = false

type hangUps struct{}

func newHangUps() (*hangUps, error)                         { return nil, errors.ErrUnsupported }
func (*hangUps) watch(*net.TCPConn, func()) (func(), error) { return nil, errors.ErrUnsupported }
func (*hangUps) run()                                       {}
func (*hangUps) close()                                     {}
