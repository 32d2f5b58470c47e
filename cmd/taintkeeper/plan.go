package main

import (
	"cmp"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/edit"
	"github.com/taintkeeper/taintkeeper/internal/forecast/impact"
	"github.com/taintkeeper/taintkeeper/internal/forecast/offline"
	"github.com/taintkeeper/taintkeeper/internal/state"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/userfiles"
	"github.com/taintkeeper/taintkeeper/policy"
)

const exitChanges = exitCode(2)

// offlineFlags name a policy, and a saved cluster.
type offlineFlags struct {
	files       []string
	nodes, pods string
}

type planFlags struct {
	offlineFlags
	fleet               fleetFlags
	against             []string
	check, withExitCode bool
}

func newPlanCommand(flags *clusterFlags) *cobra.Command {
	var o planFlags
	var output *format
	cmd := &cobra.Command{
		Use:   "plan [-f POLICY]...",
		Short: "Show what a policy would do to nodes and pods",
		Long: `Shows the taints and labels that would be added, removed or held, and any protection
that would be weakened. It also shows the pods, disruption budgets and DaemonSets that
would suffer, and whether the cluster would deny the edit. It writes nothing.

The files stand for the whole policy. Without -f, it plans the policy in force. If they
are the rendered ConfigMap, its confirm annotation counts. With that or with --check, so
do any stored keys that a sync would leave, because they were added by hand.

The JSON has "policy", which is the hash, "verdict", "nodes" and "weakened". Each node has
"name", "add", "remove" and "held". A change of value is in both "add" and "remove". Each
entry of "weakened" has "rule", "change" and "nodes". -o markdown prints a comment for a
pull request.`,
		Example: `  taintkeeper plan -f policy.yaml
  kubectl kustomize clusters/east | taintkeeper plan -f - --check -o markdown
  kubectl get nodes,pods,pdb,daemonsets -A -o json > cluster.json
  taintkeeper plan -f policy/ --against main/policy/ --nodes cluster.json -o json`,
		Args: afterF(&o.files),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := o.fleet.check(cmd); err != nil {
				return err
			}
			if o.withExitCode {
				debug.SetTraceback("crash") // Go would otherwise end a crash with 2, which here means "changes".
			}
			// Standard input and pipes can be read only once, however many clusters there are.
			edited, editedErr := readPolicyFiles(cmd, o.files)
			against, againstErr := readPolicyFiles(cmd, o.against)
			if err := cmp.Or(editedErr, againstErr); err != nil {
				return err
			}
			return reading[impact.Report]{
				read: func(cmd *cobra.Command, flags *clusterFlags) (*impact.Report, error) {
					report, err := o.plan(cmd, flags, edited, against)
					if err != nil {
						return nil, err
					}
					return report, o.exitOf(report)
				},
				limit: o.fleet.limit(cmd, 0), text: printPlan, markdown: planComment,
			}.run(cmd, flags, o.fleet.contexts, output)
		},
	}
	o.addTo(cmd)
	flags.addOfflineTeamFlags(cmd)
	cmd.Flags().StringArrayVar(&o.against, "against", nil,
		"Show only what changes from this policy, and count apart what it has due anyway")
	cmd.Flags().BoolVar(&o.check, "check", false, "Exit with 1 if the cluster would deny the edit")
	cmd.Flags().BoolVar(&o.withExitCode, "exit-code", false,
		"Exit with 2 if any taint or label would change or is held, or protection is weakened")
	o.fleet.addTo(cmd, "How long each cluster may take; 0 is for ever (default 1m with --contexts)")
	output = addFormatFlag(cmd, "markdown")
	return cmd
}

func (o *planFlags) exitOf(r *impact.Report) error {
	switch {
	case o.check && r.Verdict == "":
		return errors.New("--check needs the policy in force; with --nodes, name it with --against")
	case o.check && r.Verdict == impact.Denied:
		return exitCode(1)
	case o.withExitCode && r.Changes():
		return exitChanges
	default:
		return nil
	}
}

func (o *offlineFlags) addTo(cmd *cobra.Command) {
	addPolicyFlag(cmd, &o.files)
	cmd.Flags().StringVar(&o.nodes, "nodes", "",
		"Work with no cluster, from the output of kubectl get nodes -o yaml or -o json")
	cmd.Flags().StringVar(&o.pods, "pods", "",
		"With --nodes: the output of kubectl get pods,pdb,daemonsets,namespaces -A, if it is not in that file")
}

