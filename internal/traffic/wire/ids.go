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
// has only the start. Earlier is the reasoning, if the last part is the text after it.
func align(v vocabulary, ids []byte, earlier, delivered string, stops []string) (aligned []byte, owed string, err error) {
	raw, err := v.spell(ids)
	if err != nil || len(stops) == 0 && strings.HasSuffix(raw, delivered) {
		return ids, "", err
	}
	const enough = 32 // bytes, where a parser has left something out of the middle
	at := locate(raw, earlier, delivered)
	if at < 0 {
		delivered = delivered[max(len(delivered)-enough, 0):]
		if at = strings.LastIndex(raw, delivered); at < 0 {
			return nil, "", errors.New("its token ids do not spell the text that was sent")
		}
	}
	wanted, longer := raw[:at+len(delivered)], raw
	if wanted == raw {
		return ids, "", nil
	}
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
	if owed = longer[len(wanted):]; err != nil || !strings.ContainsAny(owed, "<[{|`\ufffd") && newSeam(owed, owed, stops).tail == "" {
		return aligned, owed, err
	}
	aligned, err = v.tokens(wanted) // since the rest may be a marker, half a character, or the start of a stop string
	return aligned, "", err
}

// locate finds a part in all that the model wrote. A short one may come again in what
// is held back, so its place is the first that follows the earlier part and a marker.
// Failing that it is the last, or -1.
func locate(raw, earlier, part string) int {
	if from := strings.Index(raw, earlier); from >= 0 {
		from += len(earlier)
		for at := from; at < len(raw); at++ {
			n := strings.Index(raw[at:], part)
			if n < 0 {
				break
			}
			at += n
			between := strings.TrimSpace(raw[from:at])
			if between == "" && earlier == "" && !strings.HasPrefix(part, "<") || strings.HasSuffix(between, ">") || strings.HasSuffix(between, "]") {
				return at
			}
		}
	}
	return strings.LastIndex(raw, part)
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
