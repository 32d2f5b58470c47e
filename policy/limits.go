package policy

import (
	"slices"

	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
)

// These keep a policy inside the chart's default memory limit, even while an edit replaces every when.
// A compiled when takes about 3 KB, and up to 110 bytes more for each byte of its text.
const (
	maxWhens    = 10_000
	maxWhenText = 400_000
)

// limitWhens reports the when that takes the policy past a limit. It compiles none, so a refusal is quick.
func (ps *parser) limitWhens(documents []fields, most, mostText int) {
	seen, size := map[string]bool{}, 0 // Equal expressions are compiled once.
	for _, d := range documents {
		for _, v := range ps.whensIn(d) {
			if seen[v.Text()] {
				continue
			}
			seen[v.Text()] = true
			size += len(v.Text())
			switch {
			case len(seen) > most:
				v.Errorf("the policy has more than the limit of %d different whens; "+
					"use nodeSelector or nodeNames where you can", most)
				return
			case size > mostText:
				v.Errorf("the policy's different whens are longer than the limit of %d bytes in all; "+
					"use nodeSelector or nodeNames where you can", mostText)
				return
			}
		}
	}
}

// whensIn passes over what has the wrong shape, which is reported when it is read.
func (ps *parser) whensIn(d fields) (all []yamldoc.Value) {
	holders := []yamldoc.Value{d["authoritative"]}
	for _, list := range []yamldoc.Value{d["rules"], d["guards"]} {
		if list.IsList() {
			holders = append(holders, list.List()...)
		}
	}
	for i := 0; i < len(holders); i++ {
		if !holders[i].IsMap() {
			continue
		}
		for _, pair := range holders[i].Pairs() {
			if pair.Name == "when" && pair.Value.IsScalar() {
				all = append(all, pair.Value)
			} else if slices.Contains(ps.behaviorFields, pair.Name) {
				holders = append(holders, pair.Value)
			}
		}
	}
	return all
}
