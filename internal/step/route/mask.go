package route

import (
	"encoding/base64"
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

const (
	masked = "[the pool's key]"
	// telling is how much of a key is worth hiding where a message breaks off inside it.
	telling = 6
)

// secrets lists what the latest replica was given to prove that it may serve.
func (x *exchange) secrets() []string {
	scheme, token, _ := strings.Cut(x.credential, " ")
	if token == "" {
		return nil
	}
	if plain, err := base64.StdEncoding.DecodeString(token); scheme == "Basic" && err == nil {
		if _, password, _ := strings.Cut(string(plain), ":"); password != "" {
			return []string{token, password}
		}
	}
	return []string{token}
}

// mask takes the pool's key out of a failure, since an engine, or a proxy before
// it, may quote the request's headers. A model's answer is left alone: it never saw the key.
func (x *exchange) mask(o outcome) outcome {
	if o.failure == nil {
		return o
	}
	for _, secret := range x.secrets() {
		pattern, e := spellings(secret), *o.failure
		e.Message, e.Body = pattern.ReplaceAllLiteralString(e.Message, masked), nil
		for n := len(secret) - 1; n >= telling; n-- {
			if before, cut := strings.CutSuffix(e.Message, secret[:n]); cut {
				e.Message = before + masked
			}
		}
		// muster's own error then stands in for the engine's reply.
		o.failure, o.held = &e, o.held && !pattern.Match(x.reply.bytes)
	}
	return o
}

// spellings matches a secret, also as JSON, a URL or HTML would escape it.
func spellings(secret string) *regexp.Regexp {
	var pattern strings.Builder
	for _, r := range secret {
		if r < unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r)) {
			pattern.WriteRune(r)
		} else {
			fmt.Fprintf(&pattern, `(?i:\\*\x{%x}|\\+u%04[1]x|%%%02[1]x|&#?\w+;)`, r)
		}
	}
	if len(secret) < telling { // or it would be found inside every other word
		return regexp.MustCompile(`\b` + pattern.String() + `\b`)
	}
	return regexp.MustCompile(pattern.String())
}

// quotesKey reports whether an engine's header holds the pool's key.
func quotesKey(secrets []string, value string) bool {
	for _, secret := range secrets {
		if (strings.Contains(value, secret) || strings.ContainsAny(value, `%\`)) && spellings(secret).MatchString(value) {
			return true
		}
	}
	return false
}
