package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/taintkeeper/taintkeeper/policy"
)

func (f *clusterFlags) addTeamFlag(cmd *cobra.Command) {
	cmd.Flags().Func("team", "Work on the policy of the team with this `name`, and not on the main one", func(name string) error {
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
	cmd.Flags().StringArrayVar(&f.main, "main", nil, "With --team: take the main policy from these files, and not from the cluster")
}

// whole returns the policy whose own text the command's files stand for. The main policy's files need none, and a team's need its grant.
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
