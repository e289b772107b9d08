package downstream

import (
	"bufio"
	"errors"
	"math/rand/v2"
	"net/http"
	"reflect"
	"strings"
	"testing"
)

// plainHeads are what curl, httpx, undici, Go and a browser send.
var plainHeads = []string{
	"POST /v1/chat/completions HTTP/1.1\r\nHost: 127.0.0.1:8080\r\nUser-Agent: curl/8.5.0\r\nAccept: */*\r\nContent-Type: application/json\r\nContent-Length: 12\r\n\r\n",
	"POST /v1/messages?beta=true HTTP/1.1\r\nHost: muster\r\nAccept-Encoding: gzip, deflate\r\nConnection: keep-alive\r\nX-Stainless-OS: Linux\r\nX-Api-Key: k\r\nContent-Length: 0\r\n\r\n",
	"POST /api/chat HTTP/1.1\r\nhost: [::1]:80\r\nconnection: keep-alive\r\ncontent-length:  7 \r\nsec-fetch-mode: cors\r\n\r\n",
	"GET /v1/models/org/name:8b HTTP/1.1\r\nHost: h\r\nConnection: Close\r\nVia: a\r\nvia:b\r\nEmpty:\r\nName: é\r\n\r\n",
	"OPTIONS /v1/responses/r_1/input_items?limit=2&include[]=a%20b HTTP/1.1\r\nHost: h\r\nOrigin: http://page\r\n\r\n",
}

// readPlain returns the length of a plain head, and the request.
func readPlain(data string) (int, *http.Request, error) {
	c := &conn{}
	c.request = &http.Request{URL: &c.url, Header: http.Header{}}
	length, err := headLength([]byte(data[:min(len(data), bufferBytes)]))
	if length > 0 {
		err = c.parseHead(data[:length])
	}
	return length, c.request, err
}

// agree fails unless data is left to net/http, or is read just as net/http reads it.
func agree(t *testing.T, data string) (plain bool) {
	t.Helper()
	length, ours, err := readPlain(data)
	if err != nil || length == 0 {
		return false
	}
	source := strings.NewReader(data)
	reader := bufio.NewReader(source)
	theirs, err := http.ReadRequest(reader)
	if err != nil {
		t.Fatalf("%q is taken for plain, but net/http says: %v", data, err)
	}
	type reading struct {
		method, target, path, query, url, host string
		header                                 http.Header
		head, body                             int64
		closes, chunked                        bool
	}
	read := func(r *http.Request, head int) reading {
		return reading{r.Method, r.RequestURI, r.URL.Path, r.URL.RawQuery, r.URL.String(), r.Host, r.Header, int64(head), r.ContentLength, r.Close, r.TransferEncoding != nil}
	}
	if got, want := read(ours, length), read(theirs, len(data)-source.Len()-reader.Buffered()); !reflect.DeepEqual(got, want) {
		t.Fatalf("%q is read as\n%+v, and by net/http as\n%+v", data, got, want)
	}
	return true
}

func TestCommonClientsArePlainHoweverTheirBytesArrive(t *testing.T) {
	for _, head := range plainHeads {
		if !agree(t, head+"{}\n\r\n\r\n") {
			t.Errorf("%q is not plain", head)
		}
		for cut := range len(head) {
			if length, _, err := readPlain(head[:cut]); length != 0 || err != nil {
				t.Fatalf("%q gave %d, %v", head[:cut], length, err)
			}
		}
	}
}

func TestDoubtfulHeadsAreNotPlain(t *testing.T) {
	const post, host = "POST / HTTP/1.1\r\n", "Host: h\r\n"
	for _, head := range []string{
		post, post + host + host, post + "Host:\r\n", post + "Host: a b\r\n",
		post + host + "Transfer-Encoding: chunked\r\n", post + host + "Content-Length: 1\r\ntransfer-encoding: x\r\n",
		post + host + "Content-Length: 1\r\nContent-Length: 1\r\n", post + host + "Content-Length: +1\r\n", post + host + "Content-Length: 1, 1\r\n",
		post + host + "Content-Length:\r\n", post + host + "Content-Length : 1\r\n", post + host + "Content-Length: 9223372036854775808\r\n",
		post + host + "A: b\r\n c\r\n", post + host + "A: b\nC: d\r\n", post + host + "A: b\rC: d\r\n", post + host + "A: \x00\r\n", post + host + "A\r\n",
		post + host + "Expect: 100-continue\r\n", post + host + "Connection: Upgrade\r\n", post + host + "Connection: cloſe\r\n",
		post + host + "A: " + strings.Repeat("a", bufferBytes) + "\r\n",
		"HEAD / HTTP/1.1\r\n" + host, "GET / HTTP/1.0\r\n" + host, "GET http://h/ HTTP/1.1\r\n" + host, "GET /a%2Fb HTTP/1.1\r\n" + host,
		"GET  / HTTP/1.1\r\n" + host, "GET /?a#b HTTP/1.1\r\n" + host, "\r\n" + post + host, "PRI * HTTP/2.0\r\n", "\x16\x03\x01",
	} {
		if _, _, err := readPlain(head + "\r\n"); !errors.Is(err, errNotPlain) {
			t.Errorf("%.100q gave %v", head, err)
		}
	}
}

func TestAnEditedHeadIsReadAsNetHTTPReadsItOrNotAtAll(t *testing.T) {
	pieces := []string{
		"", " ", "\t", "\r", "\n", "\r\n", ":", "/", "?", "%", "#", ",", "0", "-", "\x00", "\x7f", "é", " HTTP/1.1\r\n",
		"Host: x\r\n", "Content-Length: 3\r\n", "Connection: close\r\n", "Transfer-Encoding: chunked\r\n", "Pragma: no-cache\r\n",
	}
	random, plain := rand.New(rand.NewPCG(1, 1)), 0
	const heads = 10000
	for range heads {
		head := plainHeads[random.IntN(len(plainHeads))]
		for range 1 + random.IntN(2) {
			at := random.IntN(len(head))
			head = head[:at] + pieces[random.IntN(len(pieces))] + head[min(at+random.IntN(3), len(head)):]
		}
		if agree(t, head) {
			plain++
		}
	}
	if plain < heads/10 || plain > heads*9/10 {
		t.Errorf("%d of %d were plain, which tests little", plain, heads)
	}
}

func FuzzHead(f *testing.F) {
	for _, head := range plainHeads {
		f.Add(head)
	}
	f.Fuzz(func(t *testing.T, data string) { agree(t, data) })
}
