package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/fatih/color"
	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/survey"
	"github.com/taintkeeper/taintkeeper/policy"
)

type explanation struct {
	Node   string `json:"node"`
	Policy string `json:"policy"`
	policy.Explanation
	// Held lists the NoExecute taints that are due but held.
	Held     []string         `json:"held"`
	Problems []policy.Problem `json:"problems,omitempty"`

	holds map[string]survey.Rule
}

func newExplainCommand(flags *clusterFlags) *cobra.Command {
	var output *format
	cmd := &cobra.Command{
		Use:   "explain NODE",
		Short: "Say why a node has each taint, and who may remove it",
		Args:  needs("the name of one node", cobra.ExactArgs(1)),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return flags.completeNodes(cmd, args, prefix)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, cancel := context.WithCancel(cmd.Context())
			defer cancel()
			s, err := flags.open(ctx)
			if err != nil {
				return err
			}
			if problem := s.policies.Problem(); problem != nil {
				newPrinter(cmd.ErrOrStderr()).warnings([]string{"the policy ConfigMap is missing or invalid; see \"taintkeeper status\""})
			}
			x, err := explain(ctx, s, args[0])
			if err != nil {
				return err
			}
			if output.json {
				return printJSON(cmd, x)
			}
			x.print(newPrinter(cmd.OutOrStdout()))
			return nil
		},
	}
	output = addFormatFlag(cmd)
	return cmd
}

func explain(ctx context.Context, s *session, name string) (*explanation, error) {
	node, err := s.cluster.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	p := s.policies.Policy()
	world := s.readSources(ctx, p)
	plan := p.Plan(world, node)
	x := &explanation{Node: name, Policy: p.Hash(), Explanation: p.Explain(world, node), Held: []string{}, Problems: plan.Problems,
		holds: map[string]survey.Rule{}}
	if len(plan.Evictions) == 0 {
		return x, nil
	}
	// Whether a NoExecute is held depends on all the other nodes.
	if err := s.readNodes(ctx, p); err != nil {
		return nil, err
	}
	found, _ := forecast.Survey(ctx, p, world, s.nodes)
	_, held := found.Split(plan.Evictions)
	for _, c := range held {
		x.Held = append(x.Held, c.Taint)
	}
	for _, r := range found.Rules() {
		x.holds[r.Name] = r
	}
	return x, ctx.Err()
}

func (x *explanation) print(out printer) {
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
		x.printTaint(out, t)
	}
	for _, section := range []struct {
		heading string
		applies bool
	}{{"Applies:", true}, {"Does not apply:", false}} {
		var rows [][]string
		for _, r := range x.Rules {
			if r.Applies == section.applies {
				rows = append(rows, slices.DeleteFunc([]string{"  " + r.Kind, r.Name, r.Reason}, func(cell string) bool { return cell == "" }))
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

func (x *explanation) printTaint(out printer, t policy.TaintExplanation) {
	if t.Present {
		out.stylef(color.Bold, "%s", t.Taint)
	} else {
		out.stylef(color.Bold, "%s (not on the node)", t.Taint)
	}
	switch {
	case t.Rule != "":
		out.linef("  set by rule %q", t.Rule)
	case t.Owner != "":
		out.linef("  belongs to %s", t.Owner)
	default:
		out.linef("  set by somebody else: no rule declares it")
	}
	for _, note := range t.Notes {
		out.linef("  %s", note)
	}
	for _, p := range t.Protection {
		out.linef("  protected by %s; may be removed by %s", p.By, p.Allowed)
	}
	if t.Present && len(t.Protection) == 0 {
		out.linef("  not protected")
	}
	if t.Left {
		out.stylef(color.FgYellow, "  left after a relabel: the node no longer matches, but a relabel does not lift protection")
	}
	if r := t.Release; r != nil {
		until := "it is put back"
		if !r.Until.IsZero() {
			until = fmt.Sprintf("%s (%s from now)", r.Until.Format(time.RFC3339), time.Until(r.Until).Round(time.Second))
		}
		out.stylef(color.FgYellow, "  released by %s at %s, until %s", r.By, r.At.Format(time.RFC3339), until)
	}
	if t.Due != nil && slices.Contains(x.Held, t.Due.Taint) {
		out.stylef(color.FgMagenta, "  held: %s", x.holds[t.Due.Rule].HoldText())
	} else if t.Due != nil {
		out.stylef(color.FgYellow, "  due: backfill will %s, for %q", t.Due, t.Due.Rule)
	}
}

func orNone(text string) string {
	if text == "" {
		return "none"
	}
	return text
}
