package forecast

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/sources"
	"github.com/taintkeeper/taintkeeper/policy"
)

// Cache is Nodes that may lack what a policy reads.
type Cache interface {
	Nodes
	Serves(*policy.Policy) bool
}

// Preview is the forecast in a few lines, for kubectl apply to print. It returns
// soon after ctx ends, and says so if its counts are then partial.
func Preview(ctx context.Context, p *policy.Policy, nodes Cache, known policy.Sources) []string {
	const seePlan = "; run taintkeeper plan"
	if !nodes.Serves(p) {
		return []string{"the policy is valid; counts would be partial, as what it reads of nodes is not cached yet" + seePlan}
	}
	watched := &noting{Sources: known}
	total := len(nodes.Names())
	f := New(ctx, p, policy.World{Now: time.Now(), Sources: watched}, nodes)

	lines := []string{f.Summary()}
	warnings := f.Warnings
	if ctx.Err() != nil && f.Survey.Nodes < total {
		lines = append(lines, fmt.Sprintf("these counts are partial: time ran out after %d of %d nodes%s", f.Survey.Nodes, total, seePlan))
		warnings = p.Warnings() // The others would be drawn from a part of the cluster.
	}
	if watched.unread {
		lines = append(lines, "these counts are partial: a source is new and has not been read yet"+seePlan)
	}
	lines = append(lines, few(f.Evictions(), 4)...)
	return append(lines, few(warnings, 4)...)
}

func few(lines []string, n int) []string {
	if len(lines) <= n {
		return lines
	}
	return append(slices.Clip(lines[:n]), fmt.Sprintf("and %d more like these; run taintkeeper plan", len(lines)-n))
}

// noting notes whether the policy has a source that is not being watched.
type noting struct {
	policy.Sources
	unread bool
}

func (n *noting) Naming(source policy.Source, node *corev1.Node) ([]policy.SourceObject, error) {
	objects, err := n.Sources.Naming(source, node)
	n.unread = n.unread || errors.Is(err, sources.ErrUnread)
	return objects, err
}

// Summary gives the counts in one line.
func (f *Forecast) Summary() string {
	var changing, added, removed, labels, held int
	for _, n := range f.Nodes {
		changing += min(len(n.Changes), 1)
		added, removed, held = added+len(n.Add), removed+len(n.Remove), held+len(n.Held)
		labels += len(n.AddLabels) + len(n.RemoveLabels)
	}
	var parts []string
	part := func(n int, noun, verb string) {
		if n > 0 {
			parts = append(parts, plaintext.Count(n, noun)+" "+verb)
		}
	}
	part(added, "taint", "added")
	part(removed, "taint", "removed")
	part(held, "taint", "held")
	part(labels, "label", "changed")
	part(len(f.LedgerOnly), "ledger", "updated alone")
	summary := fmt.Sprintf("%d of %s will change", changing, plaintext.Count(f.Survey.Nodes, "node"))
	if len(parts) > 0 {
		summary += ": " + strings.Join(parts, ", ")
	}
	return summary
}

// Evictions says of each rule that has NoExecute due whether it is held, or how it is paced.
func (f *Forecast) Evictions() []string {
	var lines []string
	for _, r := range f.Survey.Rules() {
		if r.Held > 0 {
			lines = append(lines, "NoExecute is held: "+r.HoldText())
		}
	}
	paced := 0
	for _, n := range f.Nodes {
		if n.Paced {
			paced++
		}
	}
	if paced > 0 {
		lines = slices.Insert(lines, 0, fmt.Sprintf("%s will get NoExecute, one every %s; pods that do not tolerate it are evicted",
			plaintext.Count(paced, "running node"), f.Survey.Policy.EvictionInterval()))
	}
	return lines
}
