package until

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
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// awaited reports whether a DaemonSet has a pod on the node or may yet put one there, and says why if that is not
// plain. On a protected wait, it ignores marks that somebody who is not allowed has added since the wait began.
func (u *until) awaited(d policy.Daemon, in *planner.Input) (_ bool, because string) {
	// The labels that select a joining node may be yet to come, and may replace others.
	joining := in.May.Initializing && taint.Starting(in.Seen.Taints)
	if joining || d.HasPod {
		return true, ""
	}
	all := lastingMarks(in)
	if !u.rule.Defers() {
		all = withoutTeams(in, all)
	}
	trusted := all
	for m, text := range all.Each {
		if digests := u.record.Memory.Trusted; digests != "" && !isTrusted(digests, m, text) {
			trusted = trusted.With(m, planner.Value{})
		}
	}
	rulesOut := func(marks planner.Marks) (bool, []string) {
		meta := metav1.ObjectMeta{Name: in.Node.Name, Labels: marks.Labels}
		return pods.RulesOut(d.Template, &corev1.Node{ObjectMeta: meta, Spec: corev1.NodeSpec{Taints: marks.Taints}})
	}
	ruledOut, lacking := rulesOut(all)
	ruledOutByTrusted, _ := rulesOut(trusted)
	untolerated := pods.Untolerated(d.Template.Tolerations, policyTaints(in))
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

// policyTaints returns the taints on the node that some rule keeps on, or has given for a wait.
func policyTaints(in *planner.Input) []corev1.Taint {
	return slices.DeleteFunc(slices.Clone(in.Marks.Taints), func(t corev1.Taint) bool {
		lasts := func(s planner.Stake) bool { return !s.Once || s.Rule.EndedBy != "" }
		return in.Demands[taint.IDOf(t)].Last(lasts) == nil
	})
}

// lastingMarks returns the marks that may rule a DaemonSet out.
func lastingMarks(in *planner.Input) planner.Marks {
	lasting := in.Marks
	for m, d := range in.Demands {
		if wanted := d.Wanted(in.Marks.Get(m).Text); policy.IsLabel(m) && wanted.Present {
			lasting = lasting.With(m, wanted)
		}
	}
	// A temporary taint only delays the pod. A taint of the policy's own must not open the node without its agent.
	lasting.Taints = slices.DeleteFunc(slices.Clone(in.Marks.Taints), func(t corev1.Taint) bool {
		d, e := in.Demands[taint.IDOf(t)], in.Entries[taint.IDOf(t)]
		return e.Ours() || len(d.Stakes) > 0 || taint.Passing(t.Key) || e.Timer.Ends()
	})
	return lasting
}

// withoutTeams returns the marks as they would be without the teams' rules, which may not end the main policy's wait.
func withoutTeams(in *planner.Input, marks planner.Marks) planner.Marks {
	for m := range marks.Each {
		e, winner := in.Entries[m], in.Demands[m].Winner("")
		givenByTeam := e.Ours() && in.Policy.TeamOf(e.Rule) != ""
		wantedByTeam := winner != nil && winner.Rule.Defers()
		if givenByTeam || wantedByTeam {
			marks = marks.With(m, in.Seen.Get(m))
		}
	}
	return marks
}

// trusted returns the digests of the marks that may end a protected wait, by ruling a DaemonSet out. They are the marks
// that the node had when the wait began or became protected, and the marks that an allowed actor has set since.
func (u *until) trusted(in *planner.Input) string {
	if !slices.ContainsFunc(u.stakes, func(s planner.Stake) bool { return in.Demands[s.Mark].Protected() }) {
		return ""
	}
	begins := in.IsNew || u.boot.isNew || u.record.Phase != waiting
	allowed := !in.IsTouch() && !slices.ContainsFunc(u.stakes, func(s planner.Stake) bool {
		return !in.MayRemove(s.Mark)
	})
	earlier := u.record.Memory.Trusted
	extends := allowed && earlier != ""
	// A wait that began with no digests gets them from the first write that could end it.
	catchesUp := earlier == "" && !in.IsTouch() && !in.Marks.Same(in.Stored)
	if !begins && !extends && !catchesUp {
		return earlier
	}
	digests := []string{"v1"} // This keeps the list from being empty.
	for m, text := range lastingMarks(in).Each {
		isNew := in.Stored.Get(m) != planner.Valued(text)
		wasThere := isTrusted(earlier, m, text) || earlier == "" && !isNew
		setByAllowed := allowed && isNew
		if begins || wasThere || setByAllowed {
			digests = append(digests, digestOf(m, text))
		}
	}
	slices.Sort(digests[1:])
	return strings.Join(digests, " ")
}

func isTrusted(digests string, m policy.Mark, text string) bool {
	return strings.Contains(digests, " "+digestOf(m, text))
}

func digestOf(m policy.Mark, text string) string {
	digest := sha256.Sum256([]byte(planner.MarkText(m, text)))
	return base64.RawURLEncoding.EncodeToString(digest[:8])
}
