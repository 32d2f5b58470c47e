package planner

import (
	"crypto/sha256"
	"encoding/base64"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/pods"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
)

// awaited reports whether a DaemonSet has a pod on the node or may yet put one there, and says why if that is not plain.
// Only the marks that the record trusts can rule it out, unless it names none.
func (u *until) awaited(d policy.Daemon, in *Input) (_ bool, because string) {
	trusted, name := u.record.Trusted, in.node.Name
	// The labels that select a joining node may be yet to come, and may replace others.
	joining := in.ledger.Initializing && taint.Starting(in.seen.Taints)
	if joining || d.HasPod {
		return true, ""
	}
	all := lastingMarks(in.version)
	if !u.rule.Defers() {
		all = withoutDeferring(in, all)
	}
	counted := all
	for m, text := range all.Each {
		if trusted != "" && !isTrusted(trusted, m, text) {
			counted = counted.With(m, Value{})
		}
	}
	rulesOut := func(s Marks) (bool, []string) {
		return pods.RulesOut(d.Template, nodeWith(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, s, nil))
	}
	ruledOut, lacking := rulesOut(all)
	ruledOutByTrusted, _ := rulesOut(counted)
	untolerated := pods.Untolerated(d.Template.Tolerations, policyTaints(in.version))
	switch {
	case ruledOut && ruledOutByTrusted:
		return false, ""
	case ruledOut:
		return true, " (only a taint or label from somebody who is not allowed keeps it off)"
	case len(untolerated) > 0:
		u.blocked = true
		return true, KeptOffBy(untolerated[0])
	case len(lacking) > 0:
		return true, " (it selects the label " + lacking[0] + ", which the node lacks)"
	default:
		return true, ""
	}
}

// KeptOffBy says, after the name of a DaemonSet, that a taint of the policy's own keeps the DaemonSet off a node.
func KeptOffBy(t corev1.Taint) string {
	return " (it does not tolerate the policy's taint " + taint.Text(t) + ")"
}

// policyTaints returns the taints on the node that some rule keeps on, or gave it for a wait.
func policyTaints(v *version) []corev1.Taint {
	return slices.DeleteFunc(slices.Clone(v.marks.Taints), func(t corev1.Taint) bool {
		return v.demands[taint.IDOf(t)].Last(func(c Stake) bool { return !c.Once || c.Rule.Until != nil }) == nil
	})
}

// lastingMarks returns the marks that may rule a DaemonSet out.
func lastingMarks(v *version) Marks {
	lasting := v.marks
	for m, d := range v.demands {
		if wanted := d.Wanted(v.marks.Get(m).Text); policy.IsLabel(m) && wanted.Present {
			lasting = lasting.With(m, wanted)
		}
	}
	// A taint that passes only delays the pod. One of the policy's own would open the node with no agent, so the wait goes on.
	lasting.Taints = slices.DeleteFunc(slices.Clone(v.marks.Taints), func(t corev1.Taint) bool {
		d, e := v.demands[taint.IDOf(t)], v.ledger.Entries[taint.IDOf(t)]
		return e.Ours() || len(d.Stakes) > 0 || taint.Passing(t.Key) || e.Timer.Ends()
	})
	return lasting
}

// trusted returns the digests of the marks that may end a protected wait, by ruling a DaemonSet out: those
// that the node had when the wait began or became protected, and those that an allowed actor has set since.
func (u *until) trusted(in *Input) string {
	var protectors []protector
	for _, c := range u.claims {
		protectors = append(protectors, in.demands[c.Mark].protectors()...)
	}
	if len(protectors) == 0 {
		return ""
	}
	begins := in.ledger.New() || u.boot.isNew || !u.record.is(waiting)
	allowed := in.touch == nil && len(refusers(in.policy, in.actor, protectors)) == 0
	earlier := u.record.Trusted
	extends := allowed && earlier != ""
	// A wait that began with no digests gets them from the first write that could end it.
	catchesUp := earlier == "" && in.touch == nil && !in.marks.Same(in.stored)
	if !begins && !extends && !catchesUp {
		return earlier
	}
	digests := []string{"v1"} // It is never empty.
	for m, text := range lastingMarks(in.version).Each {
		isNew := in.stored.Get(m) != Valued(text)
		wasThere := isTrusted(earlier, m, text) || earlier == "" && !isNew
		if begins || wasThere || allowed && isNew {
			digests = append(digests, digestOf(m, text))
		}
	}
	slices.Sort(digests[1:])
	return strings.Join(digests, " ")
}

func isTrusted(digests string, m mark, text string) bool {
	return strings.Contains(digests, " "+digestOf(m, text))
}

func digestOf(m mark, text string) string {
	digest := sha256.Sum256([]byte(MarkText(m, text)))
	return base64.RawURLEncoding.EncodeToString(digest[:8])
}
