package socket

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"muster/internal/testkit"
)

func pair(t *testing.T) (near *Conn, far *net.TCPConn) {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	dialed, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	if err == nil {
		far, err = listener.AcceptTCP()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = dialed.Close(), far.Close() })
	return Wrap(dialed), far
}

func TestBytesArriveWholeInPiecesOfAnySize(t *testing.T) {
	near, far := pair(t)
	// Small buffers make writes partial, and deadlines that are put off interrupt them.
	_, _ = near.tcp.SetWriteBuffer(32<<10), far.SetWriteBuffer(32<<10)
	sent := make([]byte, 2<<20)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(sent)
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() {
		_, _ = io.Copy(far, struct{ io.Reader }{far})
		_ = far.CloseWrite()
	})
	wg.Go(func() {
		defer near.CloseWrite() //nolint:errcheck // the reader would miss the end
		random := rand.New(rand.NewPCG(1, 2))
		for rest := sent; len(rest) > 0; {
			n := min(1+random.IntN(40<<10), len(rest))
			_, _ = near.SetWriteDeadline(time.Now().Add(50*time.Microsecond)), near.SetWriteDeadline(time.Time{})
			var err error
			if n%2 == 0 {
				_, err = near.Write(rest[:n])
			} else {
				err = near.WriteParts(net.Buffers{rest[:n/2], rest[n/2 : n]})
			}
			if rest = rest[n:]; err != nil {
				t.Error(err)
				return
			}
		}
	})
	var got []byte
	for random, buf := rand.New(rand.NewPCG(3, 4)), make([]byte, 40<<10); ; {
		n, err := near.Read(buf[:1+random.IntN(len(buf))])
		if got = append(got, buf[:n]...); err != nil {
			if !errors.Is(err, io.EOF) || !bytes.Equal(got, sent) {
				t.Errorf("%d of %d bytes came, then %v", len(got), len(sent), err)
			}
			return
		}
	}
}

func TestOnlyTheLatestDeadlineCounts(t *testing.T) {
	near, far := pair(t)
	one := make([]byte, 1)
	for _, later := range []time.Time{{}, time.Now().Add(time.Hour)} {
		_, _ = near.SetDeadline(time.Now()), near.SetDeadline(later)
		_, _ = far.Write([]byte("x"))
		if _, err := near.Read(one); err != nil {
			t.Errorf("a read with its deadline put off to %v: %v", later, err)
		}
		if _, err := near.Write(one); err != nil {
			t.Errorf("a write with its deadline put off to %v: %v", later, err)
		}
	}

	due := time.Now().Add(30 * time.Millisecond)
	_, _ = near.SetReadDeadline(time.Now().Add(time.Millisecond)), near.SetReadDeadline(due)
	_, err := near.Read(one)
	if timeout, ok := err.(net.Error); !ok || !timeout.Timeout() || !errors.Is(err, os.ErrDeadlineExceeded) || time.Now().Before(due) { //nolint:errorlint // net/http and crypto/tls assert so
		t.Errorf("%v before its deadline, a read ended with %v", time.Until(due), err)
	}

	stuck := make(chan error)
	go func() {
		for block := make([]byte, 8<<10); ; {
			if _, err := near.Write(block); err != nil {
				stuck <- err
				return
			}
		}
	}()
	_ = near.SetWriteDeadline(time.Now().Add(20 * time.Millisecond))
	if err := <-stuck; !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("a write that nobody reads ended with %v", err)
	}
}

func TestFailuresReadAsPackageNets(t *testing.T) {
	near, far := pair(t)
	_, _ = far.SetLinger(0), far.Close()
	if _, err := near.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("a read after a reset: %v", err)
	}
	if _, err := near.Write([]byte("x")); !errors.Is(err, syscall.EPIPE) {
		t.Errorf("a write after a reset: %v", err)
	}
	_ = near.Close()
	if _, err := near.Read(make([]byte, 1)); !errors.Is(err, net.ErrClosed) || near.Quiet() {
		t.Errorf("a read after Close: %v", err)
	}
}

func TestQuietSeesDataAndAnEnd(t *testing.T) {
	near, far := pair(t)
	if !near.Quiet() {
		t.Error("a new connection is not quiet")
	}
	_, _ = far.Write([]byte("x"))
	testkit.Eventually(t, "the byte to show", func() bool { return !near.Quiet() })
	if n, err := near.Read(make([]byte, 1)); n != 1 || !near.Quiet() {
		t.Errorf("looking took the byte: %d, %v", n, err)
	}
	_ = far.Close()
	testkit.Eventually(t, "the end to show", func() bool { return !near.Quiet() })
}
