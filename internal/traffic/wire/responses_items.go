package wire

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

const (
	responsePrefix = "resp_"
	// idDigits is the length of the random part of an id, in hexadecimal.
	idDigits      = 32
	maxInputItems = 100_000
)

// A Turn is what one response added to its conversation.
type Turn struct {
	ID string
	// Input and Output are JSON lists of items.
	Input, Output string
}

// IsResponseID reports whether muster could have made id.
func IsResponseID(id string) bool {
	digits, ok := strings.CutPrefix(id, responsePrefix)
	return ok && len(digits) == idDigits && strings.Trim(digits, "0123456789abcdef") == ""
}

var itemPrefixes = map[string]string{messageItem: "msg", reasoningItem: "rs", callItem: "fc", callOutputItem: "fco", customCallItem: "ctc", searchCallItem: "tsc"}

// The types of item that muster reads.
const (
	messageItem    = "message"
	reasoningItem  = "reasoning"
	callItem       = "function_call"
	callOutputItem = "function_call_output"
	referenceItem  = "item_reference"

	customCallItem   = "custom_tool_call"
	customOutputItem = "custom_tool_call_output"
	searchCallItem   = "tool_search_call"
	searchOutputItem = "tool_search_output"
	moreToolsItem    = "additional_tools"
	agentMessageItem = "agent_message"
)

// itemID holds its response's id, so that a reference to the item can be followed.
func itemID(kind, response, place string) string {
	return cmp.Or(itemPrefixes[kind], "item") + "_" + strings.TrimPrefix(response, responsePrefix) + place
}

// responseOf undoes itemID. It returns "" for an id that is not muster's.
func responseOf(item string) string {
	_, rest, _ := strings.Cut(item, "_")
	if id := responsePrefix + rest[:min(len(rest), idDigits)]; IsResponseID(id) {
		return id
	}
	return ""
}

// kindOf supplies the type that a message or a reference may leave out.
func kindOf(item gjson.Result) string {
	switch kind := item.Get("type").Str; {
	case kind != "":
		return kind
	case item.Get("role").Exists():
		return messageItem
	case item.Get("id").Exists():
		return referenceItem
	}
	return ""
}

func elements(list string) (all []string) {
	for _, element := range gjson.Parse(list).ForEach {
		all = append(all, element.Raw)
	}
	return all
}

func (c *ResponsesCall) readInput() *Error {
	switch input := c.get("input"); {
	case input.Type == gjson.String:
		c.input = []string{`{"role":"user","content":` + input.Raw + `}`}
	case input.IsArray():
		var err *Error
		input.ForEach(func(_, item gjson.Result) bool {
			if len(c.input) == maxInputItems {
				err = invalid("too_many_items", "input", "input has more than %d items", maxInputItems)
			} else if !item.IsObject() || kindOf(item) == "" {
				err = invalid("invalid_type", "input", "input[%d] must be an object with a type or a role", len(c.input))
			}
			c.input = append(c.input, item.Raw)
			return err == nil
		})
		if err != nil {
			return err
		}
	}
	if len(c.input) == 0 && c.Previous == "" {
		return invalid("missing_input", "input", "the request has no input; give a string or a list of items")
	}
	return nil
}

// References lists the responses whose output the input refers to by item
// id, in the input's order.
func (c *ResponsesCall) References() (ids []string) {
	seen := map[string]bool{}
	for _, raw := range c.input {
		if item := gjson.Parse(raw); kindOf(item) == referenceItem {
			if id := responseOf(item.Get("id").Str); !seen[id] {
				seen[id], ids = true, append(ids, id)
			}
		}
	}
	return ids
}

// SetContext gives the call its earlier turns, oldest first, and those of its
// References that exist. It refuses a context of more than limit bytes.
func (c *ResponsesCall) SetContext(history, referred []Turn, limit int64) *Error {
	for _, turn := range history {
		c.history = append(append(c.history, elements(turn.Input)...), elements(turn.Output)...)
	}
	known := map[string]string{}
	for _, turn := range referred {
		for _, item := range elements(turn.Output) {
			known[gjson.Get(item, "id").Str] = item
		}
	}
	for i, raw := range c.input {
		if item := gjson.Parse(raw); kindOf(item) == referenceItem {
			id := item.Get("id").Str
			if c.input[i] = known[id]; c.input[i] == "" {
				return invalid("item_not_found", "input", "input[%d] refers to %.100q, which is in the output of no response stored for this key; send the item itself", i, id)
			}
		}
	}
	c.expanded = len(history)+len(referred) > 0
	context, size := c.context(), int64(0)
	for _, item := range context {
		size += int64(len(item))
	}
	if size > limit {
		return ConversationTooLarge(limit, "max-body")
	}
	e, items := &c.editor, c.fields["input"]
	c.request.Prompt = e.appendUnmarked(e.appendUnmarked(nil, c.fields["tools"], span{}), c.fields["instructions"], span{})
	if c.expanded {
		e = &editor{src: []byte(jsonList(context))}
		items = span{0, len(e.src)}
	}
	c.request.Prompt = e.appendUnmarked(c.request.Prompt, items, span{})
	return nil
}

