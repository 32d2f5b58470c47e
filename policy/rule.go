package policy

import (
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/taintkeeper/taintkeeper/internal/taint"
)

type kind string

const (
	kindRule          kind = "rule"
	kindGuard         kind = "guard"
	kindAuthoritative kind = "authoritative"
)

// existing is what a rule does with a taint or label that is already there.
type existing string

const (
	existingOverride existing = "Override"
	existingKeep     existing = "Keep"
	existingAdopt    existing = "Adopt"
)

// A mark is something that a rule puts on a node: a taint or, with no effect, a
// label. The two are added, overridden and given back in the same way.
type mark = taint.ID

func isLabel(m mark) bool { return m.Effect == "" }

// want is a mark as a rule declares it.
type want struct {
	mark    mark
	value   string
	once    bool // propagation: OnInitialization
	sourced bool // read from a source object
}

// rule is a rule, a guard or authoritative: they select nodes in the same way.
type rule struct {
	selection
	name  string
	kind  kind
	order int // position in Policy.rules; the later rule wins
	warn  bool

	wants       []want
	existing    existing
	maxEvicting intstr.IntOrString

	// patterns are the taints that a guard covers, or that authoritative keeps.
	patterns []taint.Pattern

	restrictsRemove bool
	restrictsAdd    bool
	allow           actors
	releaseFor      time.Duration
}

func (r *rule) String() string {
	if r.kind == kindAuthoritative {
		return r.name
	}
	return string(r.kind) + ` "` + r.name + `"`
}

func (r *rule) declared(m mark) (want, bool) {
	if i := slices.IndexFunc(r.wants, func(w want) bool { return w.mark == m }); i >= 0 {
		return r.wants[i], true
	}
	return want{}, false
}

// guards reports whether r is a guard that covers the taint. Wildcards pass
// over the taints of other systems, which must go on setting and clearing them.
func (r *rule) guards(m mark) bool {
	return r.kind == kindGuard && !isLabel(m) && slices.ContainsFunc(r.patterns, func(p taint.Pattern) bool {
		return p.Matches(m) && (!p.Wild() || taint.Owner(m.Key) == "")
	})
}

// actors is an allow list.
type actors struct {
	users, groups   []string
	serviceAccounts []string // NAMESPACE:NAME
}

const serviceAccountPrefix = "system:serviceaccount:"

func (a actors) include(actor authenticationv1.UserInfo) bool {
	account, isAccount := strings.CutPrefix(actor.Username, serviceAccountPrefix)
	return slices.Contains(a.users, actor.Username) ||
		isAccount && slices.Contains(a.serviceAccounts, account) ||
		slices.ContainsFunc(actor.Groups, func(group string) bool { return slices.Contains(a.groups, group) })
}

func (a actors) list() []string {
	var all []string
	for _, user := range a.users {
		all = append(all, "user "+user)
	}
	for _, group := range a.groups {
		all = append(all, "group "+group)
	}
	for _, account := range a.serviceAccounts {
		all = append(all, "service account "+strings.Replace(account, ":", "/", 1))
	}
	return all
}

func (p *Policy) allows(r *rule, actor authenticationv1.UserInfo) bool {
	return r.allow.include(actor) || p.allow.include(actor)
}

// allowed says in words whom the rule allows.
func (p *Policy) allowed(r *rule) string {
	if all := append(r.allow.list(), p.allow.list()...); len(all) > 0 {
		return strings.Join(all, ", ")
	}
	return "nobody"
}
