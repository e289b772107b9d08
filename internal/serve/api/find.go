package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
)

// serverFile tells commands where the server of a state folder is.
const serverFile = "server.json"

// ErrNoServer reports that no server is running on a state folder.
var ErrNoServer = errors.New("no server is running")

// Server is what a running server announces in its state folder.
type Server struct {
	PID       int    `json:"pid"`
	AdminURL  string `json:"admin_url"`
	ListenURL string `json:"listen_url"`
	// Certificate is the admin port's, in DER, if it has TLS. Commands trust
	// exactly that one, since it is rarely made out to 127.0.0.1.
	Certificate []byte `json:"certificate,omitempty"`
	// Store is the PostgreSQL URL, if there is one. Only the owner can read the file.
	Store string `json:"store,omitempty"`

	dir string
}

// LocalURL is how this machine reaches a listener, which may be on every interface.
func LocalURL(listener net.Addr, withTLS bool) string {
	address := listener.String()
	if host, port, err := net.SplitHostPort(address); err == nil && net.ParseIP(host).IsUnspecified() {
		address = net.JoinHostPort("127.0.0.1", port)
	}
	if withTLS {
		return "https://" + address
	}
	return "http://" + address
}

// Announce lets commands find s in dir, until withdraw is called or the
// process ends. Call it once the admin port listens.
//
// The file counts only while its lock is held, and the kernel drops that at
// any death. So the owner's credential is never sent to whatever takes over
// the port of a server that was killed.
func Announce(dir string, s Server) (withdraw func(), err error) {
	file, err := os.CreateTemp(dir, serverFile+".*") // mode 0600
	if err != nil {
		return nil, fmt.Errorf("announce the server: %w", err)
	}
	path := filepath.Join(dir, serverFile)
	err = errors.Join(syscall.Flock(int(file.Fd()), syscall.LOCK_EX), json.NewEncoder(file).Encode(s))
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return nil, fmt.Errorf("announce the server in %s: %w", dir, errors.Join(err, os.Remove(file.Name()), file.Close()))
	}
	return func() {
		own, _ := file.Stat()                                                   // Without its lock the file is ignored anyway.
		if there, err := os.Stat(path); err == nil && os.SameFile(there, own) { // Or else a later process has taken over.
			_ = os.Remove(path)
		}
		_ = file.Close()
	}, nil
}

// Find returns the server that is running on dir, or ErrNoServer.
func Find(dir string) (Server, error) {
	none := fmt.Errorf("%w on the state folder %s; start one with `muster serve`, or name another with --dir or --admin", ErrNoServer, dir)
	file, err := os.Open(filepath.Join(dir, serverFile))
	if errors.Is(err, fs.ErrNotExist) {
		return Server{}, none
	} else if err != nil {
		return Server{}, fmt.Errorf("look for the server: %w; run as the user that owns it, or use --admin and MUSTER_TOKEN", err)
	}
	defer file.Close()
	if syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) == nil {
		return Server{}, none
	}
	s := Server{dir: dir}
	if err := json.NewDecoder(file).Decode(&s); err != nil {
		return Server{}, fmt.Errorf("read %s: %w", file.Name(), err)
	}
	return s, nil
}
