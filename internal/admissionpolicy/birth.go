package admissionpolicy

import (
	"fmt"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/taint"
)

// The birth policy gives a new node the taints that the planner would, and a provisional ledger that records them.
// Where it cannot be sure it changes nothing, and so does any error in its CEL. The gate then holds the node.
// While a replica is up, the webhook undoes this work and does it again. test/integration compares the two.

const (
	// found maps each KEY:EFFECT that the node registers with to its value.
	found = `variables.taints.transformMapEntry(i, t, {t[0]: t[1]})`
	// items has the winner of each taint before the other items that give it.
	items = `variables.said.split('|').distinct().map(i, i != '', i.split(' ')).sortBy(i, int(i.$rank))`
	// ids lists the taints that the node is to have, with those that it registers with in their places.
	ids = `(variables.taints.map(t, t[0]) + variables.items.map(i, i.$isTaint, i.$subject)).distinct()`

	// about maps each of those to the items that concern it. It takes an expression for the keys of other systems.
	about = `variables.ids.transformMapEntry(n, id, {id: variables.items.filter(i, i.$isTaint ? i.$subject == id :
 i.$kind in ['$guards', '$doubts'] && id.matches(i.$subject) && !(i.$isWild && id.matches('^(%s):[A-Za-z]+$')))})`
	// says leaves out a team's items where the main policy has any.
	says = `variables.about.transformMap(id, all, all.exists(i, !i.$isOfTeam) ? all.filter(i, !i.$isOfTeam) : all)`
	// owners maps each taint that becomes ours to the item that gives it.
	owners = `variables.says.transformMap(id, all, all.filter(i, i.$isTaint)).transformMap(id, all,
 size(all) > 0 &&
 !(id in variables.found && (all[0].$keeps || all[0].$isOnce && variables.found[id] == all[0].$value)), all[0])`

	// entries is the ledger's record of each taint. See ledger.Entry.
	entries = `variables.ids.map(id, size(variables.says[id]) > 0, '"' + id + '":{' + (id in variables.owners ?
 [variables.owners[id]].map(w, '"value":"' + w.$value + '","rule":"' + w.$rule + '","origin":"' +
  (id in variables.found ? (w.$adopts ? 'adopted' : 'overrode') +
 '","previous":"' + variables.found[id] : 'added') + '",' +
  (w.$adopts ? '"adopts":true,' : '') +
  (variables.says[id].filter(i, i.$isOnce)[?0].optMap(i, i.$isUntil).orValue(false) ? '"until":true,' : ''))[0] :
 '"value":"' + variables.found[id] + '","rule":"' + variables.says[id][0].$rule + '",') +
 (variables.says[id].exists(i, i.$isOnce) ? '"once":true,' : '') +
 '"matched":[' + variables.says[id].map(i, i.$labels != '', '{' + i.$labels.split(',').map(k,
  '"' + k + '":' + (k in variables.labels ? '"' + variables.labels[k] + '"' : 'null')).join(',') + '}')
 .distinct().join(',') + ']}').join(',')`

	// annotations are the ledger's. The lock refuses no addition to a node that is still initializing.
	annotations = `{
 '` + names.Ledger + `': '{"version":2,"node":"' + object.metadata.name + '","taints":{' + variables.entries + '}}',
 '` + names.Protected + `': [variables.ids.map(id, variables.says[id].exists(i, i.$isProtected), '"' + id + '"').sort()]
 .map(all,
  size(all) == 0 ? '' : '[' + all.join(',') + ']')[0],
 '` + names.Guarded + `': !variables.said.contains('|$bans') || %s ? '' :
  variables.items.map(i, i.$kind == '$bans', i.$subject).sort().distinct().join(',')}`

	// isSure takes CEL for whether the node is ordinary.
	isSure = `variables.said != '' && ` + small + ` && !variables.said.contains('|$unsure') &&
 variables.items.exists(i, i.$isTaint) &&
 !(variables.said.contains('|$doubts') &&
 variables.about.exists(id, variables.about[id].exists(i, i.$kind == '$doubts'))) &&
 size(variables.annotations['` + names.Ledger + `']) <= ` + ledgerText + ` &&
 %s`

	// patch names single taints and annotations, so that fields which this release does not know survive.
	patch = `!variables.isSure ? [] :
 (has(object.spec.taints) ? [] : [JSONPatch{op: 'add', path: '/spec/taints', value: []}]) +
 variables.ids.transformList(n, id, id in variables.owners, id in variables.found ?
  JSONPatch{op: 'add', path: '/spec/taints/' + string(n) + '/value', value: variables.owners[id].$value} :
  JSONPatch{op: 'add', path: '/spec/taints/-',
 value: {'key': id.split(':')[0], 'value': variables.owners[id].$value, 'effect': id.split(':')[1]}}) +
 (has(object.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}]) +
 variables.annotations.transformList(key, text, text != '',
  JSONPatch{op: 'add', path: '/metadata/annotations/' + jsonpatch.escapeKey(key), value: text})`
)

// isOrdinary leaves to the webhook a node that asks for it with the pending
// taint, or that brings a ledger, as from a backup.
var isOrdinary = fmt.Sprintf(
	"!%s && !%s &&\n!object.metadata.?annotations.orValue({}).exists(key, key.startsWith('%s'))",
	hasAny("object", names.PendingTaint), crowded("object"), names.Prefix)

func birth(t *Table) admissionv1.MutatingAdmissionPolicySpec {
	variables := t.selecting(func(row) bool { return true })
	for _, v := range [][2]string{
		{"found", found}, {"items", items}, {"ids", ids},
		{"about", fmt.Sprintf(about, keyExpression(strings.Join(taint.OwnedKeys(), "|")))},
		{"says", says}, {"owners", owners},
		{"entries", entries}, {"annotations", fmt.Sprintf(annotations, initializing)},
		{"isSure", fmt.Sprintf(isSure, isOrdinary)},
	} {
		variables = append(variables, variable(v[0], named(v[1])))
	}
	return admissionv1.MutatingAdmissionPolicySpec{
		FailurePolicy: new(admissionv1.Ignore), ReinvocationPolicy: admissionv1.NeverReinvocationPolicy,
		MatchConstraints: onNodes(admissionv1.Create),
		// A condition is evaluated again after the webhook has changed the node, so the other tests are in isSure.
		MatchConditions: []admissionv1.MatchCondition{{Name: "has-a-name", Expression: "has(object.metadata.name)"}},
		Variables:       variables,
		Mutations: []admissionv1.Mutation{
			{PatchType: admissionv1.PatchTypeJSONPatch, JSONPatch: &admissionv1.JSONPatch{Expression: named(patch)}},
		},
	}
}
