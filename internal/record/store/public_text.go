package store

import (
	"net/netip"
	"path"
	"regexp"
	"strings"
)

// What stands in the public form for what was left out.
const (
	hiddenAddress = "[address]"
	hiddenPath    = "[path]"
	hiddenValue   = "[hidden]"
)

var (
	urlText    = regexp.MustCompile(`(?i)\b[a-z][a-z0-9+.-]*://[^\s"'<>]*[^\s"'<>.,;:)]`)
	variable   = regexp.MustCompile(`\b([A-Z][A-Z0-9_]+|[a-z]+_proxy)=("[^"]*"|'[^']*'|\S+)`)
	hostOption = regexp.MustCompile(`(--(?:[a-z]+[-_])*(?:host|hostname|addr|address)[= ])[^\s"']+`)
	mailbox    = regexp.MustCompile(`\b[\w.+-]+@[A-Za-z][\w-]*(\.[\w-]+)*`)
	ipv6Text   = regexp.MustCompile(`\[[0-9A-Fa-f:.]+(%\w+)?\](:\d+)?|[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*[0-9A-Fa-f]`)
	ipv4Text   = regexp.MustCompile(`\b\d{1,3}(\.\d{1,3}){3}(:\d+)?\b`)
	hostPort   = regexp.MustCompile(`(^|[^\w.-])[A-Za-z][\w.-]*:\d{2,5}\b`)
	hostName   = regexp.MustCompile(`(?i)\b([a-z0-9-]+\.)+(com|net|org|edu|gov|io|ai|dev|cloud|internal|local|lan|corp|svc|home|example|test)\b`)
	lookup     = regexp.MustCompile(`\blookup [\w.-]+( on |: )`)
	quotedPath = regexp.MustCompile(`"(~|\.\.?)?/[^"]+"|'(~|\.\.?)?/[^']+'`)
	slashed    = regexp.MustCompile("[^\\s\"'`<>=,;:()\\[\\]]*/[^\\s\"'`<>=,;:()\\[\\]]*[^\\s\"'`<>=,;:()\\[\\].]")
	route      = regexp.MustCompile(`^/(v1/[a-z_/]+|api/[a-z]+|health\w*|metrics|props|slots|tokenize|thread)$`)
	fileName   = regexp.MustCompile(`(?i)\.(gguf|safetensors|bin|pt|csv|tsv|jsonl?|ya?ml|toml|log|txt|gz|py|sh|pem|crt|key|jinja|db)$`)
	rooted     = regexp.MustCompile(`^(~\w*|\.\.?|\$\w+)?/`)
)

// PublicText returns a person's words without the addresses, paths and
// environment variables that can be told by their shape. That is not enough for
// what muster quotes from elsewhere; see Entry.published.
func PublicText(text string) string {
	if !strings.ContainsAny(text, "/:.=@-") {
		return text
	}
	text = variable.ReplaceAllString(text, "$1="+hiddenValue)
	text = urlText.ReplaceAllString(text, hiddenAddress)
	text = quotedPath.ReplaceAllStringFunc(text, func(quoted string) string {
		if inner := quoted[1 : len(quoted)-1]; isPath(inner) {
			return quoted[:1] + hidePath(inner) + quoted[:1]
		}
		return quoted
	})
	text = slashed.ReplaceAllStringFunc(text, func(word string) string {
		if isPath(word) {
			return hidePath(word)
		}
		return word
	})
	return hideHosts(strings.ReplaceAll(text, hiddenPath+hiddenPath, hiddenPath))
}

func hideHosts(text string) string {
	text = hostOption.ReplaceAllString(text, "${1}"+hiddenAddress)
	text = lookup.ReplaceAllString(text, "lookup "+hiddenAddress+"$1")
	text = mailbox.ReplaceAllString(text, hiddenAddress)
	text = ipv6Text.ReplaceAllStringFunc(text, func(word string) string {
		host, _, _ := strings.Cut(strings.TrimPrefix(word, "["), "]")
		if _, err := netip.ParseAddr(host); err == nil {
			return hiddenAddress
		}
		return word
	})
	text = ipv4Text.ReplaceAllString(text, hiddenAddress)
	text = hostPort.ReplaceAllString(text, "${1}"+hiddenAddress)
	return hostName.ReplaceAllString(text, hiddenAddress)
}

// isPath tells a path from a rate (120/min), a date, a model (org/name) and a route.
func isPath(word string) bool {
	if rooted.MatchString(word) {
		return !route.MatchString(word)
	}
	return fileName.MatchString(word) || strings.HasPrefix(word, ".") ||
		strings.Count(word, "/") > 1 && strings.Trim(word, "0123456789/") != ""
}

// hidePath keeps a file's own name, which is often all that names a model or a trace.
func hidePath(name string) string {
	if fileName.MatchString(name) {
		return hiddenPath + "/" + path.Base(name)
	}
	return hiddenPath
}
