package wire

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// relayNative reads an event of the engine's own Responses route.
func (s *responsesStream) relayNative(event Event) Step {
	data := string(event.Data)
	root := gjson.Parse(data)
	kind := cmp.Or(root.Get("type").Str, string(event.Name))
	switch response := root.Get("response"); {
	case strings.HasPrefix(data, "[DONE]"):
		return Step{Last: true}
	case !root.IsObject() || !gjson.Valid(data):
		s.answer.failure = brokenStream("the engine sent an event that is not a JSON object")
	case kind == "error" || reportsError(root):
		s.answer.failure = ReadError(0, event.Data)
	case s.heldBytes > MaxEventBytes:
		s.answer.failure = brokenStream(fmt.Sprintf("the engine sent %d MB of events and no output", MaxEventBytes>>20))
	case kind == "response.completed", kind == "response.incomplete", kind == "response.failed":
		s.open()
		s.adopt(response.Raw)
		s.last = responsesEvent{kind: kind, data: data}
		return Step{Last: true}
	case response.IsObject():
		stamped := s.call.stamp(response.Raw)
		s.opening = cmp.Or(s.opening, stamped)
		s.hold(kind, with(data, "response", stamped))
	default:
		s.open()
		before := s.outputs
		s.relayItemEvent(kind, root)
		return Step{Output: s.outputs > before}
	}
	return Step{}
}

func reportsError(object gjson.Result) bool {
	return isSet([]byte(object.Get("error").Raw)) || object.Get("object").Str == "error"
}

// relayItemEvent gives an event muster's item id, and the indexes that
// llama.cpp leaves out and the SDKs' stream helpers need.
func (s *responsesStream) relayItemEvent(kind string, event gjson.Result) {
	data, item := event.Raw, s.itemOf(kind, event)
	if item == nil {
		s.hold(kind, data)
		return
	}
	idPath := "item_id"
	if event.Get("item").IsObject() {
		idPath = "item.id"
	}
	data = with(data, idPath, quoted(item.id), "output_index", strconv.Itoa(item.index))
	subject, verb, _ := strings.Cut(strings.TrimPrefix(kind, "response."), ".")
	isText := subject == "output_text" || subject == "reasoning_text"
	if isText || subject == "content_part" {
		data = withDefaults(data, "content_index", "0")
	}
	switch {
	case subject == "content_part" && verb == "added":
		if item.parts++; item.parts > 1 {
			s.answer.pass(cmp.Or(s.answer.Extra, "more than one text"))
		}
	case isText && item.parts == 0:
		s.openPart(item)
	}
	s.hold(kind, data)
	switch delta := event.Get("delta"); {
	case kind == "response.output_text.delta":
		if delta.Str != "" {
			s.keep(item, inside(delta))
			s.deliver(Usage{}, choice{text: []byte(inside(delta))})
		}
	case verb == "added", verb == "done" && s.answer.Extra == "":
		// The end of a lone text waits too: cut before the response ends, it goes on.
	default:
		s.answer.pass(cmp.Or(s.answer.Extra, "content that is not text"))
		s.outputs++
	}
}

// itemOf finds the item that an event is about, or returns nil.
func (s *responsesStream) itemOf(kind string, event gjson.Result) *outputItem {
	id, callID := cmp.Or(event.Get("item_id").Str, event.Get("item.id").Str), event.Get("item.call_id").Str
	index := event.Get("output_index")
	if kind == "response.output_item.added" {
		item := s.addItem(event.Get("item.type").Str)
		item.engineID, item.callID, item.engineIndex = id, callID, index.Int()
		return item
	}
	// The id comes first, since Ollama gives a text and the call after it one index.
	for _, item := range slices.Backward(s.items) {
		if item.isKnownAs(id) || item.isKnownAs(callID) {
			return item
		}
	}
	for _, item := range slices.Backward(s.items) {
		if index.Exists() && item.engineIndex == index.Int() || !index.Exists() && id != "" {
			return item
		}
	}
	return nil
}

func (item *outputItem) isKnownAs(id string) bool {
	return id != "" && (id == item.engineID || id == item.callID)
}

// adopt takes the engine's finished response as the result, if it is whole.
func (s *responsesStream) adopt(response string) {
	response = strings.ToValidUTF8(strings.TrimSpace(response), "\ufffd")
	root := gjson.Parse(response)
	switch status := root.Get("status").Str; {
	case !root.IsObject() || !gjson.Valid(response):
		s.answer.failure = brokenStream("the engine's response is not a JSON object")
	case reportsError(root):
		s.answer.failure = ReadError(0, []byte(response))
	case root.Get("output.#").Int() > maxOutputItems:
		s.answer.failure = tooManyItems()
	case status != "completed" && status != "incomplete":
		s.answer.failure = brokenStream(fmt.Sprintf("the engine gave up the answer, with status %.40q", status))
	default:
		s.result = with(s.call.stamp(response), "output", s.renamed(root.Get("output").Array()), "store", strconv.FormatBool(s.call.Store))
		usage := root.Get("usage")
		s.deliver(Usage{
			InputTokens: countOf(usage, "input_tokens"), CachedTokens: countOf(usage, "input_tokens_details.cached_tokens"), OutputTokens: countOf(usage, "output_tokens"),
		}, choice{finish: []byte(status)})
	}
}

// renamed gives the final items the ids that they were streamed under. They are
// matched by type and order, since an engine may make new ids for them.
func (s *responsesStream) renamed(output []gjson.Result) string {
	unmatched, items := slices.Clone(s.items), make([]string, len(output))
	for n, item := range output {
		kind := item.Get("type").Str
		id := itemID(kind, s.call.ID, strconv.Itoa(len(s.items)+n))
		if i := slices.IndexFunc(unmatched, func(streamed *outputItem) bool { return streamed.kind == kind }); i >= 0 {
			id = unmatched[i].id
			unmatched = slices.Delete(unmatched, i, i+1)
		}
		items[n] = with(item.Raw, "id", quoted(id))
	}
	return jsonList(items)
}
