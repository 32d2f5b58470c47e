package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/taintkeeper/taintkeeper/internal/garbage"
	"github.com/taintkeeper/taintkeeper/internal/policytest"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
	"github.com/taintkeeper/taintkeeper/internal/userfiles"
	"github.com/taintkeeper/taintkeeper/policy"
)

func addPolicyFlag(cmd *cobra.Command, paths *[]string) {
	cmd.Flags().StringArrayVarP(paths, "filename", "f", nil,
		"A policy file, its ConfigMap, or a folder of policy files; - is standard input")
}

// afterF takes arguments as further paths, which is what a shell makes of "-f *.yaml".
func afterF(paths *[]string) cobra.PositionalArgs {
	return needs("its policy after -f", func(cmd *cobra.Command, args []string) error {
		if len(*paths) == 0 {
			return cobra.NoArgs(cmd, args)
		}
		*paths = append(*paths, args...)
		return nil
	})
}

func readKeys(cmd *cobra.Command, in *policy.Policy, paths []string) (*userfiles.Keys, error) {
	files, err := readPolicyFiles(cmd, paths)
	if err != nil {
		return nil, err
	}
	return keysOf(cmd, in, files)
}

// readPolicyFiles passes over test cases that lie in a folder beside the policy. It returns nil if there are no paths.
func readPolicyFiles(cmd *cobra.Command, paths []string) ([]userfiles.File, error) {
	if len(paths) == 0 {
		return nil, nil
	}
	files, err := userfiles.Read(paths, cmd.InOrStdin())
	if err != nil {
		return nil, err
	}
	isCases := func(f userfiles.File) bool { return f.Kind() == policytest.Kind }
	if i := slices.IndexFunc(files, func(f userfiles.File) bool { return !f.Found && isCases(f) }); i >= 0 {
		return nil, fmt.Errorf("%s holds test cases, which are for \"taintkeeper test\"", files[i].Name)
	}
	if files = slices.DeleteFunc(files, isCases); len(files) == 0 {
		return nil, fmt.Errorf("%s holds only test cases, and no policy", strings.Join(paths, ", "))
	}
	return files, nil
}

func keysOf(cmd *cobra.Command, in *policy.Policy, files []userfiles.File) (*userfiles.Keys, error) {
	files, err := userfiles.Policies(files)
	if err != nil {
		return nil, err
	}
	if grant := in.Teams[in.Team]; grant != nil {
		return userfiles.ReadKeys(files, grant.Namespace)
	}
	return userfiles.ReadKeys(files, cmd.Flag("namespace").Value.String())
}

// readPolicy returns nil if there are no paths.
func readPolicy(cmd *cobra.Command, in *policy.Policy, paths []string) (*policy.Policy, error) {
	files, err := readPolicyFiles(cmd, paths)
	if err != nil {
		return nil, err
	}
	p, _, err := parsePolicy(cmd, in, files)
	return p, err
}

// parsePolicy returns nil if there are no files.
func parsePolicy(
	cmd *cobra.Command, in *policy.Policy, files []userfiles.File,
) (*policy.Policy, *userfiles.Keys, error) {
	if len(files) == 0 {
		return nil, nil, nil
	}
	keys, err := keysOf(cmd, in, slices.Clone(files))
	if err != nil {
		return nil, nil, err
	}
	printLocated(cmd, keys.Warnings)
	p, err := keys.Parse(in, nil)
	return p, keys, err
}

func printLocated(cmd *cobra.Command, warnings []yamldoc.Error) {
	for _, w := range warnings {
		warn(cmd, w.Error())
	}
}

// readDump returns nil if there is no path.
func readDump(cmd *cobra.Command, path string) (*userfiles.Dump, error) {
	if path == "" {
		return nil, nil
	}
	garbage.Offline.Keep()
	return userfiles.ReadDump(path, cmd.InOrStdin())
}

func (f *clusterFlags) addTeamFlag(cmd *cobra.Command) {
	usage := "Work on the policy of the team with this `name`, and not on the main one"
	cmd.Flags().Func("team", usage, func(name string) error {
		if name == "" { // An unset variable in a script must not reach the main policy.
			return errors.New("it is empty")
		}
		f.team = name
		return nil
	})
}

// addOfflineTeamFlags is for a command that can do without a cluster.
func (f *clusterFlags) addOfflineTeamFlags(cmd *cobra.Command) {
	f.addTeamFlag(cmd)
	cmd.Flags().StringArrayVar(&f.main, "main", nil,
		"With --team: take the main policy from these files, and not from the cluster")
}

// whole returns the policy whose own text the command's files stand for.
// The main policy's files need none, and a team's need its grant.
func (f *clusterFlags) whole(cmd *cobra.Command) (*policy.Policy, error) {
	switch {
	case f.team == "" && len(f.main) > 0:
		return nil, errors.New("--main goes with --team")
	case f.team == "":
		return policy.None(), nil
	case len(f.main) > 0:
		main, err := readPolicy(cmd, policy.None(), f.main)
		if err != nil {
			return nil, err
		}
		_, err = main.Grant(f.team)
		return main.For(f.team), err
	}
	s, err := f.open(cmd)
	if err != nil && cmd.Flag("main") != nil {
		return nil, fmt.Errorf("%w\nto work with no cluster, name the main policy's files with --main", err)
	} else if err != nil {
		return nil, err
	}
	return s.Policy(), nil
}
