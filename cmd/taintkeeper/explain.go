package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fatih/color"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/taintkeeper/taintkeeper/internal/cluster/workloads"
	"github.com/taintkeeper/taintkeeper/internal/explain"
	"github.com/taintkeeper/taintkeeper/internal/forecast/offline"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/times"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

func newExplainCommand(flags *clusterFlags) *cobra.Command {
	var o offlineFlags
	var output *format
	cmd := &cobra.Command{
		Use:   "explain NODE | KIND/NAMESPACE/NAME | KIND/NAME -n NAMESPACE",
		Short: "Say why a node has each taint, or which taints keep a workload off its nodes",
		Long: `For a node, it gives each taint's rule or owner, since when it has been there, whose write
or edit brought it, and who may remove it. It says what is going on with the node, and what
will change later. It then lists the rules that apply, and why the others do not.

For a pod, it lists the taints that keep it off the nodes that it could otherwise use,
and the toleration that each needs. KIND may also be deploy, sts, ds, rs, rc, job or cronjob.`,
		Example: `  taintkeeper explain gpu-1
  taintkeeper explain pod/shop/trainer
  taintkeeper explain deploy/till -n shop
  taintkeeper explain node/gpu-1 -f policy.yaml --nodes cluster.json`,
		Args: needs("one node or workload", cobra.RangeArgs(1, 2)),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return flags.completeNodes(cmd, args, prefix)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			kind, namespace, name, err := parseTarget(args)
			if err != nil {
				return err
			}
			if kind != nil {
				namespace = flags.workloadNamespace(cmd, namespace)
			}
			view, err := o.view(cmd, flags)
			if err != nil {
				return err
			}
			if kind != nil {
				x, err := view.ExplainPod(cmd.Context(), kind, namespace, name)
				return show(cmd, output, x, err, printPodExplanation)
			}
			x, err := view.Explain(cmd.Context(), name)
			return show(cmd, output, x, err, printExplanation)
		},
	}
	o.addTo(cmd)
	output = addFormatFlag(cmd)
	return cmd
}

// parseTarget returns a nil kind for a node. The namespace is empty if the target does not name one.
func parseTarget(args []string) (kind *workloads.Kind, namespace, name string, err error) {
	target := strings.Join(args, "/")
	parts := strings.Split(target, "/")
	kind, name = workloads.Named(parts[0]), parts[len(parts)-1]
	switch isNode := slices.Contains([]string{"node", "nodes", "no"}, strings.ToLower(parts[0])); {
	case len(parts) == 1, isNode && len(parts) == 2:
		return nil, "", name, nil
	case kind != nil && len(parts) == 2:
		return kind, "", name, nil
	case kind != nil && len(parts) == 3:
		return kind, parts[1], name, nil
	default:
		return nil, "", "",
			fmt.Errorf("%q is not NODE, node/NAME, pod/NAMESPACE/NAME, or a workload such as deploy/NAMESPACE/NAME",
				target)
	}
}

func (o *offlineFlags) view(cmd *cobra.Command, flags *clusterFlags) (*explain.View, error) {
	p, err := readPolicy(cmd, policy.None(), o.files)
	if err != nil {
		return nil, err
	}
	nodes, others, err := o.readDumps(cmd)
	if err != nil {
		return nil, err
	}
	if nodes != nil {
		saved, err := offline.Cluster(p, nil, nodes, others, flags.namespace())
		return explain.OfSaved(saved, p), err
	}
	s, err := flags.open(cmd)
	if err != nil {
		return nil, err
	}
	if p == nil && s.Subject.Problem != nil {
		warn(cmd, "the policy ConfigMap is missing or not in force; see \"taintkeeper status\"")
	}
	return explain.OfCluster(cmd.Context(), s, p), nil
}

