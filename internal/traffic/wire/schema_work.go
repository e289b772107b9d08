package wire

import "github.com/tidwall/gjson"

// Work is counted in bytes read. A recursive schema with alternatives multiplies it
// at each level of the value, so a few lines of each could take years.
const (
	maxCheckWork = 32 << 20
	workPerVisit = 64
)

// affords reports whether validating a text of JSON takes a bounded time.
func (w *schemaWalk) affords(text string) bool {
	w.visit(w.root, gjson.Parse(text))
	return w.work <= maxCheckWork
}

// visit adds at least the work of applying a schema to a value.
func (w *schemaWalk) visit(node any, value gjson.Result) {
	if node == nil || w.work > maxCheckWork {
		return
	}
	schema, _ := node.(map[string]any)
	named, _ := schema["properties"].(map[string]any)
	w.work += workPerVisit + len(value.Raw) + len(named)
	for _, keyword := range [...]string{"enum", "const", "required", "dependentRequired", "dependencies"} {
		w.work += sizeOf(schema[keyword])
	}
	if pattern, has := schema["pattern"].(string); has {
		w.work += w.patterns[pattern] * len(value.Str)
	}
	next, _ := w.inPlace(schema)
	for _, other := range next {
		w.visit(other, value)
	}
	switch {
	case value.IsObject():
		keyed, _ := schema["patternProperties"].(map[string]any)
		value.ForEach(func(key, member gjson.Result) bool {
			for pattern, other := range keyed {
				w.work += w.patterns[pattern] * len(key.Raw)
				w.visit(other, member)
			}
			w.visit(schema["propertyNames"], key)
			w.visit(schema["unevaluatedProperties"], member)
			if own, has := named[key.Str]; has {
				w.visit(own, member)
			} else {
				w.visit(schema["additionalProperties"], member)
			}
			return w.work <= maxCheckWork
		})
	case value.IsArray():
		tuple, isOld := schema["items"].([]any)
		rest := schema["additionalItems"]
		if !isOld {
			tuple, _ = schema["prefixItems"].([]any)
			rest = schema["items"]
		}
		value.ForEach(func(_, item gjson.Result) bool {
			w.visit(schema["contains"], item)
			w.visit(schema["unevaluatedItems"], item)
			if len(tuple) > 0 {
				w.visit(tuple[0], item)
				tuple = tuple[1:]
			} else {
				w.visit(rest, item)
			}
			return w.work <= maxCheckWork
		})
	}
}

// sizeOf is about how long a value of JSON is.
func sizeOf(value any) (size int) {
	switch value := value.(type) {
	case string:
		size = len(value)
	case []any:
		for _, item := range value {
			size += sizeOf(item)
		}
	case map[string]any:
		for key, member := range value {
			size += len(key) + sizeOf(member)
		}
	}
	return size + 1
}
