package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fatih/color"
	"github.com/spf13/cobra"

	"github.com/taintkeeper/taintkeeper/internal/base/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/cli/explain"
)

func newExplainCommand(flags *clusterFlags) *cobra.Command {
	var o planFlags
	var output *format
	cmd := &cobra.Command{
		Use:   "explain NODE | pod/NAMESPACE/NAME",
		Short: "Say why a node has each taint, or which taints keep a pod off its nodes",
		Long: `For a node, it gives each taint's rule or owner and who may remove it. It says if a taint
is released, held or due, and what the node is waiting for. It then lists the rules that
apply, and why each other one does not.

For a pod, it lists the taints that keep it off the nodes that it could otherwise use,
and the toleration that each needs.`,
		Example: `  taintkeeper explain gpu-1
  taintkeeper explain pod/shop/trainer
  taintkeeper explain node/gpu-1 -f policy.yaml --nodes cluster.json`,
		Args: needs("one node or pod", cobra.ExactArgs(1)),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return flags.completeNodes(cmd, args, prefix)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			parts := strings.Split(args[0], "/")
			kind := strings.TrimSuffix(strings.ToLower(parts[0]), "s")
			isPod, isNode := kind == "pod" && len(parts) == 3, len(parts) == 1 || kind == "node" && len(parts) == 2
			if !isPod && !isNode {
				return fmt.Errorf("%q is not NODE, node/NAME or pod/NAMESPACE/NAME", args[0])
			}
			view, err := o.view(cmd, flags)
			if err != nil {
				return err
			}
			if isPod {
				x, err := view.ExplainPod(cmd.Context(), parts[1], parts[2])
				return show(cmd, output, x, err, printPodExplanation)
			}
			x, err := view.Explain(cmd.Context(), parts[len(parts)-1])
			return show(cmd, output, x, err, printExplanation)
		},
	}
	o.addTo(cmd)
	output = addFormatFlag(cmd)
	return cmd
}

func show[T any](cmd *cobra.Command, output *format, value T, err error, asText func(printer, T)) error {
	switch {
	case err != nil:
		return err
	case output.json:
		return printJSON(cmd, value)
	default:
		asText(newPrinter(cmd.OutOrStdout()), value)
		return nil
	}
}

func (o *planFlags) view(cmd *cobra.Command, flags *clusterFlags) (*explain.View, error) {
	p, nodes, others, err := o.read(cmd)
	if err != nil {
		return nil, err
	}
	if nodes != nil {
		return explain.OfDump(p, nodes, cmp.Or(others, nodes), flags.namespace())
	}
	s, err := flags.open(cmd)
	if err != nil {
		return nil, err
	}
	if p == nil && s.Policies.Problem() != nil {
		newPrinter(cmd.ErrOrStderr()).warnings([]string{"the policy ConfigMap is missing or not in force; see \"taintkeeper status\""})
	}
	return explain.OfCluster(cmd.Context(), s, p), nil
}

func printPodExplanation(out printer, x *explain.PodExplanation) {
	if x.Node != "" {
		out.linef("Pod %s is on node %s.", x.Pod, x.Node)
	}
	out.linef("Pod %s selects %s. Taints keep it off %d of them.", x.Pod, plaintext.Count(x.Selected, "node"), x.Selected-x.Open)
	for i, o := range x.Obstacles {
		if i == 0 || x.Obstacles[i-1].Rule != o.Rule || x.Obstacles[i-1].Owner != o.Owner {
			out.blank()
			out.stylef(color.Bold, "%s%s", cmp.Or(o.Owner, fmt.Sprintf("rule %q", o.Rule)), aside(o.Description))
		}
		out.linef("  %s  on %s: %s", o.Taint, plaintext.Count(len(o.Nodes), "node"), plaintext.Some(o.Nodes, namesShown))
		out.linef("    needs the toleration {key: %q, operator: Equal, value: %q, effect: %s}", o.Toleration.Key, o.Toleration.Value, o.Toleration.Effect)
		if o.Refusal != "" {
			out.stylef(color.FgYellow, "    but in its namespace %s", o.Refusal)
		}
	}
	out.warnings(x.Warnings)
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
	out.linef("Node %s is %s. Policy in force: %s", x.Node, state, orNone(x.Policy))
	out.blank()
	if len(x.Taints) == 0 {
		out.linef("It has no taints, and none is due.")
	}
	for _, t := range x.Taints {
		printTaint(out, t, x.Holds)
	}
	for _, w := range x.Waits {
		out.blank()
		out.stylef(color.FgYellow, "%s", explain.WaitText(w))
	}
	for _, section := range []struct {
		heading string
		applies bool
	}{{"Applies:", true}, {"Does not apply:", false}} {
		var rows [][]string
		for _, r := range x.Rules {
			if r.Applies == section.applies {
				rows = append(rows, slices.DeleteFunc([]string{"  " + r.Kind, r.Name + aside(r.Description), r.Reason}, func(cell string) bool { return cell == "" }))
			}
		}
		if rows != nil {
			out.blank()
			out.stylef(color.Bold, "%s", section.heading)
			out.table(rows)
		}
	}
	for _, problem := range x.Problems {
		if problem.Rule == "" {
			out.warnings([]string{problem.Message})
		}
	}
}

func printTaint(out printer, t explain.TaintExplanation, holds map[string]string) {
	if t.Present {
		out.stylef(color.Bold, "%s", t.Taint)
	} else {
		out.stylef(color.Bold, "%s (not on the node)", t.Taint)
	}
	switch {
	case t.Rule != "":
		out.linef("  set by rule %q%s", t.Rule, aside(t.Description))
	case t.Timer != nil:
		out.stylef(color.FgYellow, "  added %s", grantText(t.Timer))
	case t.Owner != "":
		out.linef("  belongs to %s", t.Owner)
	default:
		out.linef("  set by somebody else: no rule declares it")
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
	if t.Left {
		out.stylef(color.FgYellow, "  left after a relabel: the node no longer matches, but a relabel does not lift protection")
	}
	if t.Release != nil {
		out.stylef(color.FgYellow, "  released %s", grantText(t.Release))
	}
	if t.Due != nil && holds[t.Due.Text()] != "" {
		out.stylef(color.FgMagenta, "  held: %s", holds[t.Due.Text()])
	} else if t.Due != nil {
		out.stylef(color.FgYellow, "  due: backfill will %s, for %q", t.Due, t.Due.By.Name)
	}
}

func grantText(g *explain.Release) string {
	until := "it is put back"
	if !g.Until.IsZero() {
		until = fmt.Sprintf("%s (%s from now)", g.Until.Format(time.RFC3339), time.Until(g.Until).Round(time.Second))
	}
	return strings.TrimSuffix(fmt.Sprintf("by %s at %s, until %s: %s", g.By, g.At.Format(time.RFC3339), until, g.Reason), ": ")
}

func orNone(text string) string {
	if text == "" {
		return "none"
	}
	return text
}
