package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"
)

// A conversation is a request to render a prompt, and not to run it.
type conversation struct {
	Model       string          `json:"model"`
	Messages    json.RawMessage `json:"messages"`
	Tools       json.RawMessage `json:"tools,omitempty"`
	TokenPieces bool            `json:"return_token_strs,omitempty"`
}

const probeTools = `[{"type":"function","function":{"name":"look_up","description":"Finds a word.",` +
	`"parameters":{"type":"object","properties":{"word":{"type":"string"}},"required":["word"]}}}]`

// conversations reach a template's default system prompt, and its parts for
// tools. Accepted fingerprints depend on them, so they do not change.
var conversations = []conversation{
	{Messages: json.RawMessage(`[{"role":"user","content":"Hi"}]`)},
	{Tools: json.RawMessage(probeTools), Messages: json.RawMessage(`[{"role":"system","content":"Be brief."},{"role":"user","content":"Define oxbow."},` +
		`{"role":"assistant","content":"","tool_calls":[{"id":"call00001","type":"function","function":{"name":"look_up","arguments":"{\"word\":\"oxbow\"}"}}]},` +
		`{"role":"tool","tool_call_id":"call00001","content":"A bend."},{"role":"assistant","content":"A bend."},{"role":"user","content":"Thanks."}]`)},
}

// dates matches what a template prints of the present moment, which differs
// between two days and between two time zones.
var dates = func() *regexp.Regexp {
	const (
		month = `(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*`
		day   = `\d\d?(?:st|nd|rd|th)?`
	)
	return regexp.MustCompile(strings.Join([]string{
		`\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?(?: ?[A-Z]{1,5}\b)?(?: ?[+-]\d\d:?\d\d)?`,
		`\d{1,4}[-/.年] ?\d\d?[-/.月] ?\d{1,4}`,
		`(?:` + day + `[ -]+)?` + month + `(?:[ -]+` + day + `\b)?`,
		`(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*`,
		`20[23]\d`,
	}, "|"))
}()

func maskDates(prompt string) string { return dates.ReplaceAllString(prompt, "<date>") }

// promptDigest covers the chat template, the defaults of its variables, and on
// some engines the tokenizer. It is the same on any day.
func (c *Client) promptDigest(ctx context.Context, id Identity) (string, error) {
	var prompts strings.Builder
	for _, chat := range conversations {
		chat.Model = id.Model
		prompt, err := "", error(nil)
		// Some engines answer 500 to what a template cannot render. Only one that lasts means that.
		for range 3 {
			if prompt, err = id.Kind.driver().render(ctx, c, id, chat); statusOf(err) != http.StatusInternalServerError {
				break
			}
		}
		known := c.Identity()
		switch failing := statusOf(err) == http.StatusInternalServerError; {
		case failing && known.Prompt != "" && known.listedFingerprint() == id.listedFingerprint():
			return known.Prompt, nil
		case err != nil && !failing && !refused(err):
			return "", err
		}
		prompts.WriteString(maskDates(prompt))
	}
	if prompts.Len() == 0 {
		return unset, nil
	}
	return digest(prompts.String()), nil
}

// pieceSpaces are the ways in which tokenizers spell a space.
var pieceSpaces = strings.NewReplacer("Ġ", " ", "▁", " ")

// renderByTokenizing turns the tokens back into text, since only there can a date be told.
func renderByTokenizing(ctx context.Context, c *Client, id Identity, chat conversation) (string, error) {
	chat.TokenPieces = true
	reply, err := c.post(ctx, "/tokenize", chat)
	tokens := reply.Get("tokens")
	if err != nil || !tokens.IsArray() {
		return "", err
	}
	text, err := c.post(ctx, "/detokenize", struct {
		Model       string          `json:"model"`
		Tokens      json.RawMessage `json:"tokens"`
		SkipSpecial bool            `json:"skip_special_tokens"`
	}{Model: id.Model, Tokens: json.RawMessage(tokens.Raw)})
	if err != nil && !refused(err) {
		return "", err
	}
	if prompt := text.Get("prompt").Str + text.Get("text").Str; prompt != "" {
		return prompt, nil
	}
	var pieces strings.Builder
	reply.Get("token_strs").ForEach(func(_, piece gjson.Result) bool {
		pieces.WriteString(pieceSpaces.Replace(piece.Str))
		return true
	})
	return cmp.Or(pieces.String(), tokens.Raw), nil
}
