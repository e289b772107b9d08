package fleet

import (
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"

	"muster/internal/base/invalid"
	"muster/internal/base/secret"
)

// ParseReplicaURL reads a replica's base URL into the one form by which muster
// knows it. It supplies a missing http:// and drops the /v1 that SDKs add.
func ParseReplicaURL(text string) (string, error) {
	full := strings.TrimSpace(text)
	if _, _, err := net.SplitHostPort(full); err == nil && !strings.Contains(full, "://") {
		full = "http://" + full
	}
	u, err := ParseHTTP(full)
	if err != nil {
		return "", invalid.Errorf("%q is not a replica's URL; write it like http://10.0.0.5:8000", secret.MaskURL(text))
	}
	if u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return "", invalid.Errorf("the URL of %s holds a password or a query; give only its base, and the key with --engine-key-env or --engine-key-file", u.Host)
	}
	return u.Scheme + "://" + strings.ToLower(u.Host) + strings.TrimSuffix(strings.TrimRight(u.EscapedPath(), "/"), "/v1"), nil
}

// ParseHTTP reads an http:// or https:// URL that has a host.
func ParseHTTP(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err == nil && u.Port() != "" {
		_, err = strconv.ParseUint(u.Port(), 10, 16)
	}
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" {
		return nil, fmt.Errorf("%q is not an http:// or https:// URL", secret.MaskURL(text))
	}
	return u, nil
}
