package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
	"github.com/taintkeeper/taintkeeper/policy"
)

// validation is what "validate -o json" prints.
type validation struct {
	// Valid is also false for a warning under --strict.
	Valid bool `json:"valid"`
	// Policy is the hash, if the files are one valid policy.
	Policy   string          `json:"policy,omitempty"`
	Errors   []yamldoc.Error `json:"errors"`
	Warnings []yamldoc.Error `json:"warnings"`

	// lines says of each valid policy what is in it.
	lines []string
}

func newValidateCommand(flags *clusterFlags) *cobra.Command {
	var each, strict bool
	var paths []string
	var output *format
	cmd := &cobra.Command{
		Use:   "validate PATH...",
		Short: "Check a policy, with no cluster",
		Long: `Checks a policy as the cluster would, and reports every mistake with its line and column.

A file holds policy documents, or manifests with the policy ConfigMap among them. You get
a warning if that ConfigMap has a name or namespace that taintkeeper would not read.
Several files are checked as one policy, unless you pass --each. "-" is standard input.

The JSON has "valid", "policy", "errors" and "warnings". -o github prints annotations
for a pull request.`,
		Example: "  taintkeeper validate policy.yaml\n  kubectl kustomize . | taintkeeper validate -",
		Args: needs("a file", func(cmd *cobra.Command, args []string) error {
			paths = append(paths, args...)
			return cobra.MinimumNArgs(1)(cmd, paths)
		}),
		RunE: func(cmd *cobra.Command, _ []string) error {
			in, err := flags.whole(cmd)
			if err != nil {
				return err
			}
			v, size := validation{Errors: []yamldoc.Error{}, Warnings: []yamldoc.Error{}}, len(paths)
			if each {
				size = 1
			}
			for joined := range slices.Chunk(paths, size) {
				v.check(cmd, in, joined)
			}
			if size < len(paths) {
				v.Policy = ""
			}
			tooStrict := strict && len(v.Warnings) > 0
			v.Valid = len(v.Errors) == 0 && !tooStrict
			return v.print(cmd, output)
		},
	}
	addPolicyFlag(cmd, &paths)
	cmd.Flags().BoolVar(&each, "each", false, "Check each argument as a policy of its own")
	cmd.Flags().BoolVar(&strict, "strict", false, "Fail on any warning too")
	flags.addOfflineTeamFlags(cmd)
	output = addFormatFlag(cmd, "github")
	return cmd
}

func (v *validation) check(cmd *cobra.Command, in *policy.Policy, paths []string) {
	var p *policy.Policy
	keys, err := readKeys(cmd, in, paths)
	if err == nil {
		v.Warnings = append(v.Warnings, keys.Warnings...)
		p, err = keys.Parse(in, nil)
	}
	switch mistakes, located := errors.AsType[yamldoc.Errors](err); {
	case located:
		v.Errors = append(v.Errors, mistakes...)
	case err != nil:
		v.Errors = append(v.Errors, yamldoc.Error{Message: err.Error()})
	default:
		v.Policy = p.Hash
		v.Warnings = append(v.Warnings, keys.Locate(p.Lint())...)
		v.lines = append(v.lines, fmt.Sprintf("%s: valid (%s), policy %s",
			plaintext.Some(paths, 3), cmp.Or(plaintext.Some(p.Own().Names(), 5), "no rules"), p.Hash))
	}
}

func (v *validation) print(cmd *cobra.Command, output *format) error {
	out := newPrinter(cmd.OutOrStdout())
	var failure error = exitCode(1)
	switch output.name {
	case "json":
		if err := printJSON(cmd, v); err != nil {
			return err
		}
		v.lines = nil
	case "github":
		annotate(out, "error", v.Errors)
		annotate(out, "warning", v.Warnings)
	default:
		printLocated(cmd, v.Warnings)
		failure = yamldoc.Errors(v.Errors)
		if len(v.Errors) == 0 {
			failure = fmt.Errorf("--strict fails on %s", plaintext.Count(len(v.Warnings), "warning"))
		}
	}
	for _, line := range v.lines {
		out.linef("%s", line)
	}
	if v.Valid {
		return nil
	}
	return failure
}

// These are the escapes of GitHub's workflow commands.
var (
	escapeMessage  = strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A")
	escapeProperty = strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A", ":", "%3A", ",", "%2C")
)

func annotate(out printer, level string, all []yamldoc.Error) {
	for _, e := range all {
		properties := "file=" + escapeProperty.Replace(e.File)
		if e.Line > 0 {
			properties += fmt.Sprintf(",line=%d,col=%d", e.Line, max(e.Column, 1))
		}
		out.linef("::%s %s::%s", level, properties, escapeMessage.Replace(e.Message))
	}
}
