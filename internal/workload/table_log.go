package workload

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const formatAccessLog = "access log"

// logStamp matches the bracketed time of nginx, Apache, HAProxy and Envoy.
var logStamp = regexp.MustCompile(`(^|\s)\[(\d\d/[A-Za-z]{3}/\d{4}:|\d{4}-\d\d-\d\dT)\d\d:\d\d:\d\d[^\]]*\] `)

// probePaths are asked for by monitors and balancers, and load no replica.
var probePaths = []string{
	"/health", "/healthz", "/ready", "/readyz", "/live", "/livez", "/ping",
	"/metrics", "/v1/models", "/api/tags", "/api/version", "/favicon.ico",
}

func isAccessLog(first []line) bool {
	return slices.ContainsFunc(first, func(l line) bool { return logStamp.MatchString(l.text[:min(len(l.text), 1024)]) })
}

// accessLogTable has one column, the time of each request that is demand.
func accessLogTable(lines *lineReader, pathPrefix string, notes *notes) *table {
	cells := make([]string, 1)
	read := func() (row, error) {
		for {
			l, err := lines.next()
			if err != nil {
				return row{}, err
			}
			stamp, rest := cutLogStamp(l.text)
			method, path := requestLine(rest)
			switch why := whyLeftOut(method, path, pathPrefix); {
			case stamp == "" && !strings.Contains(l.text, " HTTP/"):
				notes.at(l.number, "left out, as not requests")
			case stamp == "":
				return row{line: l.number, bad: fmt.Errorf("%s has no time in square brackets", quote(l.text))}, nil
			case why != "":
				notes.at(l.number, why)
			default:
				cells[0] = stamp
				return row{line: l.number, cells: cells}, nil
			}
		}
	}
	return &table{format: formatAccessLog, columns: []string{"time"}, read: read}
}

// whyLeftOut is the note on a logged request that is not demand, or "".
func whyLeftOut(method, path, pathPrefix string) string {
	switch {
	case pathPrefix != "" && !strings.HasPrefix(path, pathPrefix):
		return "left out, as outside --path"
	case pathPrefix == "" && (method == "HEAD" || method == "OPTIONS" || slices.Contains(probePaths, path)):
		return "left out, as health checks and listings (--path chooses what counts)"
	default:
		return ""
	}
}

// The columns of an access log that is kept as JSON or CSV. A container's log
// has the whole line under "log".
var (
	pathRole = role{"the path", "", [][]string{
		{"path", "uri", "requesturi", "requestpath", "httppath", "url", "requesturl", "endpoint", "route"},
		{"request", "httprequest", "log", "line", "message"},
	}}
	methodRole = role{"the method", "", [][]string{{"method", "requestmethod", "httpmethod"}}}
)

// findPath finds the columns that say what a row asked for.
func (r *reader) findPath() error {
	hasPaths := func(column int) bool {
		return slices.ContainsFunc(r.sample, func(row row) bool {
			_, path := loggedRequest(row.cell(column))
			return strings.HasPrefix(path, "/")
		})
	}
	// These roles have no flag, so no error.
	r.path, _ = pathRole.find(r.table.columns, "", hasPaths)
	r.method, _ = methodRole.find(r.table.columns, "", func(int) bool { return true })
	if r.opt.Path != "" && r.path < 0 && r.table.format != formatAccessLog {
		return fmt.Errorf("it has no column of request paths for --path to choose by, among %s; leave --path out", listColumns(r.table.columns))
	}
	return nil
}

// leftOut reports whether a row's path shows that it is not demand, and notes it.
func (r *reader) leftOut(row row) bool {
	if r.path < 0 {
		return false
	}
	method, path := loggedRequest(row.cell(r.path))
	why := whyLeftOut(cmp.Or(method, row.cell(r.method)), path, r.opt.Path)
	if why != "" {
		r.notes.at(row.line, why)
	}
	return why != ""
}

// loggedRequest reads a path, a URL, a request line or a whole line of a log.
func loggedRequest(cell string) (method, path string) {
	if stamp, rest := cutLogStamp(cell); stamp != "" {
		return requestLine(rest)
	}
	if !strings.Contains(cell, " ") {
		cell = " " + cell
	}
	return requestLine(`"` + cell)
}

// cutLogStamp finds the first bracketed time; syslog puts a bracketed pid before it.
func cutLogStamp(text string) (stamp, rest string) {
	for {
		_, after, opened := strings.Cut(text, "[")
		inside, after, closed := strings.Cut(after, "]")
		if !opened || !closed {
			return "", ""
		}
		if len(inside) >= len("2006-01-02T15:04:05") && (inside[2] == '/' || inside[4] == '-') {
			return inside, after
		}
		text = after
	}
}

// requestLine reads the first quoted field. HAProxy's TCP logs have none.
func requestLine(text string) (method, path string) {
	_, request, _ := strings.Cut(text, `"`)
	method, request, _ = strings.Cut(request, " ")
	if end := strings.IndexAny(request, ` ?"`); end >= 0 {
		request = request[:end]
	}
	// HTTP/2 requests are logged with their scheme and host.
	if _, afterScheme, ok := strings.Cut(request, "://"); ok {
		_, path, _ = strings.Cut(afterScheme, "/")
		return method, "/" + path
	}
	return method, request
}
