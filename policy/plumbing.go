package policy

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/policy/internal/planner"
)

// AtRevision returns the policy marked with the resourceVersion of the
// ConfigMap that it came from. Ledgers record it, and a Policy never gives up a
// taint that a later revision protected. An unmarked Policy counts as the latest.
//
// Deprecated: This is plumbing for taintkeeper's own server. It goes on working.
func (p *Policy) AtRevision(revision uint64) *Policy {
	marked := *p
	marked.parsed.Revision = revision
	return &marked
}

// Reads reports whether the policy can see a part of a node, such as
// "status" or "status.images". The planner needs no other part of the status.
//
// Deprecated: This is plumbing for taintkeeper's own server. It goes on working.
func (p *Policy) Reads(path string) bool { return p.parsed.Reads.Has(path) }

// Distinguishes reports whether two versions of a node differ in anything that
// the planner reads. A heartbeat does not.
//
// Deprecated: This is plumbing for taintkeeper's own server. It goes on working.
func (p *Policy) Distinguishes(a, b *corev1.Node) bool { return planner.Distinguishes(&p.parsed, a, b) }

// Touch returns the annotation that asks the mutating webhook to do what
// [Policy.Plan] predicts for the same evictions.
//
// Deprecated: Use [Policy.TouchAnnotation].
func (p *Policy) Touch(evictions ...Change) (key, value string) {
	return p.TouchAnnotation(touchOf(evictions))
}

// EvictionLimit is the most running nodes that the rule may give NoExecute in a
// cluster of the given size. A rule that has been retired has no limit.
//
// Deprecated: Use [Policy.PlanCluster], which applies the limits.
func (p *Policy) EvictionLimit(rule string, nodes int) int {
	return planner.EvictionLimit(&p.parsed, rule, nodes)
}
