package upstream

import (
	"cmp"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"net"
	"net/url"
	"strings"
)

// Address is where a replica listens. Equal addresses share connections.
type Address struct {
	dial   string // host:port
	host   string // the Host header; Ollama refuses any but its own
	prefix string
	basic  string
	secure bool
	tls    *tls.Config
}

// ParseAddress reads a replica's base URL. An https URL is checked against
// config, or against the system's roots if that is nil.
func ParseAddress(baseURL string, config *tls.Config) (Address, error) {
	u, err := url.Parse(baseURL)
	if err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
		return Address{}, errors.New("a replica's URL must look like http://host:port")
	}
	a := Address{host: u.Host, secure: u.Scheme == "https"}
	// People paste the base URL of an SDK, which ends in /v1; routes bring their own.
	a.prefix = strings.TrimSuffix(strings.TrimRight(u.EscapedPath(), "/"), "/v1")
	port := "80"
	if a.secure {
		port, a.tls = "443", config
	}
	a.dial = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))
	if u.User != nil {
		password, _ := u.User.Password()
		a.basic = "Basic " + base64.StdEncoding.EncodeToString([]byte(u.User.Username()+":"+password))
	}
	return a, nil
}

// Authorization returns the header value for the URL's user and password, if
// it had them.
func (a Address) Authorization() string { return a.basic }

// AppendHeader appends one header line. It drops a value that holds a line end.
func AppendHeader(dst []byte, name, value string) []byte {
	if strings.IndexByte(value, '\n') >= 0 || strings.IndexByte(value, '\r') >= 0 {
		return dst
	}
	dst = append(append(dst, name...), ": "...)
	return append(append(dst, value...), "\r\n"...)
}
