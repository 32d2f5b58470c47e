package impact

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// linter gathers warnings, each with the nodes that it is about.
type linter map[string][]string

func (l linter) add(node, text string) { l[text] = append(l[text], node) }

// lines returns what has been gathered, in order.
func (l linter) lines() (all []string) {
	for _, text := range slices.Sorted(maps.Keys(l)) {
		all = append(all, fmt.Sprintf("%s (on %s)", text, plaintext.Some(l[text], 2)))
	}
	return all
}

// Advise fills in the warnings, the gravest first. own holds those about the policy's own text.
func (r *Report) Advise(ctx context.Context, own []string) {
	o, p := r.Edited, r.Edited.Policy
	var paused, unlimited []string
	if p.Paused {
		paused = []string{
			"the policy is paused: until it is resumed, " +
				"backfill only taints new nodes and ends waits, timed taints and releases",
		}
	}
	for _, name := range p.Unlimited() {
		unlimited = append(unlimited,
			fmt.Sprintf("%q has a when but no maxNodes, so one bad condition could taint all of its nodes", name))
	}
	r.Warnings = append(r.Warnings, slices.Concat(
		o.Placement(), r.lockouts(ctx), r.ofTeams(), r.strayNames(), paused, own,
		o.EndlessWaits(ctx), o.Counts.Causes(planner.Frozen), r.ofNodes(),
		o.Counts.LedgerProblems, few(unlimited, 5), r.unmatched(ctx), o.Autoscalers(ctx))...)
}

// ofNodes tells of rules that overlap, that wait, or that are in Warn mode.
func (r *Report) ofNodes() []string {
	found, p := linter{}, r.Edited.Policy
	for _, o := range r.Edited.Outcomes {
		for _, overlap := range o.Overlaps {
			if p.Team == "" || p.Shows(overlap.Between[0].Name) || p.Shows(overlap.Between[1].Name) {
				found.add(o.Name, overlap.Message)
			}
		}
		for _, s := range o.Statuses {
			if slices.Contains([]planner.State{planner.Waiting, planner.Draining, planner.Warned}, s.State) &&
				p.Shows(s.Rule.Name) {
				found.add(o.Name, s.String())
			}
		}
	}
	return found.lines()
}

// unmatched warns of each new or edited rule or guard that matches no node.
func (r *Report) unmatched(ctx context.Context) (warnings []string) {
	for _, row := range r.Edited.Counts.Rules {
		matches := row.Counts[planner.Matched]+row.Counts[planner.Frozen]+row.Counts[planner.Waiting] > 0
		edited := !row.Retired && row.Kind.InPolicy() &&
			!r.Edited.Policy.Keeps(r.before.Policy, policy.Clause{Kind: row.Kind, Name: row.Name})
		if edited && !matches && ctx.Err() == nil {
			warnings = append(warnings, fmt.Sprintf("%q matches no node", row.Name))
		}
	}
	return warnings
}

// strayNames warns of a team's nodeNames that none of its nodes has. It does not tell whether another node has.
func (r *Report) strayNames() (warnings []string) {
	p := r.Edited.Policy
	if p.Team == "" {
		return nil
	}
	for _, h := range p.Own().Headers() {
		stray := slices.DeleteFunc(slices.Clone(h.Names), func(pattern string) bool {
			alone := policy.Selection{Names: []string{pattern}}
			// A name that the grant's own nodeNames rule out has been warned of with the policy's text.
			isTold := !strings.ContainsAny(pattern, "*?[") && !h.SelectsName(pattern)
			return isTold || slices.Contains(p.Teams[p.Team].Names, pattern) ||
				slices.ContainsFunc(r.Edited.scope.names, alone.SelectsName)
		})
		if len(stray) > 0 {
			warnings = append(warnings, fmt.Sprintf("%s has nodeNames that match no node in the team's grant: %s",
				h.Clause, plaintext.Some(stray, 3)))
		}
	}
	return few(warnings, 3)
}

// ofTeams warns of each team whose ConfigMap the edit begins to read, or
// whose drift the main policy's report leaves out.
func (r *Report) ofTeams() (warnings []string) {
	p := r.Edited.Policy
	if p.Team != "" {
		return nil
	}
	drifting := sets.New[string]()
	for _, row := range r.before.Counts.Rules {
		if row.Counts[planner.Due]+row.Counts[planner.Held] > 0 {
			drifting.Insert(p.TeamOf(row.Name))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Teams)) {
		if is, was := p.Teams[name], r.before.Policy.Teams[name]; was == nil || was.Namespace != is.Namespace {
			warnings = append(warnings,
				fmt.Sprintf(
					"a policy of team %q in namespace %s is not previewed here; it takes effect after this edit",
					name, is.Namespace))
		} else if drifting.Has(name) {
			warnings = append(warnings,
				fmt.Sprintf("what team %q has due or held is left out; see \"taintkeeper plan --team %[1]s\"", name))
		}
	}
	return few(warnings, 3)
}

// lockouts finds the taints that somebody else manages, and that a guard begins to keep from them.
func (r *Report) lockouts(ctx context.Context) []string {
	edited, found := r.Edited.Policy, linter{}
	if len(edited.Guards.All) == 0 || r.Hash == r.Current {
		return nil
	}
	for node := range forecast.Each(ctx, r.Edited.scope, policy.None()) {
		for _, g := range r.Edited.guardsOn(node) {
			for _, t := range node.Spec.Taints {
				if id := taint.IDOf(t); g.Covers(id) && r.locksOut(g, node, id) {
					found.add(node.Name, fmt.Sprintf("guard %q may lock %s out of %s: it allows %s",
						g.Clause.Name, writerOf(node, id), id, edited.Allowed(g.Allow)))
				}
			}
		}
	}
	return found.lines()
}

func (o Outlook) guardsOn(node *corev1.Node) (all []*policy.Guard) {
	for _, s := range o.Of(node.Name).Selection {
		if g := o.Policy.Guards.Named(s.Clause.Name); g != nil && !g.Warn {
			all = append(all, g)
		}
	}
	return all
}

func (r *Report) locksOut(g *policy.Guard, node *corev1.Node, id taint.ID) bool {
	e, current := ledger.Read(node).Entries[id], r.before.Policy
	// With no policy to compare with, the ledger tells what is guarded already.
	knownGuarded := current.Hash == "" && e.Protected
	if e.Ours() || knownGuarded {
		return false
	}
	return !slices.ContainsFunc(r.before.guardsOn(node), func(old *policy.Guard) bool {
		newlyAdd, newlyRemove := g.RestrictsAdd && !old.RestrictsAdd, g.RestrictsRemove && !old.RestrictsRemove
		dropped := old.Allow.And(current.Allow).Beyond(g.Allow.And(r.Edited.Policy.Allow))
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
