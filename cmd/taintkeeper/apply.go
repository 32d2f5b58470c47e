package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/edit"
	"github.com/taintkeeper/taintkeeper/internal/forecast/impact"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/state"
	"github.com/taintkeeper/taintkeeper/internal/userfiles"
	"github.com/taintkeeper/taintkeeper/policy"
)

// applyFlags are those that apply and rollback share.
type applyFlags struct {
	yes, dryRun, wait bool
	timeout           time.Duration
	confirm           string
}

func addApplyFlags(cmd *cobra.Command) *applyFlags {
	o := &applyFlags{}
	cmd.Flags().BoolVarP(&o.yes, "yes", "y", false, "Do not ask. This is needed where there is no terminal")
	cmd.Flags().StringVar(&o.confirm, "confirm", "",
		"Confirm a risky edit, by the new policy's `HASH` or a list that has it")
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "Show the plan, and write nothing")
	cmd.Flags().BoolVar(&o.wait, "wait", true, "Wait until the policy is in force and backfill is done")
	cmd.Flags().DurationVar(&o.timeout, "timeout", defaultWait, "How long to wait; 0 is for ever")
	return o
}

func newApplyCommand(flags *clusterFlags) *cobra.Command {
	var paths []string
	var prune bool
	var o *applyFlags
	cmd := &cobra.Command{
		Use:   "apply -f PATH...",
		Short: "Show what an edit does, ask, store it, and wait for it",
		Long: `Shows what the edit will do, asks you, stores it, and waits until the nodes are right.

Each file is stored in the policy ConfigMap under its own name. The ConfigMap's other
keys stay, unless you pass --prune. If somebody else edits the ConfigMap while you
read the plan, nothing is written.

For a risky edit it gives the reasons last, and asks about them even with --yes. A script
confirms one with --confirm and the hash that the plan shows.

Exit status:
  0  every node is right, or is only waiting
  1  there was an error, some nodes failed, or a rule is frozen
  3  a rule is held, the policy is paused, or continuous backfill is off`,
		Example: "  taintkeeper apply -f gpu.yaml\n  taintkeeper apply -f policy/ --prune --yes",
		Args: cobra.MatchAll(afterF(&paths), needs("its policy after -f", func(cmd *cobra.Command, _ []string) error {
			return cobra.MinimumNArgs(1)(cmd, paths)
		})),
		RunE: func(cmd *cobra.Command, _ []string) error {
			in, err := flags.whole(cmd)
			if err != nil {
				return err
			}
			keys, err := readKeys(cmd, in, paths)
			if err != nil {
				return err
			}
			printLocated(cmd, keys.Warnings)
			s, err := flags.open(cmd)
			if err != nil {
				return err
			}
			return o.apply(cmd, s, keys, func(string) bool { return prune })
		},
	}
	addPolicyFlag(cmd, &paths)
	cmd.Flags().BoolVar(&prune, "prune", false, "Drop the ConfigMap's other keys")
	o = addApplyFlags(cmd)
	flags.addTeamFlag(cmd)
	return cmd
}

func newRollbackCommand(flags *clusterFlags) *cobra.Command {
	var o *applyFlags
	cmd := &cobra.Command{
		Use:   "rollback [HASH]",
		Short: "Go back to the previous policy, or to one from the history",
		Long: `Applies an earlier policy in place of the whole current one, as "apply --prune" would,
and exits in the same way. With no hash it takes the previous policy. If the ConfigMap
is missing or not in force, that is the last good one. The first 4 characters of a hash
are enough.`,
		Args: needs("at most one hash", cobra.MaximumNArgs(1)),
		RunE: flags.inCluster(func(cmd *cobra.Command, args []string, s *state.State) (err error) {
			hash := strings.Join(args, "")
			if hash != "" && len(hash) < 4 { // "rollback 1" is a revision number to a user of Helm.
				return errors.New(
					`give at least 4 characters of a hash from "taintkeeper history", or none for the previous policy`)
			}
			if hash == "" {
				hash, err = edit.Previous(cmd.Context(), s)
			}
			if err != nil {
				return err
			}
			files, err := edit.Files(cmd.Context(), s, hash)
			if err != nil {
				return err
			}
			return o.apply(cmd, s, &userfiles.Keys{Files: files}, policy.IsKey)
		}),
	}
	o = addApplyFlags(cmd)
	flags.addTeamFlag(cmd)
	return cmd
}

func (o *applyFlags) apply(cmd *cobra.Command, s *state.State, keys *userfiles.Keys, drop func(string) bool) error {
	out := newPrinter(cmd.OutOrStdout())
	proposal, err := edit.Propose(s, keys, drop)
	if err != nil {
		return err
	}
	report, err := impact.OfCluster(cmd.Context(), s, impact.Edit{Policy: proposal.Policy, Current: s.Policy()})
	if err != nil {
		return err
	}
	if proposal.Manager != "" && proposal.Writes() {
		report.Warnings = append(report.Warnings,
			proposal.Manager+" manages this ConfigMap, and will undo this edit; make it there too")
	}
	printImpact(out, report)
	out.linef("Cluster: %s", s.Cluster.Name)
	where := names.PolicyConfigMap
	if s.Policy().Team != "" {
		where = s.Home() + "/" + where
	}
	out.linef("In ConfigMap %s: %s", where, cmp.Or(strings.Join(proposal.Keys, ", "), "no key changes"))
	printRisks(out, report)
	if hash := proposal.Policy.Hash; o.confirm != "" && !slices.Contains(policy.Hashes(o.confirm), hash) {
		return fmt.Errorf("nothing was written: --confirm is for policy %q, and this edit gives %s", o.confirm, hash)
	}
	if o.dryRun {
		return nil
	}
	if proposal.Writes() {
		if err := o.agree(cmd, s.Cluster, proposal, len(report.ToConfirm) > 0); err != nil {
			return err
		}
		if err := proposal.Store(cmd.Context(), s.Cluster); err != nil {
			return err
		}
		out.linef("Stored policy %s.", proposal.Policy.Hash)
	}
	if !o.wait {
		return nil
	}
	return o.await(cmd, s, proposal.Policy.Hash)
}

// agree gets the user's consent, and confirms the proposal if that was to its risks.
func (o *applyFlags) agree(cmd *cobra.Command, cluster kube.Cluster, proposal *edit.Proposal, risky bool) error {
	if risky || o.confirm != "" {
		proposal.Confirm()
	}
	switch {
	case risky && o.confirm == "":
		return ask(cmd, cluster, "Apply this risky edit", "--yes --confirm "+proposal.Policy.Hash)
	case o.yes:
		return nil
	default:
		return ask(cmd, cluster, "Apply this", "--yes")
	}
}

func (o *applyFlags) await(cmd *cobra.Command, s *state.State, hash string) error {
	ctx, cancel := withTimeout(cmd.Context(), o.timeout)
	defer cancel()
	status := newStatusLine(cmd)
	status.show("waiting for the replicas")
	err := edit.AwaitInForce(ctx, s, hash)
	status.show("")
	if err != nil {
		return err
	}
	outcome, err := awaitBackfill(ctx, status, s)
	if err != nil {
		return err
	}
	printWaited(newPrinter(cmd.OutOrStdout()), s, outcome)
	return exitOf(outcome)
}
