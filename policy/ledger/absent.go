package ledger

import (
	"github.com/go-json-experiment/json/jsontext"

	"github.com/taintkeeper/taintkeeper/internal/taint"
)

// Absent is a taint of somebody else's that a rule keeps off the node.
type Absent struct {
	Value string `json:"value,omitempty"`
	Rule  string `json:"rule"`
	// Adopted is whether it stays off when the rule ends.
	Adopted bool           `json:"adopted,omitzero"`
	Unknown jsontext.Value `json:",embed"`
}

// decodeAbsent leaves out what could bring something invalid into a patch.
func decodeAbsent(stored map[string]Absent) (all map[taint.ID]Absent) {
	for key, a := range stored {
		t, err := taint.Parse(key)
		if err != nil || taint.Reserved(t.Key) || taint.CheckValue(a.Value) != nil {
			continue
		}
		if all == nil {
			all = map[taint.ID]Absent{}
		}
		all[taint.IDOf(t)] = a
	}
	return all
}

func encodeAbsent(all map[taint.ID]Absent) map[string]Absent {
	if len(all) == 0 {
		return nil
	}
	stored := map[string]Absent{}
	for id, a := range all {
		stored[id.String()] = a
	}
	return stored
}
