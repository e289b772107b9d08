package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"muster/internal/base/slo"
)

// Work is one kind of request, sent in a closed loop on several connections.
type work struct {
	mark        string
	bytes       int
	connections int
	// units is how many of the things being priced one request holds.
	units int
}

var (
	smallCall = work{mark: markCall, bytes: 2 << 10, connections: 16, units: 1}
	largeCall = work{mark: markCall, bytes: 400 << 10, connections: 4, units: 1}
	stream    = work{mark: markStream, bytes: 2 << 10, connections: 64, units: chunksPerStream}
	held      = work{mark: markHold, bytes: 200}
)

// serial makes each prompt differ from its first block on, as strangers' do.
var serial atomic.Int64

type client struct {
	conn    net.Conn
	reader  *bufio.Reader
	request []byte
	serial  []byte // the part of request that changes
	body    bytes.Buffer
}

func (w work) dial(address string) (*client, error) {
	address, secure := strings.CutPrefix(address, "https://")
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return nil, err
	}
	if secure {
		conn = tls.Client(conn, &tls.Config{InsecureSkipVerify: true}) // the rig made the certificate a moment ago
	}
	const line = `The ferryman counted the boats as they came in, and wrote \"late\" beside each one that had missed the tide.\n`
	body := fmt.Sprintf(`{"model":"sim","stream":%t,"messages":[{"role":"user","content":"%s ############ %s"}]}`,
		w.mark != markCall, w.mark, strings.Repeat(line, w.bytes/len(line)))
	request := fmt.Appendf(nil, "POST /v1/chat/completions HTTP/1.1\r\nHost: %s\r\nUser-Agent: cost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", address, len(body), body)
	return &client{conn: conn, reader: bufio.NewReader(conn), request: request, serial: request[bytes.IndexByte(request, '#'):][:0]}, nil
}

func (c *client) send() error {
	_ = fmt.Appendf(c.serial, "%012d", serial.Add(1)) // in place
	if err := c.conn.SetDeadline(time.Now().Add(time.Minute)); err != nil {
		return err
	}
	_, err := c.conn.Write(c.request)
	return err
}

// call makes one request, and checks that the whole answer came.
func (c *client) call(w work) error {
	if err := c.send(); err != nil {
		return err
	}
	response, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	c.body.Reset()
	if _, err := io.Copy(&c.body, response.Body); err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK || bytes.Count(c.body.Bytes(), []byte(`"finish_reason"`)) < w.units {
		return fmt.Errorf("%s: %.200s", response.Status, c.body.Bytes())
	}
	return nil
}

// drive keeps up the work for a period, and returns how many units were done.
func (w work) drive(ctx context.Context, address string, period time.Duration) (int, error) {
	var units atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	end := time.Now().Add(period)
	for i := range w.connections {
		group.Go(func() error {
			c, err := w.dial(address)
			if err != nil {
				return err
			}
			defer c.conn.Close()
			time.Sleep(chunkInterval * time.Duration(i) / time.Duration(w.connections)) // so that streams are out of step
			for ctx.Err() == nil && time.Now().Before(end) {
				if err := c.call(w); err != nil {
					return err
				}
				units.Add(int64(w.units))
			}
			return nil
		})
	}
	err := group.Wait()
	return int(units.Load()), err
}

// addedLatency alternates small calls through the router and straight to the
// engine, one at a time, and returns the differences between their percentiles.
func addedLatency(ctx context.Context, router, engine string, period time.Duration) (p50, p99 time.Duration, err error) {
	var clients [2]*client
	var times [2][]time.Duration
	for i, address := range []string{router, engine} {
		if clients[i], err = smallCall.dial(address); err != nil {
			return 0, 0, err
		}
		defer clients[i].conn.Close()
	}
	for end := time.Now().Add(period); ctx.Err() == nil && time.Now().Before(end); {
		for i, c := range clients {
			start := time.Now()
			if err := c.call(smallCall); err != nil {
				return 0, 0, err
			}
			times[i] = append(times[i], time.Since(start))
		}
	}
	added := func(p float64) time.Duration { return slo.Percentile(times[0], p) - slo.Percentile(times[1], p) }
	return added(50), added(99), nil
}

// hold opens a stream and waits for it to begin.
func hold(address string) (*client, error) {
	c, err := held.dial(address)
	if err != nil {
		return nil, err
	}
	line := ""
	if err = c.send(); err == nil {
		line, err = c.reader.ReadString('\n')
	}
	if err == nil && !strings.Contains(line, " 200 ") {
		err = fmt.Errorf("a stream was answered %q", line)
	}
	if err != nil {
		_ = c.conn.Close()
		return nil, err
	}
	return c, nil
}
