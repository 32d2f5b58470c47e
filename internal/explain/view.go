package explain

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/admissionpolicy"
	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/forecast/impact"
	"github.com/taintkeeper/taintkeeper/internal/health/checkup"
	"github.com/taintkeeper/taintkeeper/internal/state"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// View is a policy together with a cluster, live or saved.
type View struct {
	impact.Cluster
	policy *policy.Policy
	// proposed is whether the policy is from files, and not the one in force.
	proposed bool
	// live is nil for a saved cluster. Its nodes are read only when they are needed.
	live *state.State
	// warnings says what could not be read, and hidden names the rules that seem frozen only for that.
	warnings, hidden []string
}

// OfCluster views a cluster under a policy or, if that is nil, under the one in force.
func OfCluster(ctx context.Context, s *state.State, p *policy.Policy) *View {
	v := &View{
		proposed: p != nil, live: s,
		Cluster: impact.Cluster{
			Nodes: s.Nodes, Objects: impact.Live{Cluster: s.Cluster}, Namespace: s.Cluster.Namespace,
		},
	}
	if p == nil {
		world, hidden := checkup.ReplicasWorld(ctx, s)
		v.policy, v.World, v.hidden = s.Policy(), world(), hidden.Rules
		if hidden.Objects != nil {
			v.warnings = []string{
				fmt.Sprintf("you cannot read %s, so what is due by %s is left out",
					plaintext.Some(hidden.Objects, 3), plaintext.Some(hidden.Rules, 3)),
			}
		}
	} else {
		v.policy = p.WithTeamsOf(s.Policy())
		s.ReadSources(ctx, v.policy)
		v.World = s.World()
	}
	var err error
	if v.World.GateCovers, err = admissionpolicy.GateCovers(ctx, s.Cluster); err != nil {
		v.warnings = append(v.warnings,
			"the gate cannot be read, so the nodes that it holds are not shown: "+err.Error())
	}
	return v
}

// OfSaved views a saved cluster under a policy.
func OfSaved(c impact.Cluster, p *policy.Policy) *View {
	return &View{Cluster: c, policy: p, proposed: true}
}

// details returns what is going on with a node, as far as the caller can know.
func (v *View) details(outcome *forecast.Outcome) []planner.Status {
	return slices.DeleteFunc(append([]planner.Status{}, outcome.Statuses...), func(s planner.Status) bool {
		return s.State == planner.Frozen && slices.Contains(v.hidden, s.Rule.Name)
	})
}

func (v *View) readNodes(ctx context.Context) error {
	if v.live == nil {
		return nil
	}
	return v.live.ReadNodes(ctx, v.policy)
}

func (v *View) node(ctx context.Context, name string) (*corev1.Node, error) {
	if v.live != nil {
		return v.live.Cluster.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	}
	if node := v.Nodes.Get(name, v.policy); node != nil {
		return node, nil
	}
	return nil, v.noSuchNode(name)
}

func (v *View) noSuchNode(name string) error {
	return fmt.Errorf("there is no node %q; %s", name, plaintext.Hint(name, v.Nodes.Names()))
}
