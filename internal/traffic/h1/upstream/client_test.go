package upstream

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type rawServer struct {
	net.Listener
	address Address
	conns   atomic.Int32
}

// serveRaw calls answer for each request, with its number on its connection,
// and closes the connection when answer returns false.
func serveRaw(t *testing.T, answer func(conn net.Conn, n int) bool) *rawServer {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	s := &rawServer{Listener: listener, address: address(t, "http://"+listener.Addr().String(), nil)}
	var wg sync.WaitGroup
	t.Cleanup(func() { listener.Close(); wg.Wait() })
	wg.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			s.conns.Add(1)
			wg.Go(func() {
				defer conn.Close()
				reader := bufio.NewReader(conn)
				for n := 1; ; n++ {
					if _, err := http.ReadRequest(reader); err != nil || !answer(conn, n) {
						return
					}
				}
			})
		}
	})
	return s
}

func address(t *testing.T, url string, config *tls.Config) Address {
	t.Helper()
	a, err := ParseAddress(url, config)
	if err != nil {
		t.Fatal(err)
	}
	return a
}

func fetch(ctx context.Context, c *Client, req Request) (string, error) {
	cord, res := new(Cord), new(Response)
	defer context.AfterFunc(ctx, cord.Pull)()
	err := c.Do(cord, &req, res)
	if err != nil {
		return "", err
	}
	defer res.Close()
	var body []byte
	for err == nil {
		var data []byte
		data, err = res.Next()
		body = append(body, data...)
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return string(body), err
}

func get(to Address) Request { return Request{To: to, Method: http.MethodGet, Path: "/"} }

const (
	okReply   = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
	chunkHead = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
)

// byteConn hands over a few bytes a read.
type byteConn struct {
	net.Conn
	rest string
	size int
}

func (c *byteConn) Read(p []byte) (int, error) {
	if c.rest == "" {
		return 0, io.EOF
	}
	n := copy(p[:min(len(p), c.size)], c.rest)
	c.rest = c.rest[n:]
	return n, nil
}

func decodeIn(response string, size int) (body string, err error) {
	source := &byteConn{rest: response, size: size}
	res := &Response{conn: newConn(Address{}, source, nil)}
	for err = res.readHead(false); err == nil; {
		var data []byte
		data, err = res.Next()
		body += string(data)
	}
	return body, err
}

func TestABodyIsCompleteOnlyWhenItsFramingSaysSo(t *testing.T) {
	for _, response := range []string{
		"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\nhello, world!",
		chunkHead + "2\r\nhe\r\nA;ext=1\r\nllo, world\r\n1\r\n!\r\n0\r\nTrailer: x\r\n\r\n",
	} {
		for size := 1; size <= len(response); size++ {
			if body, err := decodeIn(response, size); body != "hello, world!" || !errors.Is(err, io.EOF) {
				t.Fatalf("in reads of %d: %q, %v", size, body, err)
			}
			if body, err := decodeIn(response[:size-1], 5); !errors.Is(err, io.ErrUnexpectedEOF) || !strings.HasPrefix("hello, world!", body) {
				t.Fatalf("cut to %q: %q, %v", response[:size-1], body, err)
			}
		}
	}
}

func TestMalformedResponsesAreErrors(t *testing.T) {
	for response, want := range map[string]string{
		"SSH-2.0-OpenSSH\r\n":     "not HTTP",
		chunkHead + "-1\r\n":      "chunk's size",
		chunkHead + "1\r\nab\r\n": "longer than it says",
		"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n": "not one size",
		"HTTP/1.1 200 OK\r\n" + strings.Repeat("A: b\r\n", 20000):           "longer than 64 KB",
		"HTTP/1.1 200 OK\r\nA: " + strings.Repeat("b", 20000):               "longer than 16 KB",
	} {
		if _, err := decodeIn(response, 4096); !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", response, err, want)
		}
	}
}

func FuzzResponse(f *testing.F) {
	f.Add(chunkHead+"2\r\nhe\r\n1\r\n!\r\n0\r\n\r\n", uint8(2))
	f.Add(okReply, uint8(0))
	f.Fuzz(func(t *testing.T, response string, size uint8) {
		if whole, pieces := fmt.Sprint(decodeIn(response, bufferBytes)), fmt.Sprint(decodeIn(response, int(size)+1)); whole != pieces {
			t.Fatalf("whole: %q\npieces: %q", whole, pieces)
		}
	})
}

func TestAConnectionIsKeptAndAStaleOneIsReplaced(t *testing.T) {
	server := serveRaw(t, func(conn net.Conn, n int) bool {
		if n < 3 {
			fmt.Fprint(conn, okReply)
		}
		return n < 3
	})
	var c Client
	defer c.Close()
	for i, want := range []int32{1, 1, 2} {
		if body, err := fetch(t.Context(), &c, get(server.address)); body != "ok" || err != nil || server.conns.Load() != want {
			t.Fatalf("call %d: %q, %v, on connection %d", i, body, err, server.conns.Load())
		}
	}
}

func TestAReplicaThatDiesOfARequestIsNotMerelyUnreachable(t *testing.T) {
	var server atomic.Pointer[rawServer]
	server.Store(serveRaw(t, func(conn net.Conn, n int) bool {
		if n == 1 {
			fmt.Fprint(conn, okReply)
		} else {
			server.Load().Close()
		}
		return n == 1
	}))
	var c Client
	defer c.Close()
	for i, want := range []string{"false false", "true false", "true true"} {
		_, err := fetch(t.Context(), &c, get(server.Load().address))
		if got := fmt.Sprint(err != nil, errors.Is(err, ErrUnreachable)); got != want {
			t.Fatalf("call %d: %v", i, err)
		}
	}
}

func TestCancellingEndsABlockedReadAndClosesTheConnection(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	server := serveRaw(t, func(conn net.Conn, _ int) bool {
		fmt.Fprint(conn, chunkHead)
		cancel()
		_, _ = io.Copy(io.Discard, conn) // the clean-up waits for this
		return false
	})
	var c Client
	defer c.Close()
	if _, err := fetch(ctx, &c, get(server.address)); err == nil {
		t.Error("a cancelled call succeeded")
	}
}

func TestTLSIsVerifiedAndALargeBodyArrivesWhole(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprint(w, r.URL, " ", r.Header.Get("A"), r.Header.Get("B"), " ", string(body))
	}))
	defer server.Close()
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	var c Client
	defer c.Close()
	large := strings.Repeat("x", 100_000)
	req := Request{
		To: address(t, server.URL+"/base/v1/", &tls.Config{RootCAs: roots}), Method: http.MethodPost, Path: "/v1/x?q=1",
		Header: AppendHeader(AppendHeader(nil, "A", "a"), "C", "c\r\nB: b"), Body: [][]byte{[]byte(large), []byte("!")},
	}
	if body, err := fetch(t.Context(), &c, req); err != nil || body != "/base/v1/x?q=1 a "+large+"!" {
		t.Errorf("got %.40q, %v", body, err)
	}
	req.To = address(t, server.URL, &tls.Config{RootCAs: x509.NewCertPool()})
	if _, err := fetch(t.Context(), &c, req); !errors.Is(err, ErrUnreachable) {
		t.Errorf("an unknown authority gave %v", err)
	}
}
