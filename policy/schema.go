package policy

import _ "embed"

//go:embed schema.json
var jsonSchema string

// Schema returns a JSON Schema of one policy document, for editors. It knows the
// fields and their shapes; only [Parse] says whether a policy is valid.
func Schema() string { return jsonSchema }
