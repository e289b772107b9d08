package admin

import (
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"strings"

	"muster/internal/step/route/keys"
)

// hostList guards against DNS rebinding, in which a web page points its own
// name at this port. Such a request carries that name as its Host.
type hostList []string

func newHostList(names []string) hostList {
	list := hostList{"localhost"}
	if own, err := os.Hostname(); err == nil {
		list = append(list, hostName(own))
	}
	for _, name := range names {
		list = append(list, hostName(name))
	}
	return list
}

func hostName(host string) string {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	return strings.ToLower(strings.Trim(host, "[]."))
}

func (s *server) checkHost(r *http.Request, rt route) error {
	name := hostName(r.Host)
	if _, err := netip.ParseAddr(name); err == nil || slices.Contains(s.hosts, name) {
		return nil
	}
	// Programs reach a port on the network under names that muster cannot know,
	// such as a Service's. They are judged by their token, which a page lacks.
	local, ok := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	if ok && !keys.IsLoopback(local.String()) && rt.scope != anyone && bearerToken(r) != "" {
		return nil
	}
	return failf(http.StatusForbidden, "this port does not answer to the name %q; if that name is yours, start the server with --admin-host %s", name, name)
}
