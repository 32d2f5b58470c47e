package main

import (
	"cmp"
	"errors"
	"runtime/debug"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/forecast/impact"
	"github.com/taintkeeper/taintkeeper/internal/forecast/offline"
	"github.com/taintkeeper/taintkeeper/internal/userfiles"
	"github.com/taintkeeper/taintkeeper/policy"
)

const exitChanges = exitCode(2)

type planFlags struct {
	files, against []string
	nodes, pods    string
}

func newPlanCommand(flags *clusterFlags) *cobra.Command {
	var o planFlags
	var withExitCode bool
	var output *format
	cmd := &cobra.Command{
		Use:   "plan [-f POLICY]...",
		Short: "Show what a policy would do to nodes and pods",
		Long: `Shows the taints and labels that would be added, removed or held, and any protection
that would be weakened. It also shows the pods, disruption budgets and DaemonSets that
would suffer. It writes nothing.

The files stand for the whole policy. Without -f, it plans the policy in force.

The JSON has "policy", which is the hash, "nodes" and "weakened". Each node has "name",
"add", "remove" and "held". A change of value is in both "add" and "remove". Each entry
of "weakened" has "rule", "change" and "nodes".`,
		Example: `  taintkeeper plan -f policy.yaml
  kubectl get nodes,pods,pdb,daemonsets -A -o json > cluster.json
  taintkeeper plan -f policy/ --against main/policy/ --nodes cluster.json -o json`,
		Args: afterF(&o.files),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if withExitCode {
				debug.SetTraceback("crash") // Go would otherwise end a crash with 2, which here means "changes".
			}
			report, err := o.plan(cmd, flags)
			err = show(cmd, output, report, err, printPlan)
			if err == nil && withExitCode && len(report.Nodes)+len(report.Weakened) > 0 {
				return exitChanges
			}
			return err
		},
	}
	o.addTo(cmd)
	flags.addOfflineTeamFlags(cmd)
	cmd.Flags().StringArrayVar(&o.against, "against", nil,
		"Compare protection with this policy, not with the one in force")
	cmd.Flags().BoolVar(&withExitCode, "exit-code", false,
		"Exit with 2 if any taint or label would change or is held, or protection is weakened")
	output = addFormatFlag(cmd)
	return cmd
}

func (o *planFlags) addTo(cmd *cobra.Command) {
	addPolicyFlag(cmd, &o.files)
	cmd.Flags().StringVar(&o.nodes, "nodes", "",
		"Work with no cluster, from the output of kubectl get nodes -o yaml or -o json")
	cmd.Flags().StringVar(&o.pods, "pods", "",
		"With --nodes: the output of kubectl get pods,pdb,daemonsets,namespaces -A, if it is not in that file")
}

// read returns nil for each that is not given.
func (o *planFlags) read(
	cmd *cobra.Command, in *policy.Policy,
) (p *policy.Policy, nodes, others *userfiles.Dump, err error) {
	switch {
	case o.nodes == "" && o.pods != "":
		return nil, nil, nil, errors.New("--pods goes with --nodes")
	case o.nodes != "" && len(o.files) == 0:
		return nil, nil, nil, errors.New("--nodes needs a policy; name it with -f")
	}
	p, err = readPolicy(cmd, in, o.files)
	if err == nil {
		nodes, err = readDump(cmd, o.nodes)
	}
	if err == nil {
		others, err = readDump(cmd, o.pods)
	}
	return p, nodes, others, err
}

func (o *planFlags) plan(cmd *cobra.Command, flags *clusterFlags) (*impact.Report, error) {
	if len(flags.main) > 0 && o.nodes == "" {
		return nil, errors.New("--main goes with --nodes")
	}
	in, err := flags.whole(cmd)
	if err != nil {
		return nil, err
	}
	p, nodes, others, err := o.read(cmd, in)
	if err != nil {
		return nil, err
	}
	against, err := readPolicy(cmd, in, o.against)
	switch {
	case err != nil:
		return nil, err
	case nodes == nil:
		return planCluster(cmd, flags, p, against)
	default:
		return offline.Plan(cmd.Context(), p, against, nodes, others, flags.namespace())
	}
}

// planCluster takes the policy in force for p or against, if either is nil.
func planCluster(cmd *cobra.Command, flags *clusterFlags, p, against *policy.Policy) (*impact.Report, error) {
	s, err := flags.open(cmd)
	switch {
	case p != nil && apierrors.IsForbidden(err):
		warn(cmd, "protection cannot be compared with the policy in force: "+err.Error())
	case err != nil:
		return nil, err
	case p == nil && s.RequirePolicy() != nil:
		return nil, s.RequirePolicy()
	case p != nil && s.Policies.Paused():
		p = p.Pause()
	}
	whole := func(own *policy.Policy) *policy.Policy { return cmp.Or(own, s.Policy()).WithTeamsOf(s.Policy()) }
	report, err := impact.OfCluster(cmd.Context(), s, whole(p), whole(against))
	if err == nil && p != nil && len(sets.New(s.Policy().Own().Names()...).Delete(p.Names()...)) > 0 {
		report.Warnings = append(report.Warnings,
			`these files are planned as the whole policy; to plan them beside its other files, use "taintkeeper apply`+
				policy.TeamFlag(p.Team)+` --dry-run"`)
	}
	return report, err
}
