package wire

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

const searchTool = "tool_search"

// An offeredTool is a tool as the client knows it. Chat knows it as a function.
type offeredTool struct{ kind, namespace, name string }

// callItems maps each kind of tool that the client runs to the item that calls it.
var callItems = map[string]string{"function": callItem, "custom": customCallItem, searchTool: searchCallItem}

// toolOf reads a tool's definition, a choice of it, or a call to it.
func toolOf(v gjson.Result) offeredTool {
	tool := offeredTool{v.Get("type").Str, v.Get("namespace").Str, v.Get("name").Str}
	if tool.kind == searchTool {
		tool.name = searchTool
	}
	return tool
}

func (t offeredTool) chatName() string {
	if t.namespace == "" {
		return t.name
	}
	return strings.TrimSuffix(t.namespace, "__") + "__" + t.name
}

// eachTool visits a list's tools and those of its namespaces. What a namespace
// says of itself goes to its first tool.
func eachTool(list gjson.Result, namespace string, visit func(offeredTool, gjson.Result)) {
	for _, definition := range list.Array() {
		tool := toolOf(definition)
		if tool.namespace = namespace; tool.kind != "namespace" || namespace != "" {
			visit(tool, definition)
			continue
		}
		about := definition.Get("description").Str
		eachTool(definition.Get("tools"), tool.name, func(member offeredTool, of gjson.Result) {
			if about != "" {
				of, about = gjson.Parse(with(of.Raw, "description", quoted(about+"\n\n"+of.Get("description").Str))), ""
			}
			visit(member, of)
		})
	}
}

// fromAgent reports whether the request has what the engines' own routes drop or refuse.
func (c *ResponsesCall) fromAgent() bool {
	return c.get("max_tool_calls").Type == gjson.Number ||
		slices.ContainsFunc(c.get("tools").Array(), func(tool gjson.Result) bool {
			kind := tool.Get("type").Str
			return kind == "namespace" || kind == "custom" || kind == searchTool
		}) ||
		slices.ContainsFunc(c.context(), func(item string) bool {
			kind := gjson.Get(item, "type").Str
			return kind == customCallItem || kind == searchCallItem || kind == moreToolsItem || kind == agentMessageItem
		})
}

// writeTools offers each tool that the client runs, as a function.
func (c *ResponsesCall) writeTools(r *chatRequest) (err *Error) {
	c.offered = map[string]offeredTool{}
	choice, allowed, searchesWeb := c.get("tool_choice"), func(offeredTool) bool { return true }, false
	if choice.Get("type").Str == "allowed_tools" {
		named := choice.Get("tools").Array()
		choice, allowed = choice.Get("mode"), func(tool offeredTool) bool {
			return slices.ContainsFunc(named, func(v gjson.Result) bool {
				return v.Get("name").Str == cmp.Or(tool.namespace, tool.name) || toolOf(v) == tool
			})
		}
	}
	offer := func(tool offeredTool, definition gjson.Result) {
		switch earlier, taken := c.offered[tool.chatName()]; {
		case !allowed(tool), earlier == tool && taken:
		case strings.HasPrefix(tool.kind, "web_search"):
			searchesWeb = true
		case callItems[tool.kind] == "", tool.kind == searchTool && definition.Get("execution").Str != "client":
			err = cmp.Or(err, untranslatable("tools", "a tool of type %.40q", tool.kind))
		case taken:
			err = cmp.Or(err, invalid("duplicate_tool", "tools", "two tools would both be named %.100q for the engine; rename one", tool.chatName()))
		default:
			c.offered[tool.chatName()] = tool
			r.offer(tool.chatName(), definition.Get("description").Str, schemaOf(tool, definition), definition.Get("strict").Raw)
		}
	}
	eachTool(c.get("tools"), "", offer)
	for _, item := range c.context() {
		if kind := gjson.Get(item, "type").Str; kind == searchOutputItem || kind == moreToolsItem {
			eachTool(gjson.Get(item, "tools"), "", offer)
		}
	}
	// No engine searches the web. An agent offers that beside its own tools, and
	// does without; a request that offers nothing else depends on it.
	if searchesWeb && len(r.tools) == 0 && r.portable && choice.Str != "none" {
		err = cmp.Or(err, untranslatable("tools", "a web_search tool with no other beside it"))
	}
	switch tool := toolOf(choice); {
	case c.get("max_tool_calls").Raw == "0":
		r.set("tool_choice", `"none"`)
	case !choice.IsObject():
		r.set("tool_choice", choice.Raw)
	case callItems[tool.kind] != "":
		r.force(tool.chatName())
	default:
		err = cmp.Or(err, untranslatable("tool_choice", "a tool_choice of type %.40q", tool.kind))
	}
	return err
}

// schemaOf gives a custom tool, which takes free text, one argument to hold it.
func schemaOf(tool offeredTool, definition gjson.Result) string {
	if tool.kind != "custom" {
		return definition.Get("parameters").Raw
	}
	about := "The tool's whole input, as plain text."
	if format := definition.Get("format"); format.Get("type").Str == "grammar" {
		about += " It must match this " + format.Get("syntax").Str + " grammar:\n" + format.Get("definition").Str
	}
	return `{"type":"object","properties":{"input":{"type":"string","description":` + quoted(about) + `}},"required":["input"]}`
}

// called returns the tool that a model named. A prompt may speak of a tool
// without its namespace, so that counts too where only one has the name.
func (c *ResponsesCall) called(name string) offeredTool {
	if tool, ok := c.offered[name]; ok {
		return tool
	}
	var same []offeredTool
	for _, tool := range c.offered {
		if tool.name == name {
			same = append(same, tool)
		}
	}
	if len(same) == 1 {
		return same[0]
	}
	return offeredTool{kind: "function", name: name}
}
