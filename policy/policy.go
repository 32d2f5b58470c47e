// Package policy is taintkeeper's policy language and its one planner.
//
// [Parse] turns policy documents into a [Policy], and [Document] helps to write
// one. The Policy then answers these questions, all by the same steps, so that
// the answers cannot disagree:
//
//   - [Policy.Mutate]: what should this write store?
//   - [Policy.Validate]: may this write be stored?
//   - [Policy.Plan]: what is due on this node?
//   - [Policy.PlanCluster]: what is due on all nodes, and what is held?
//   - [Policy.Explain]: why is this node as it is?
//
// Backfill changes a stored node by sending it through the webhook with an annotation,
// which is called a touch. What taintkeeper has done to a node is recorded in further
// annotations, its ledger. docs/glossary.md explains the other terms.
//
// The package is pure. Time and source objects come in through [World], no
// argument is changed, and a Policy is safe for concurrent use.
package policy

import (
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/policyfiles"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy/internal/explain"
	"github.com/taintkeeper/taintkeeper/policy/internal/language"
	"github.com/taintkeeper/taintkeeper/policy/internal/planner"
)

// Policy is a valid set of rules and guards.
type Policy struct{ parsed language.Policy }

// Files returns the entries of a ConfigMap that hold policy documents: those
// whose key ends in .yaml, .yml or .json.
func Files(configMap *corev1.ConfigMap) map[string][]byte {
	// kubectl puts a file that is not UTF-8 under binaryData.
	files := policyfiles.Text{Data: configMap.Data, BinaryData: configMap.BinaryData}.Files()
	maps.DeleteFunc(files, func(key string, _ []byte) bool { return !policyfiles.IsKey(key) })
	return files
}

// Parse joins the documents of all files, in the order of the files' names. Its
// error is an [Errors], with every mistake and where it is.
func Parse(files map[string][]byte) (*Policy, error) { return wrapped(language.Parse(files)) }

// ParseAccepted is [Parse] for a policy that has been in force. It must load again, whatever the limits are by now.
func ParseAccepted(files map[string][]byte) (*Policy, error) {
	return wrapped(language.ParseAccepted(files))
}

func wrapped(parsed *language.Policy, err error) (*Policy, error) {
	if err != nil {
		return nil, err
	}
	return &Policy{*parsed}, nil
}

// None returns what is in force when no valid policy has ever been seen. An empty
// policy would end every rule. This one ends none: it keeps ledgers and protected taints as
// they are, and takes off the pending taint.
func None() *Policy { return &Policy{} }

// Hash identifies the policy's text. It is empty for [None].
func (p *Policy) Hash() string { return p.parsed.Hash }

// Paused reports whether backfill must stop. A running node then gets a new taint
// only from a write that makes a rule select it.
func (p *Policy) Paused() bool { return p.parsed.Paused }

// Pause returns the same policy, with the same hash, paused.
func (p *Policy) Pause() *Policy {
	paused := *p
	paused.parsed.Paused = true
	return &paused
}

// ConfirmAbove returns the count or percentage of nodes that an edit of this policy
// may change without being confirmed, or false if any edit may.
func (p *Policy) ConfirmAbove() (intstr.IntOrString, bool) {
	return ptr.Deref(p.parsed.ConfirmAbove, intstr.IntOrString{}), p.parsed.ConfirmAbove != nil
}

// EvictionInterval is the least time between two running nodes getting NoExecute.
func (p *Policy) EvictionInterval() time.Duration { return p.parsed.EvictionInterval }

// Names lists the rules, the guards and, if it is set, "authoritative".
func (p *Policy) Names() []string {
	all := []string{}
	for _, h := range p.parsed.Headers() {
		all = append(all, h.Clause.Name)
	}
	return all
}

// Sources returns each distinct source in the policy.
func (p *Policy) Sources() []Source { return p.parsed.Sources() }

