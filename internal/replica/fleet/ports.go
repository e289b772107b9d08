package fleet

import (
	"fmt"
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
