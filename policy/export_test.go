package policy

import "slices"

var OfOneTeam = ofOneTeam

// CoreFields holds what the parser itself reads, by its name in the schema.
var CoreFields = map[string][]string{
	"": documentFields, "rule": slices.Concat(ruleFields, classFields, selectionFields), "team": teamFields, "guard": guardFields,
	"authoritative": authoritativeFields, "class": classFields, "source": sourceFields, "allow": actorFields, "toleratedBy": toleratedByFields,
}