func printPodExplanation(out printer, x *explain.PodExplanation) {
	if x.Node != "" {
		out.linef("%s %s is bound to node %s.", x.Kind, x.Pod, x.Node)
	}
	out.linef("%s %s selects %s. Taints keep it off %d.",
		x.Kind, x.Pod, plaintext.Count(x.Selected, "node"), x.Selected-x.Open)
	switch {
	case x.Selected == 0:
		out.linef("Taints are not the cause: no node matches its node selector and affinity.")
	case x.Open > 0 && x.Node == "":
		out.linef("If it cannot be scheduled on the %s left, taints are not the cause.",
			plaintext.Count(x.Open, "node"))
	}
	if x.Scheduler != "" {
		out.linef("The scheduler says: %s", x.Scheduler)
	}
	for i, o := range x.Obstacles {
		if i == 0 || x.Obstacles[i-1].Rule != o.Rule || x.Obstacles[i-1].Owner != o.Owner {
			out.blank()
			out.stylef(color.Bold, "%s%s", cmp.Or(o.Owner, fmt.Sprintf("rule %q", o.Rule)), aside(o.Description))
		}
		out.linef("  %s  on %s: %s",
			o.Taint, plaintext.Count(len(o.Nodes), "node"), plaintext.Some(o.Nodes, namesShown))
		if o.Toleration == nil {
			out.linef("    it is meant to come off again, so do not tolerate it; see \"taintkeeper explain %s\"",
				o.Nodes[0])
			continue
		}
		out.linef("    needs the toleration {key: %q, operator: Equal, value: %q, effect: %s}",
			o.Toleration.Key, o.Toleration.Value, o.Toleration.Effect)
		if o.Refusal != "" {
			out.stylef(color.FgYellow, "    but toleratedBy would refuse that: %s", o.Refusal)
		}
	}
	out.warnings(x.Warnings...)
}

// aside puts somebody's text in brackets, if there is any.
func aside(text string) string {
	if text == "" {
		return ""
	}
	return " (" + text + ")"
}

func printExplanation(out printer, x *explain.Explanation) {
	state := "running"
	if x.Initializing {
		state = "initializing"
	}
	whose := "in force"
	if x.Proposed {
		whose = "in the files"
	}
	out.linef("Node %s is %s. Policy %s: %s", x.Node, state, whose, orNone(x.Policy))
	out.warnings(x.Warnings...)
	out.blank()
	if len(x.Taints) == 0 {
		out.linef("It has no taints.")
	}
	for _, t := range x.Taints {
		printTaint(out, t)
	}
	if len(x.Details)+len(x.Later) > 0 {
		out.blank()
		out.stylef(color.Bold, "Going on:")
	}
	for _, s := range x.Details {
		out.stylef(color.FgYellow, "  %s", statusText(s))
	}
	for _, l := range x.Later {
		out.linef("  later: %s will %s, %s", l.Change.By, l.Change, laterText(l))
	}
	for _, section := range []struct {
		heading string
		applies bool
	}{{"Applies:", true}, {"Does not apply:", false}} {
		var rows [][]string
		for _, r := range x.Rules {
			if r.Applies == section.applies {
				row := []string{"  " + r.Kind, r.Name + aside(r.Description), r.Reason}
				rows = append(rows, slices.DeleteFunc(row, func(cell string) bool { return cell == "" }))
			}
		}
		if rows != nil {
			out.blank()
			out.stylef(color.Bold, "%s", section.heading)
			out.table(rows)
		}
	}
}

func printTaint(out printer, t explain.TaintExplanation) {
	if t.Present {
		out.stylef(color.Bold, "%s", t.Taint)
	} else {
		out.stylef(color.Bold, "%s (not on the node)", t.Taint)
	}
	switch {
	case t.Rule != "":
		out.linef("  set by rule %q%s", t.Rule, aside(t.Description))
	case t.Owner != "":
		out.linef("  belongs to %s", t.Owner)
	default:
		out.linef("  set by somebody else: no rule declares it")
	}
	if t.Given != nil {
		t.Notes = append(t.Given.Lines(), t.Notes...)
	}
	for _, note := range t.Notes {
		out.linef("  %s", note)
	}
	for _, p := range t.Protection {
		if p.Description == t.Description {
			p.Description = ""
		}
		out.linef("  protected by %s%s; may be removed by %s", p.By, aside(p.Description), p.Allowed)
	}
	if t.Present && len(t.Protection) == 0 {
		out.linef("  not protected")
	}
}

// statusText tells all of a status.
func statusText(s planner.Status) string {
	text := string(s.State) + ": " + s.String()
	if !strings.Contains(text, s.Taint) {
		text = string(s.State) + " " + s.Taint + ": " + s.String()
	}
	if s.By != "" {
		text += ", by " + s.By
	}
	if !s.Since.IsZero() {
		text += ", since " + times.Text(s.Since) + aside(age(s.Since)+" ago")
	}
	if s.Overdue {
		text += ", past its timeout"
	} else if !s.Until.IsZero() {
		text += ", until " + times.Text(s.Until) + aside(timeLeft(s.Until))
	}
	return strings.TrimSuffix(text+": "+s.Reason, ": ")
}

func age(since time.Time) string { return duration.HumanDuration(max(time.Since(since), 0)) }

func timeLeft(until time.Time) string {
	if left := time.Until(until); left > 0 {
		return duration.HumanDuration(left) + " left"
	}
	return "the time is up"
}

func orNone(text string) string { return cmp.Or(text, "none") }