// readDumps returns nil for each that is not given.
func (o *offlineFlags) readDumps(cmd *cobra.Command) (nodes, others *userfiles.Dump, err error) {
	switch {
	case o.nodes == "" && o.pods != "":
		return nil, nil, errors.New("--pods goes with --nodes")
	case o.nodes != "" && len(o.files) == 0:
		return nil, nil, errors.New("--nodes needs a policy; name it with -f")
	}
	nodes, err = readDump(cmd, o.nodes)
	if err == nil {
		others, err = readDump(cmd, o.pods)
	}
	return nodes, others, err
}

func (o *planFlags) plan(
	cmd *cobra.Command, flags *clusterFlags, edited, against []userfiles.File,
) (*impact.Report, error) {
	if len(flags.main) > 0 && o.nodes == "" {
		return nil, errors.New("--main goes with --nodes")
	}
	in, err := flags.whole(cmd)
	if err != nil {
		return nil, err
	}
	p, keys, err := parsePolicy(cmd, in, edited)
	if err != nil {
		return nil, err
	}
	e, err := editAgainst(cmd, in, against)
	if err != nil {
		return nil, err
	}
	if keys != nil {
		e.Policy, e.ConfigMap = p, keys.ConfigMap(nil)
	}
	nodes, others, err := o.readDumps(cmd)
	switch {
	case err != nil:
		return nil, err
	case nodes == nil:
		return o.planCluster(cmd, flags, e, keys)
	default:
		return offline.Plan(cmd.Context(), e, nodes, others, flags.namespace())
	}
}

// editAgainst returns an edit of the policy in some files, or of none.
func editAgainst(cmd *cobra.Command, in *policy.Policy, files []userfiles.File) (impact.Edit, error) {
	current, keys, err := parsePolicy(cmd, in, files)
	if current == nil {
		return impact.Edit{}, err
	}
	// Only the cluster knows which of the hashes that stand there are spent, so suppose that all are.
	return impact.Edit{Current: current.After(policy.Lineage{Spent: keys.Confirm, Tracked: true}), Alone: true}, nil
}

// planCluster takes the policy in force for either side of the edit that is nil.
func (o *planFlags) planCluster(
	cmd *cobra.Command, flags *clusterFlags, e impact.Edit, keys *userfiles.Keys,
) (*impact.Report, error) {
	s, err := flags.open(cmd)
	isBlind := keys != nil && apierrors.IsForbidden(err) && !o.check
	switch {
	case isBlind:
		warn(cmd, "protection cannot be compared with the policy in force: "+err.Error())
	case err != nil:
		return nil, err
	case keys == nil && s.RequirePolicy() != nil:
		return nil, s.RequirePolicy()
	}
	var warnings []string
	if keys != nil {
		warnings, err = o.besideStoredKeys(s, &e, keys)
		if err != nil {
			return nil, err
		}
		if s.Policies.Paused() {
			e.Policy = e.Policy.Pause()
		}
	}
	whole := func(own *policy.Policy) *policy.Policy { return cmp.Or(own, s.Policy()).WithTeamsOf(s.Policy()) }
	e.Policy, e.Current = whole(e.Policy), whole(e.Current)
	report, err := impact.OfCluster(cmd.Context(), s, e)
	if err != nil {
		return nil, err
	}
	if isBlind {
		report.Verdict = ""
	}
	report.Warnings = append(report.Warnings, warnings...)
	return report, nil
}

// besideStoredKeys adds to an edit that is to be synced the stored keys that the sync would leave.
// Any other edit stands for the whole policy.
func (o *planFlags) besideStoredKeys(s *state.State, e *impact.Edit, keys *userfiles.Keys) ([]string, error) {
	if isSync := o.check || keys.Rendered; !isSync {
		if sets.New(e.Policy.Names()...).HasAll(s.Policy().Own().Names()...) {
			return nil, nil
		}
		return []string{`these files are planned as the whole policy; to plan them beside its other files, ` +
			`use "taintkeeper apply` + policy.TeamFlag(e.Policy.Team) + ` --dry-run"`}, nil
	}
	left := edit.LeftBySync(s.Subject.ConfigMap)
	extra := sets.List(sets.KeySet(left).Difference(sets.KeySet(keys.Files)))
	if len(extra) == 0 {
		return nil, nil
	}
	note := "the ConfigMap also has keys that were added by hand, which a sync leaves: " + plaintext.Some(extra, 5)
	p, err := keys.Parse(s.Policy(), left)
	if err != nil {
		return nil, fmt.Errorf("%s\n%w", note, err)
	}
	e.Policy, e.ConfigMap = p, keys.ConfigMap(left)
	return []string{note}, nil
}
