package policy

import (
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
)

const serviceAccountPrefix = "system:serviceaccount:"

// Actors is an allow list.
type Actors struct {
	users, groups   []string
	serviceAccounts []string // NAMESPACE:NAME
}

// Include reports whether the list has the actor, or one of its groups.
func (a Actors) Include(actor authenticationv1.UserInfo) bool {
	account, ok := strings.CutPrefix(actor.Username, serviceAccountPrefix)
	if ok && slices.Contains(a.serviceAccounts, account) {
		return true
	}
	return slices.Contains(a.users, actor.Username) ||
		slices.ContainsFunc(actor.Groups, func(group string) bool { return slices.Contains(a.groups, group) })
}

// List describes each entry, as in "group ops".
func (a Actors) List() []string {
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

// And returns the list that allows whomever either does.
func (a Actors) And(b Actors) Actors {
	return Actors{
		slices.Concat(a.users, b.users), slices.Concat(a.groups, b.groups),
		slices.Concat(a.serviceAccounts, b.serviceAccounts),
	}
}

// Beyond describes the entries that may allow somebody whom the other list does not.
func (a Actors) Beyond(other Actors) []string {
	if slices.Contains(other.groups, "system:authenticated") {
		return nil
	}
	isUser := func(name string) bool { return other.Include(authenticationv1.UserInfo{Username: name}) }
	return Actors{
		users: slices.DeleteFunc(slices.Clone(a.users), isUser),
		groups: slices.DeleteFunc(slices.Clone(a.groups), func(group string) bool {
			return slices.Contains(other.groups, group)
		}),
		serviceAccounts: slices.DeleteFunc(slices.Clone(a.serviceAccounts), func(account string) bool {
			return isUser(serviceAccountPrefix + account)
		}),
	}.List()
}

// Allowed says in words whom a rule or guard with this list allows.
func (p *Policy) Allowed(own Actors) string {
	if all := slices.Concat(own.List(), p.Allow.List()); len(all) > 0 {
		return strings.Join(all, ", ")
	}
	return "nobody"
}