// Needs returns what the policy asks of [Workloads].
func (p *Policy) Needs() Needs { return p.parsed.Needs }

// Startups returns the taints of the rules that have an until.
func (p *Policy) Startups() []Startup { return p.parsed.Startups() }

// Closings returns the rules for which the gate keeps a new node closed.
func (p *Policy) Closings() []Closing { return p.parsed.Closings() }

// Gated reports whether the gate holds a stored node, if it covers the node and has not given way.
func (p *Policy) Gated(node *corev1.Node) bool { return planner.Gated(&p.parsed, node) }

// Unfinished reports whether a stored node has its birth taint and no ledger of its own.
func Unfinished(node *corev1.Node) bool { return planner.Unfinished(node) }

// Declarations returns the taints that the rules can give a node at some time in its life,
// which is what an autoscaler must know of them.
func (p *Policy) Declarations(node *corev1.Node) []Declaration { return p.parsed.Declarations(node) }

// Unlimited names the rules whose when could taint every node that they select, because they have no maxNodes.
func (p *Policy) Unlimited() []string { return p.parsed.Unlimited() }

// Warnings describes what is valid in the policy but probably not meant, such as
// a when that compares a string with a boolean.
func (p *Policy) Warnings() (all []string) {
	for _, w := range p.Lint() {
		all = append(all, w.Message)
	}
	return all
}

// Lint returns [Policy.Warnings] with the place of each.
func (p *Policy) Lint() []Error { return p.parsed.Warnings() }

// Mutate plans a write. It never refuses one: a forbidden edit is left as it is,
// for [Policy.Validate] to deny.
func (p *Policy) Mutate(world World, w Write) Mutation { return planner.Mutate(&p.parsed, world, w) }

// Validate judges an update as it stands after all mutation, and returns nil if
// it may be stored. sealed says that the mutating webhook signed the new ledger.
// What such a ledger records is accepted, whatever this policy says.
func (p *Policy) Validate(world World, w Write, sealed bool) *Denial {
	return planner.Validate(&p.parsed, world, w, sealed)
}

// Plan predicts a touch that names the given evictions, which come from an
// earlier Plan of the same node.
func (p *Policy) Plan(world World, node *corev1.Node, evictions ...Change) Plan {
	return p.PlanTouch(world, node, touchOf(evictions))
}

func touchOf(evictions []Change) (t Touch) {
	for _, c := range evictions {
		// What is no taint is due on no node, so it can be left out.
		if one, err := taint.Parse(c.Taint); err == nil {
			t.NoExecute = append(t.NoExecute, one)
		}
	}
	return t
}

// PlanTouch predicts what the mutating webhook does when a node is given [Policy.TouchAnnotation].
func (p *Policy) PlanTouch(world World, node *corev1.Node, t Touch) Plan {
	return planner.PlanTouch(&p.parsed, world, node, t)
}

// TouchAnnotation returns the annotation that asks the mutating webhook to do what is due on a node.
func (p *Policy) TouchAnnotation(t Touch) (key, value string) {
	return names.Touch, planner.Annotation(&p.parsed, t)
}

// Uninstall says what is to be done to a node once taintkeeper is gone, with this as its last policy.
// undo is whether that includes undoing what rules and timers did.
func (p *Policy) Uninstall(world World, node *corev1.Node, undo bool) (Cleanup, error) {
	return planner.Uninstall(&p.parsed, world, node, undo)
}

// Explain describes a stored node.
func (p *Policy) Explain(world World, node *corev1.Node) Explanation {
	return explain.Node(&p.parsed, world, node)
}

// ExplainTaints returns only the Taints of [Policy.Explain], at a cost that does not grow with the policy.
func (p *Policy) ExplainTaints(world World, node *corev1.Node) []TaintExplanation {
	return explain.Taints(&p.parsed, world, node)
}

// Restrictions returns what toleratedBy says of each taint that has it.
func (p *Policy) Restrictions() []Restriction { return p.parsed.Restrictions() }