// ConversationTooLarge refuses a conversation that has outgrown a setting.
func ConversationTooLarge(limit int64, setting string) *Error {
	e := invalid("conversation_too_large", "input", "the conversation is over the limit of %d bytes; start a new one, or have the operator raise --%s", limit, setting)
	e.Status = 413
	return e
}

func (c *ResponsesCall) context() []string { return slices.Concat(c.history, c.input) }

// remembered is the context as the engine gets it.
func (c *ResponsesCall) remembered() []string {
	return slices.Delete(c.context(), c.forgotten.from, c.forgotten.to)
}

// Shorten implements Shortener, for "truncation": "auto". It forgets the oldest
// turns, about a quarter of the text at a time. It cuts only before a user's
// message, so that no call is parted from its output.
func (c *ResponsesCall) Shorten() bool {
	if c.get("truncation").Str != "auto" {
		return false
	}
	items := c.context()
	from := slices.IndexFunc(items, func(item string) bool {
		role := gjson.Get(item, "role").Str
		return role != "system" && role != "developer"
	})
	to := max(from, c.forgotten.to)
	cut, gone, left := to, 0, 0
	for _, item := range items[to:] {
		left += len(item)
	}
	for i := to; from >= 0 && i < len(items); i++ {
		if i > to && gjson.Get(items[i], "role").Str == "user" {
			if cut = i; gone >= left/4 {
				break
			}
		}
		gone += len(items[i])
	}
	if cut > to {
		c.forgotten.from, c.forgotten.to, c.expanded = from, cut, true
	}
	return cut > to
}

// Record splits Result into the turn, and the rest of the response. With whole
// set, the turn's input is the whole context, and needs no earlier turn.
func (c *ResponsesCall) Record(whole bool) (turn Turn, rest string) {
	result, input := c.Result(), c.input
	if whole {
		input = c.context()
	}
	return Turn{ID: c.ID, Input: jsonList(input), Output: gjson.Get(result, "output").Raw}, with(result, "output", "[]")
}

// Response joins what Record split.
func (t Turn) Response(rest string) string { return with(rest, "output", t.Output) }

// ListInput returns one page of the items that the last of turns was made from.
func ListInput(turns []Turn, query url.Values) (string, *Error) {
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), "20"))
	if err != nil || limit < 1 || limit > 100 {
		return "", invalid("invalid_value", "limit", "limit must be a number from 1 to 100")
	}
	items := inputItems(turns)
	switch query.Get("order") {
	case "", "desc":
		slices.Reverse(items)
	case "asc":
	default:
		return "", invalid("invalid_value", "order", "order must be asc or desc")
	}
	if after := query.Get("after"); after != "" {
		i := slices.IndexFunc(items, func(item listedItem) bool { return item.id == after })
		if i < 0 {
			return "", invalid("item_not_found", "after", "the response has no input item %.100q", after)
		}
		items = items[i+1:]
	}
	page, first, last := []string{}, "", ""
	for _, item := range items[:min(len(items), limit)] {
		page, first, last = append(page, item.full()), cmp.Or(first, item.id), item.id
	}
	return fmt.Sprintf(`{"object":"list","data":%s,"first_id":%s,"last_id":%s,"has_more":%t}`,
		jsonList(page), appendNullable(nil, first), appendNullable(nil, last), len(items) > limit), nil
}

type listedItem struct {
	id   string
	json gjson.Result
}

// inputItems gives each item an id of its own, the same in every listing.
func inputItems(turns []Turn) (items []listedItem) {
	taken := map[string]bool{"": true}
	for i, turn := range turns {
		all := elements(turn.Input)
		if i < len(turns)-1 {
			all = append(all, elements(turn.Output)...)
		}
		for place, raw := range all {
			item := listedItem{gjson.Get(raw, "id").Str, gjson.Parse(raw)}
			if taken[item.id] {
				item.id = itemID(kindOf(item.json), turn.ID, "i"+strconv.Itoa(place))
			}
			taken[item.id], items = true, append(items, item)
		}
	}
	return items
}

// full spells out the shorthands that a request may use and a listing may not.
func (l listedItem) full() string {
	item := with(l.json.Raw, "id", quoted(l.id))
	if kindOf(l.json) != messageItem {
		return item
	}
	if content := l.json.Get("content"); content.Type == gjson.String {
		part := `{"type":"input_text","text":` + content.Raw + `}`
		if l.json.Get("role").Str == "assistant" {
			part = textPart(messageItem, content.Raw)
		}
		item = with(item, "content", "["+part+"]")
	}
	return withDefaults(item, "type", `"message"`, "status", `"completed"`)
}
