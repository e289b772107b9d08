package workload

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"muster/internal/traffic/table"
)

var (
	// ginLine is how Ollama logs a request when it ends: time, status, latency, method and path.
	ginLine = regexp.MustCompile(`\[GIN\] (\S+ - \S+) \| *(\d+) *\| *(\S+) *\|[^|]*\| *([A-Z]+) +"?([^"\s]*)`)
	// addedStamp is the time that kubectl, docker, journalctl or a cloud's balancer puts before a line.
	addedStamp = regexp.MustCompile(`^(?:\[pod/\S+ |(?:https?|h2) |\S+ +\| )?(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[.,\d]*(?:Z|[+-]\d\d:?\d\d)?)`)
	colour     = regexp.MustCompile(`\x1b\[[\d;]*m`)
	methods    = []string{"POST", "GET", "HEAD", "OPTIONS", "PUT", "DELETE", "PATCH"}

	// The ends of the paths that make a replica work, and of those that do not.
	inferenceRoutes = strings.Fields(`/completions /embeddings /responses /messages /api/chat /generate /generate_stream /api/embed /embed
		/completion /embedding /infill /rerank /reranking /score /classify /pooling /encode /invocations /transcriptions /translations /speech`)
	probeRoutes = strings.Fields(`/health /healthz /health_generate /healthcheck /ready /readyz /readiness /live /livez /liveness /liveliness /ping
		/metrics /models /version /props /slots /info /load /server_info /get_model_info /get_server_info /model_info /favicon.ico
		/api/tags /api/ps /api/show /api/pull /tokenize /detokenize /apply-template /count_tokens /input_tokens /cancel`)
)

// A logged request is what an access log says was asked. Any part may be missing.
type logged struct{ method, path, status string }

func isLogLine(line string) bool { return requestIn(line, false).method != "" || isConnection(line) }

// isConnection reports a line of HAProxy in TCP mode.
func isConnection(line string) bool {
	return !strings.Contains(line, `"`) && strings.IndexByte(logStamp(line), '/') == 2
}

func plain(line string) string {
	if strings.IndexByte(line, '\x1b') < 0 {
		return line
	}
	return colour.ReplaceAllString(line, "")
}

func ginFields(line string) []string {
	if !strings.Contains(line, "[GIN] ") {
		return nil // spares other logs the pattern
	}
	return ginLine.FindStringSubmatch(plain(line))
}

// logStamp finds a line's time: Ollama's, the one in square brackets of nginx,
// Apache, HAProxy, Envoy and SGLang, or else one that was put before the line.
func logStamp(line string) string {
	if gin := ginFields(line); gin != nil {
		return gin[1]
	}
	for rest := plain(line); rest != ""; {
		var inside string
		_, rest, _ = strings.Cut(rest, "[")
		inside, rest, _ = strings.Cut(rest, "]")
		if len(inside) >= len(time.DateTime) && inside[0] <= '9' && (inside[2] == '/' || inside[4] == '-') && strings.Contains(inside, ":") {
			return inside
		}
	}
	if added := addedStamp.FindStringSubmatch(line); added != nil {
		return added[1]
	}
	return ""
}

// logLatency is how long before its line's time a request arrived, where the log says.
func logLatency(line string) (latency time.Duration) {
	if gin := ginFields(line); gin != nil {
		latency, _ = time.ParseDuration(gin[3]) // zero if it is none
	}
	return min(max(latency, 0), day)
}

// requestIn reads the request in a line of a log. A cell may also be a bare
// request line, path or URL.
func requestIn(text string, isCell bool) logged {
	if gin := ginFields(text); gin != nil {
		return logged{gin[4], pathOf(gin[5]), gin[2]}
	}
	switch text = plain(text); {
	case isCell && !strings.Contains(text, " "):
		return logged{path: pathOf(text)}
	case strings.Contains(text, `, request: "`): // nginx's error log quotes a request that has a line of its own
		return logged{}
	case strings.Contains(text, "log_server_r"): // llama.cpp
		_, text, _ = strings.Cut(text, "request: ")
	case !isCell:
		_, text, _ = strings.Cut(text, `"`)
	}
	for text != "" {
		var field string
		field, text, _ = strings.Cut(text, `"`)
		if method, target, _ := strings.Cut(field, " "); slices.Contains(methods, method) && pathOf(target) != "" {
			status, _, _ := strings.Cut(strings.TrimLeft(text, " "), " ")
			return logged{method, pathOf(target), status}
		}
	}
	return logged{}
}

// pathOf returns the path of a request's target, which HTTP/2 logs with its host.
func pathOf(target string) string {
	if end := strings.IndexAny(target, " ?"); end >= 0 {
		target = target[:end]
	}
	if _, afterScheme, isURL := strings.Cut(target, "://"); isURL {
		_, target, _ = strings.Cut(afterScheme, "/")
		return "/" + target
	}
	if !strings.HasPrefix(target, "/") {
		return ""
	}
	return target
}

// findPath finds the columns that say what a row asked for.
func (r *reader) findPath() {
	if r.format.name != "" {
		return
	}
	// These roles have no flag, so no error.
	r.path, _ = r.find(pathRole, "")
	r.method, _ = r.find(methodRole, "")
	r.status, _ = r.find(statusRole, "")
}

// routes counts the requests to routes of inference, and to unknown ones.
type routes struct {
	known, unknown int
	example        string
}

// siftLogged returns why a row of an access log is not demand, or nil.
func (r *reader) siftLogged(row table.Row) error {
	asked := requestIn(row.Cell(r.path), r.Layout != table.Log)
	method, status := cmp.Or(asked.method, strings.ToUpper(row.Cell(r.method))), cmp.Or(row.Cell(r.status), asked.status)
	endsPath := func(route string) bool { return strings.HasSuffix(strings.TrimSuffix(asked.path, "/"), route) }
	switch known := slices.ContainsFunc(inferenceRoutes, endsPath); {
	case asked.path == "" && r.Layout == table.Log && isConnection(row.Cell(0)):
		if r.opt.Values != valuesRequests {
			return leaveOut("connections, which may carry many requests (--values requests counts each as one)")
		}
	case asked.path == "" && row.Cell(r.input) == "":
		return leaveOut("not requests")
	case !strings.HasPrefix(asked.path, r.opt.Path):
		return leaveOut("outside --path")
	case asked.path == "", method == "GET" && asked.path == r.opt.Path && asked.path != "/":
	case method != "POST" && slices.Contains(methods, method), !known && (asked.path == "/" && method == "" || slices.ContainsFunc(probeRoutes, endsPath)):
		return leaveOut("health checks, listings and other calls that are not inference")
	case len(status) == 3 && (status[0] == '3' || (status[0] == '4' && !known && status != "429" && status != "499")):
		return leaveOut("redirects, or calls of a route that is not there")
	case known:
		r.routes.known++
	default:
		r.routes.unknown++
		r.routes.example = asked.path
	}
	return nil
}

// checkRoutes asks whether unknown routes are demand, if they could change the answer.
func (r *reader) checkRoutes() error {
	switch seen := r.routes; {
	case seen.unknown == 0 || r.opt.Path != "":
	case seen.known > 0 && seen.unknown*50 > seen.known:
		return fmt.Errorf("it has %d requests for inference, and %d to other routes, such as %s; count one prefix with --path, such as --path /v1, or all with --path /",
			seen.known, seen.unknown, table.Quote(seen.example))
	default:
		r.Notes.Add("%d requests to routes that muster does not know were counted; --path chooses what counts", seen.unknown)
	}
	return nil
}
