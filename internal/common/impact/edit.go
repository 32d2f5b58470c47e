package impact

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/base/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// CheckEdit warns of what is probably not meant in the rules and guards that differ from those of the current policy.
func (report *Report) CheckEdit(ctx context.Context, current *policy.Policy) {
	if current.Hash == report.Hash {
		return
	}
	report.Warnings = slices.Insert(report.Warnings, 0, append(lockouts(ctx, report.Policy, current, report.scope), unplannedTeams(report.Policy, current)...)...)
	for _, r := range report.Counts.Rules {
		unmatched := r.Matched+r.Frozen+r.Waiting == 0 && !r.Retired && r.Kind.InPolicy()
		if unmatched && ctx.Err() == nil && !report.Policy.Keeps(current, policy.Clause{Kind: r.Kind, Name: r.Name}) {
			report.Warnings = append(report.Warnings, fmt.Sprintf("%q matches no node", r.Name))
		}
	}
}

// lockouts finds the taints that somebody else manages, and that a guard begins to keep from them.
func lockouts(ctx context.Context, edited, current *policy.Policy, nodes Nodes) (warnings []string) {
	if len(edited.Guards.All) == 0 {
		return nil
	}
	found := linter{}
	for node := range Each(ctx, nodes, policy.None()) {
		for _, g := range guardsOn(edited, node) {
			for _, t := range node.Spec.Taints {
				if id := taint.IDOf(t); g.Covers(id) && locksOut(g, edited, current, node, id) {
					found.add(node.Name, "guard %q may lock %s out of %s: it allows %s", g.Clause.Name, writerOf(node, id), id, edited.Allowed(g.Allow))
				}
			}
		}
	}
	return found.lines()
}

func guardsOn(p *policy.Policy, node *corev1.Node) []*policy.Guard {
	return slices.DeleteFunc(p.Guards.Candidates(node.Name, node.Labels), func(g *policy.Guard) bool { return g.Warn || !p.Selects(g.Clause, node) })
}

func locksOut(g *policy.Guard, edited, current *policy.Policy, node *corev1.Node, id taint.ID) bool {
	e := ledger.Read(node).Entries[id]
	// With no policy to compare with, the ledger tells what is guarded already.
	knownGuarded := current.Hash == "" && e.Protected
	if e.Ours() || knownGuarded {
		return false
	}
	return !slices.ContainsFunc(guardsOn(current, node), func(old *policy.Guard) bool {
		newlyAdd, newlyRemove := g.RestrictsAdd && !old.RestrictsAdd, g.RestrictsRemove && !old.RestrictsRemove
		dropped := old.Allow.And(current.Allow).Beyond(g.Allow.And(edited.Allow))
		return old.Covers(id) && !newlyAdd && !newlyRemove && len(dropped) == 0
	})
}

func writerOf(node *corev1.Node, id taint.ID) string {
	if owner := cmp.Or(taint.Claimant(node.Annotations, id), taint.Owner(id.Key)); owner != "" {
		return owner
	}
	var managers []string
	for _, e := range node.ManagedFields {
		// These two rewrite the whole list as they go about their own taints.
		if e.Manager != "kube-controller-manager" && e.Manager != names.App {
			managers = append(managers, strconv.Quote(e.Manager))
		}
	}
	return cmp.Or(strings.Join(managers, " or "), "its owner")
}
