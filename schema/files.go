package schema

import "embed"

//go:generate go run ./gen

// Files holds the JSON Schema of each input, look-up and event as json/NAME.json,
// and the AsyncAPI document that refers to them as asyncapi.json.
//
//go:embed json/*.json asyncapi.json
var Files embed.FS
