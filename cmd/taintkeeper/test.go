package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fatih/color"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/policytest"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/userfiles"
)

func newTestCommand(flags *clusterFlags) *cobra.Command {
	var paths []string
	var output *format
	cmd := &cobra.Command{
		Use:   "test -f POLICY... CASES...",
		Short: "Run test cases against a policy, with no cluster",
		Long: `Each case registers a node, and checks its taints and who may remove or tolerate them.
Exits with 1 if a case fails, and lists the rules that no case reached.
With --team it reads the team's grant from the cluster, unless you pass --main.`,
		Example: "  taintkeeper test -f policy.yaml cases.yaml\n  taintkeeper test -f policy/ tests/",
		RunE: func(cmd *cobra.Command, args []string) error {
			policies, cases, err := sortTestFiles(cmd, paths, args)
			if err != nil {
				return err
			}
			in, err := flags.whole(cmd)
			if err != nil {
				return err
			}
			p, _, err := parsePolicy(cmd, in, policies)
			if err != nil {
				return err
			}
			report, err := policytest.Run(cmd.Context(), p, flags.namespace(), cases)
			err = show(cmd, output, report, err, printTestReport)
			if err == nil && report.Failed > 0 {
				return exitCode(1)
			}
			return err
		},
	}
	addPolicyFlag(cmd, &paths)
	flags.addOfflineTeamFlags(cmd)
	output = addFormatFlag(cmd)
	return cmd
}

// sortTestFiles goes by each file's kind, since a shell turns "-f *.yaml" into one flag and several arguments.
func sortTestFiles(cmd *cobra.Command, flagged, args []string) (policies, cases []userfiles.File, err error) {
	seen := sets.New[string]()
	for i, path := range slices.Concat(flagged, args) {
		files, err := userfiles.Read([]string{path}, cmd.InOrStdin())
		if err != nil {
			return nil, nil, err
		}
		for _, f := range files {
			kind := f.Kind()
			isPolicy := i < len(flagged) || kind == "TaintPolicy" || kind == "ConfigMap"
			switch {
			case f.Nested && kind != policytest.Kind: // It counts only if it is named too.
				policies = append(policies, f)
				continue
			case seen.Has(filepath.Clean(f.Name)):
			case isPolicy && kind != policytest.Kind:
				policies = append(policies, f)
			default:
				cases = append(cases, f)
			}
			seen.Insert(filepath.Clean(f.Name))
		}
	}
	if len(policies) == 0 || len(cases) == 0 {
		err = fmt.Errorf("%s needs a policy after -f, and a file of cases; see \"%[1]s --help\"", cmd.CommandPath())
	}
	return policies, cases, err
}

func printTestReport(out printer, r *policytest.Report) {
	for _, c := range r.Cases {
		if len(c.Failures) == 0 {
			out.stylef(color.FgGreen, "ok    %s", c.Name)
		} else {
			out.stylef(color.FgRed, "FAIL  %s (%s)", c.Name, c.Position)
		}
		for _, line := range slices.Concat(c.Failures, c.Notes) {
			out.linef("      %s", line)
		}
	}
	if len(r.Unreached) > 0 {
		out.stylef(color.FgYellow, "No case reached: %s", strings.Join(r.Unreached, ", "))
	}
	out.stylef(color.Bold, "%s, %d failed", plaintext.Count(len(r.Cases), "case"), r.Failed)
}
