package tolerations

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/policy"
)

const checkPeriod = 3 * time.Second

// ErrNotEnforced is the problem when the chart has not made the policies.
var ErrNotEnforced = errors.New("toleratedBy is not enforced; set the chart value tolerationPolicy.enabled: true")

// Keeper keeps the policies in line with the policy in force. It is for the leader.
type Keeper struct {
	Cluster kube.Cluster
	Policy  func() *policy.Policy

	problem atomic.Pointer[error]
}

// Problem says why the restrictions of the policy in force are not enforced, or is nil.
func (k *Keeper) Problem() error { return ptr.Deref(k.problem.Load(), nil) }

// Run returns when ctx ends. A policy with no restrictions costs one look, to take out those of the last.
func (k *Keeper) Run(ctx context.Context) {
	var synced string
	var next time.Time
	for running := true; running; running = kube.Sleep(ctx, 100*time.Millisecond) {
		p := k.Policy()
		again := !next.IsZero() && time.Now().After(next)
		if p.Hash == synced && !again {
			continue
		}
		restrictions := p.Restrictions()
		err := k.sync(ctx, restrictions)
		synced, next = p.Hash, time.Now().Add(checkPeriod)
		isDone := err == nil || errors.Is(err, ErrNotEnforced)
		if isDone && len(restrictions) == 0 {
			err, next = nil, time.Time{}
		}
		k.problem.Store(&err)
	}
}

func (k *Keeper) sync(ctx context.Context, restrictions []policy.Restriction) error {
	ctx, cancel := context.WithTimeout(ctx, kube.PageTimeout)
	defer cancel()
	classes := Classes{}
	if len(restrictions) > 0 {
		// They matter only to warnings, so the restrictions are enforced even if they cannot be read.
		_ = kube.Each(ctx, k.Cluster.NodeV1().RuntimeClasses(), metav1.ListOptions{ResourceVersion: "0"}, classes.add)
	}
	for name, rules := range Generate(restrictions, classes) {
		stored, err := read(ctx, k.Cluster, name)
		if err == nil && !equality.Semantic.DeepEqual(stored, rules) {
			patch, _ := json.Marshal(map[string]Rules{"spec": rules}) // Strings cannot fail to encode.
			_, err = k.Cluster.AdmissionregistrationV1().ValidatingAdmissionPolicies().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
		}
		if isMissing(err) {
			return ErrNotEnforced
		} else if err != nil {
			return fmt.Errorf("toleratedBy is not up to date: writing ValidatingAdmissionPolicy %s: %w", name, err)
		}
	}
	return nil
}

// isMissing takes a refusal for that too, since the same chart value grants the reading.
func isMissing(err error) bool { return apierrors.IsNotFound(err) || apierrors.IsForbidden(err) }

func read(ctx context.Context, cluster kube.Cluster, name string) (Rules, error) {
	stored, err := cluster.AdmissionregistrationV1().ValidatingAdmissionPolicies().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return Rules{}, err
	}
	return Rules{stored.Spec.MatchConditions, stored.Spec.Variables, stored.Spec.Validations}, nil
}

// NotEnforced warns if a policy has restrictions, and the cluster is known to have nothing that would enforce them.
func NotEnforced(ctx context.Context, cluster kube.Cluster, p *policy.Policy, asReplica bool) []string {
	if len(p.Restrictions()) == 0 {
		return nil
	}
	_, err := read(ctx, cluster, names.TolerationPolicy)
	forbidden := asReplica && isMissing(err)
	if forbidden || apierrors.IsNotFound(err) {
		return []string{ErrNotEnforced.Error()}
	}
	return nil
}
