package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
)

// Ports is a range of TCP ports, both ends included. It is a pflag.Value.
type Ports struct{ First, Last int }

// DefaultPorts lie below those that the kernel gives to outgoing connections,
// one of which could take the port of an engine that is still loading.
var DefaultPorts = Ports{20000, 29998}

// Count is how many ports there are.
func (p Ports) Count() int { return p.Last - p.First + 1 }

func (p Ports) String() string { return fmt.Sprintf("%d-%d", p.First, p.Last) }

// Set implements pflag.Value.
func (p *Ports) Set(text string) (err error) {
	*p, err = ParsePorts(text)
	return err
}

// Type implements pflag.Value.
func (*Ports) Type() string { return "range" }

// ParsePorts reads a range such as "20000-20099".
func ParsePorts(text string) (Ports, error) {
	low, high, _ := strings.Cut(strings.ReplaceAll(text, " ", ""), "-")
	first, firstErr := strconv.Atoi(low)
	last, lastErr := strconv.Atoi(high)
	if firstErr != nil || lastErr != nil || first < 1 || last <= first || last > 65535 {
		return Ports{}, fmt.Errorf("%q is not FIRST-LAST, a range of two or more ports up to 65535; write it like 20000-20099", text)
	}
	return Ports{first, last}, nil
}

// ReservePort returns one of ports, or of the default ones, that nothing
// listens on and that is not among taken.
//
// An engine may load for minutes before it binds. So until release the port's
// UDP twin is held, which keeps other pools and other musters from choosing it.
func ReservePort(ports Ports, taken ...int) (port int, release func(), err error) {
	ports = cmp.Or(ports, DefaultPorts)
	err = errors.New("each belongs to a replica")
	for i, from := 0, rand.IntN(ports.Count()); i < ports.Count(); i++ {
		if port = ports.First + (from+i)%ports.Count(); slices.Contains(taken, port) {
			continue
		}
		if release, err = reserve(port); err == nil {
			return port, release, nil
		}
	}
	return 0, nil, fmt.Errorf("no port of %s is free (%w); give --ports a wider range", ports, err)
}

func reserve(port int) (release func(), err error) {
	twin, err := net.ListenPacket("udp", Loopback(port))
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", Loopback(port))
	if err != nil {
		twin.Close()
		return nil, err
	}
	listener.Close()
	return func() { twin.Close() }, nil
}

func Loopback(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }
