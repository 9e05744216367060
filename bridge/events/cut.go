package events

import (
	"encoding/json"

	"github.com/turnbridge/turnbridge/schema"
)

// shortest keeps ids and keywords whole.
const shortest = 2 * schema.MaxName

// freeForm are the fields that hold somebody else's JSON. Part of it would be
// mistaken for the whole, so each is kept whole or left out.
var freeForm = map[string]bool{
	"metadata": true, "output": true, "arguments": true, "schema": true, "permissions": true, "answers": true,
}

// cut shortens an event's data to fit, and marks it. The longest strings and
// lists lose their ends; the shape stays.
func cut(data []byte, size int) []byte {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(data, &fields) // an event's data is an object
	fields["truncated"] = json.RawMessage("true")
	for limit := size - size/16; ; limit /= 2 {
		if data = cutObject(fields, limit); len(data) <= size || limit == 0 {
			return data
		}
	}
}

func cutObject(fields map[string]json.RawMessage, limit int) json.RawMessage {
	for name, value := range fields {
		if freeForm[name] && value[0] != '"' && len(value) > limit {
			delete(fields, name)
		} else {
			fields[name] = cutValue(value, limit)
		}
	}
	out, _ := json.Marshal(fields)
	return out
}

func cutValue(value json.RawMessage, limit int) json.RawMessage {
	if len(value) <= limit {
		return value
	}
	switch value[0] {
	case '"':
		var text string
		_ = json.Unmarshal(value, &text)
		text, _ = schema.CutText(text, max(limit, shortest))
		value, _ = json.Marshal(text)
	case '[':
		var items []json.RawMessage
		_ = json.Unmarshal(value, &items)
		items = items[:min(len(items), max(1, limit/16))]
		for i := range items {
			items[i] = cutValue(items[i], limit/len(items))
		}
		value, _ = json.Marshal(items)
	case '{':
		var fields map[string]json.RawMessage
		_ = json.Unmarshal(value, &fields)
		value = cutObject(fields, limit)
	}
	return value
}
