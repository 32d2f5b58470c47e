package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
)

// MaxTeams is how many teams the main policy may have.
const MaxTeams = 250

var teamFields = []string{"name", "namespace", "nodeSelector", "nodeNames", "allNodes", "keys", "effects"}

// Team is a grant: the nodes, keys and effects that a team's own policy may use.
type Team struct {
	Name string
	// Namespace has the team's policy ConfigMap.
	Namespace string
	Selection
	// Keys holds patterns of keys alone, with an empty effect.
	Keys    []taint.Pattern
	Effects []corev1.TaintEffect
	// Limits is the team's share of what all teams may use.
	Limits Limits
	// Digest stands for the grant as it is written.
	Digest uint64

	position yamldoc.Error
}

// Grant returns the team of that name.
func (p *Policy) Grant(name string) (*Team, error) {
	switch {
	case len(p.Teams) == 0:
		return nil, errors.New("the main policy has no teams")
	case p.Teams[name] == nil:
		return nil, fmt.Errorf("the main policy has no team %s; %s",
			plaintext.Quote(name), plaintext.Hint(name, slices.Sorted(maps.Keys(p.Teams))))
	default:
		return p.Teams[name], nil
	}
}

// TeamIn returns the team that has this namespace, or nil.
func (p *Policy) TeamIn(namespace string) *Team {
	for _, t := range p.Teams {
		if t.Namespace == namespace {
			return t
		}
	}
	return nil
}

// TeamOf returns the team whose rule or guard has this name, or "". The rule need not exist any longer.
func (p *Policy) TeamOf(name string) string {
	if team, _, found := strings.Cut(name, "/"); found && p.Teams[team] != nil {
		return team
	}
	return ""
}

// Same reports whether two grants allow the same. Either may be nil.
func (t *Team) Same(other *Team) bool {
	if t == nil || other == nil {
		return t == other
	}
	return t.Digest == other.Digest && t.Limits == other.Limits
}

// Selects reports whether the node is one of the team's.
func (t *Team) Selects(name string, set labels.Set) bool {
	return t.SelectsLabels(set) && t.SelectsName(name)
}

// GrantsKey reports whether the team may use every key that a pattern matches.
// As in a guard, a wildcard passes over other systems' keys.
func (t *Team) GrantsKey(key string) bool { return covers(t.Keys, taint.Pattern{Key: key}) }

// grantsEffect reports whether the team may use an effect. A label has none, and always passes.
func (t *Team) grantsEffect(effect corev1.TaintEffect) bool {
	return effect == "" || slices.Contains(t.Effects, effect)
}

func (ps *parser) teams(d fields) {
	for _, item := range ps.list(d, "teams") {
		if len(ps.policy.Teams) == MaxTeams {
			item.Errorf("the policy has more than the limit of %d teams", MaxTeams)
			return
		}
		var t *Team
		if !item.Sound(func() { t = ps.readTeam(item, item.Fields(teamFields...)) }) {
			continue
		}
		if ps.policy.Teams == nil {
			ps.policy.Teams = map[string]*Team{}
		}
		ps.policy.Teams[t.Name] = t
	}
}

// maxKeys keeps the search for overlaps short.
const maxKeys = 50

func (ps *parser) readTeam(at yamldoc.Value, f fields) *Team {
	t := &Team{
		Name: f["name"].Text(), Namespace: f["namespace"].Text(),
		Selection: readSelection(f, ""), Digest: at.Digest(), position: at.Position(),
	}
	for _, field := range []string{"name", "namespace"} {
		if v := f[field]; len(validation.IsDNS1123Label(v.Text())) > 0 {
			v.Or(at).Errorf("a team needs a %s of at most 63 lower-case letters, digits and \"-\"", field)
		} else {
			ps.first(fmt.Sprintf("a team with the %s %q", field, v.Text()), v)
		}
	}
	if !f["allNodes"].Bool() && !f["nodeSelector"].Exists() && !f["nodeNames"].Exists() {
		at.Errorf("team %q has no nodes; give it nodeSelector, nodeNames or \"allNodes: true\"", t.Name)
	}
	sound := at.Sound(func() {
		EachPattern(f["keys"], func(v yamldoc.Value, key taint.Pattern) { ps.addKey(t, v, key) })
	})
	if sound && len(t.Keys) == 0 {
		f["keys"].Or(at).Errorf("team %q needs keys, such as %q", t.Name, t.Name+".example.com/*")
	}
	if !f["effects"].Exists() {
		t.Effects = []corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule}
	}
	EachText(f["effects"], func(v yamldoc.Value, text string) {
		if effect, err := taint.ParseEffect(text); err != nil {
			v.Errorf("%v", err)
		} else {
			t.Effects = append(t.Effects, effect)
		}
	})
	return t
}

func (ps *parser) addKey(t *Team, at yamldoc.Value, key taint.Pattern) {
	switch {
	case len(t.Keys) == maxKeys:
		at.Errorf("team %q has more than the limit of %d keys; use a wildcard", t.Name, maxKeys)
		return
	case key.Effect != "":
		at.Errorf("key %s has an effect; list a team's effects under effects", plaintext.Quote(key.String()))
	case taint.Reserved(key.Key):
		at.Errorf("key %s belongs to %s, so no team can have it", plaintext.Quote(key.Key), taint.Owner(key.Key))
	}
	var rival string
	for name, other := range ps.policy.Teams {
		if slices.ContainsFunc(other.Keys, key.Overlaps) {
			rival = min(cmp.Or(rival, name), name)
		}
	}
	if rival != "" {
		at.Errorf("key %s overlaps the keys of team %q, %v; two teams cannot share a key",
			plaintext.Quote(key.Key), rival, ps.policy.Teams[rival].Keys)
	}
	t.Keys = append(t.Keys, key)
}

// NoTeamIn returns the warning for a policy ConfigMap in a namespace that no team has.
func NoTeamIn(namespace string) string {
	return fmt.Sprintf("%s/%s is ignored: no team has that namespace", namespace, names.PolicyConfigMap)
}

// TeamFlag returns what a command in a message needs in order to be about a team, if one is named.
func TeamFlag(team string) string {
	if team == "" {
		return ""
	}
	return " --team " + team
}
