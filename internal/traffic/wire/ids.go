package wire

import (
	"bytes"
	"errors"
	"fmt"
	"sort"
	"strings"

	"github.com/tidwall/gjson"
)

// collect keeps the token ids of an event. It returns false if the leg ends here,
// because the engine did not take the ids that it was handed.
func (t *transcript) collect(part *choice, promptIDs []byte) bool {
	s := t.strand(part.index)
	switch handed := t.leg.handedIDs; {
	case handed > 0 && (promptIDs != nil && countIDs(promptIDs) != handed || promptIDs == nil && part.says()):
		s.idsIgnored, t.leg.dropped = true, true
		return false
	case promptIDs != nil && handed > 0:
		t.leg.handedIDs = 0
	case t.answer.lost != "":
		return true
	case promptIDs != nil && t.promptIDs == nil && t.leg.before == 0:
		t.promptIDs = bytes.Clone(promptIDs)
	}
	if len(part.ids) > 0 && !s.replayed {
		s.ids, t.kept = append(append(s.ids, ','), part.ids...), t.kept+1+len(part.ids)
	}
	return true
}

func countIDs(list []byte) int { return bytes.Count(list, []byte(",")) + 1 }

// align returns the ids that spell the answer up to the end of what was delivered
// of its last part, each after a comma. An engine's ids can be ahead of its text: it
// holds back what may become a stop string or a marker, and one event may hold both
// a word and the start of a call. Owed is the rest of a token of which the client
// has only the start.
func align(v vocabulary, ids []byte, delivered string) (aligned []byte, owed string, err error) {
	raw, err := v.spell(ids)
	if err != nil || strings.HasSuffix(raw, delivered) {
		return ids, "", err
	}
	const enough = 32 // bytes, where a parser has left something out of the middle
	at := strings.LastIndex(raw, delivered)
	if at < 0 {
		delivered = delivered[max(len(delivered)-enough, 0):]
		if at = strings.LastIndex(raw, delivered); at < 0 {
			return nil, "", errors.New("its token ids do not spell the text that was sent")
		}
	}
	wanted, longer := raw[:at+len(delivered)], raw
	aligned = ids
	sort.Search(len(ids), func(n int) bool { // for the fewest ids that spell all of it
		fewer := ids[:max(bytes.LastIndexByte(ids[:n+1], ','), 0)]
		if len(fewer) == len(aligned) || err != nil {
			return true
		}
		var text string
		if text, err = v.spell(fewer); !strings.HasPrefix(text, wanted) {
			return false
		}
		aligned, longer = fewer, text
		return true
	})
	if owed = longer[len(wanted):]; err != nil || !strings.ContainsAny(owed, "<[{|`\ufffd") {
		return aligned, owed, err
	}
	aligned, err = v.tokens(wanted) // since the rest may be a marker, or half a character
	return aligned, "", err
}

// A vocabulary is the tokenizer of an engine that takes ids.
type vocabulary struct {
	meter Meter
	model string
}

func (v vocabulary) ask(path, members, want string) (gjson.Result, error) {
	if v.model != "" {
		members += `,"model":` + quoted(v.model)
	}
	reply, err := v.meter.Post(path, Body{[]byte("{" + members + "}")})
	value := gjson.GetBytes(reply, want)
	if err == nil && !value.Exists() {
		err = fmt.Errorf("the reply of %s has no %s", path, want)
	}
	return value, err
}

func (v vocabulary) spell(ids []byte) (string, error) {
	if len(ids) == 0 {
		return "", nil
	}
	text, err := v.ask("/detokenize", `"tokens":[`+string(ids[1:])+`]`, "prompt")
	return text.Str, err
}

func (v vocabulary) tokens(text string) (ids []byte, err error) {
	list, err := v.ask("/tokenize", `"prompt":`+quoted(text)+`,"add_special_tokens":false`, "tokens")
	for _, id := range list.Array() {
		ids = fmt.Appendf(ids, ",%d", id.Int())
	}
	return ids, err
}
