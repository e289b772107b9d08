package wire

import (
	"net/http"
	"regexp"

	"github.com/tidwall/gjson"
)

// sessionHeaders are where Claude Code, Codex, OpenCode and their like name a session.
var sessionHeaders = []string{"X-Claude-Code-Session-Id", "Session-Id", "Session_id", "X-Session-Id", "X-Session-Affinity"}

// claudeSession finds the session in Claude Code's metadata.user_id, which is either
// user_U_account_A_session_S or JSON inside a string. Another client's names a person.
var claudeSession = regexp.MustCompile(`(?:_session_|"session_id": ?")([\w-]+)`)

// maxMetadataBytes keeps a huge field from being searched.
const maxMetadataBytes = 16 << 10

func (r *Request) noteSession(name string, value []byte) {
	switch {
	case name == "prompt_cache_key", name == "session_id" && r.Session == nil:
		r.Session = escapedText(value)
	case name == "metadata" && r.Session == nil && len(value) <= maxMetadataBytes:
		if match := claudeSession.FindStringSubmatch(gjson.GetBytes(value, "user_id").Str); match != nil {
			r.Session = []byte(match[1])
		}
	}
}

// SessionName is Session, or else what the request's headers give, or nil.
func (r *Request) SessionName(header http.Header) []byte {
	if len(r.Session) > 0 {
		return r.Session
	}
	for _, name := range sessionHeaders {
		if values := header[name]; len(values) > 0 && values[0] != "" {
			return []byte(values[0])
		}
	}
	return nil
}
