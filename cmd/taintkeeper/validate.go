package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/taintkeeper/taintkeeper/internal/manifests"
	"github.com/taintkeeper/taintkeeper/internal/plaintext"
	"github.com/taintkeeper/taintkeeper/policy"
)

func newValidateCommand() *cobra.Command {
	var each bool
	cmd := &cobra.Command{
		Use:   "validate FILE...",
		Short: "Check a policy, with no cluster",
		Long: `Makes the check that kubectl apply gets, and reports every mistake with its line
and column. A file holds policy documents, or a manifest of the policy ConfigMap.
Several files are joined, as the keys of one ConfigMap are. "-" is standard input.`,
		Example: "  taintkeeper validate policy.yaml\n  kubectl kustomize . | taintkeeper validate -",
		Args:    needs("a file", cobra.MinimumNArgs(1)),
		RunE: func(cmd *cobra.Command, paths []string) error {
			if !each {
				return validate(cmd, paths)
			}
			var errs []error
			for _, path := range paths {
				errs = append(errs, validate(cmd, []string{path}))
			}
			return errors.Join(errs...)
		},
	}
	cmd.Flags().BoolVar(&each, "each", false, "Check each file as a policy of its own")
	return cmd
}

func validate(cmd *cobra.Command, paths []string) error {
	p, err := readPolicy(cmd, paths)
	if err != nil {
		return err
	}
	newPrinter(cmd.ErrOrStderr()).warnings(p.Warnings())
	newPrinter(cmd.OutOrStdout()).linef("%s: valid (%s)", plaintext.Some(paths, 3), summarize(p.Names()))
	return nil
}

func summarize(names []string) string {
	if len(names) == 0 {
		return "no rules"
	}
	return plaintext.Some(names, 5)
}

func readPolicy(cmd *cobra.Command, paths []string) (*policy.Policy, error) {
	files, err := readFiles(cmd, paths)
	if err != nil {
		return nil, err
	}
	return manifests.Policy(files, func(warning string) { newPrinter(cmd.ErrOrStderr()).warnings([]string{warning}) })
}
