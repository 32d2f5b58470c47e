package teams

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	appsv1client "k8s.io/client-go/kubernetes/typed/apps/v1"

	"github.com/taintkeeper/taintkeeper/internal/common/archive"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/internal/common/metrics"
	"github.com/taintkeeper/taintkeeper/policy"
)

func (k *Keeper) revisions() appsv1client.ControllerRevisionInterface {
	return k.store.Cluster.AppsV1().ControllerRevisions(k.store.Cluster.Namespace)
}

func (k *Keeper) signed(p *progress, e archive.Entry) archive.Entry {
	k.mu.Lock()
	defer k.mu.Unlock()
	return p.authors.Sign(e)
}

// accept adds a record, which the Store's watch then puts in force.
func (k *Keeper) accept(ctx context.Context, p *progress, h held, current *policy.Policy, configMap *corev1.ConfigMap) error {
	ctx, cancel := context.WithTimeout(ctx, kube.PageTimeout)
	defer cancel()
	files := policy.Files(configMap)
	e := k.signed(p, archive.Entry{Hash: policy.Hash(files), Revision: h.number() + 1})
	spent := current.ReplacedBy(&policy.Policy{Hash: e.Hash}, configMap, time.Now()).Spent
	object := newObject(current.Team, e, spent, format{Previous: current.Hash, Main: current.Revision, Text: policy.TextOf(files)})
	_, err := k.revisions().Create(ctx, object, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) { // Another replica was first. Its record has this team checked again.
		return nil
	}
	return err
}

// tidy drops the oldest records. It also gives the one in force its Lineage as that is now,
// and its author, who may be known only to this replica.
func (k *Keeper) tidy(ctx context.Context, p *progress, h held, lineage policy.Lineage) error {
	ctx, cancel := context.WithTimeout(ctx, kube.PageTimeout)
	defer cancel()
	if r := h.inForce; r != nil {
		if e := r.Joined(k.signed(p, archive.Entry{Hash: r.Hash, Revision: r.Revision})); e != r.Entry || lineage != r.lineage {
			patch, _ := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": annotationsOf(e, lineage.Spent)}}) // Strings cannot fail to encode.
			if _, err := k.revisions().Patch(ctx, r.name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil && !apierrors.IsNotFound(err) {
				return err
			}
		}
	}
	return k.drop(ctx, h.records[:max(len(h.records)-archive.HistorySize, 0)])
}

// forget drops all that is stored for a team that has no grant, unless a later main policy than this replica's gave it one.
func (k *Keeper) forget(ctx context.Context, team string, h held, main uint64) error {
	k.mu.Lock()
	delete(k.teams, team)
	k.mu.Unlock()
	metrics.TeamPolicyValid.DeleteLabelValues(team)
	if slices.ContainsFunc(h.records, func(r *record) bool { return r.Main >= main }) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, kube.PageTimeout)
	defer cancel()
	return k.drop(ctx, h.records)
}

func (k *Keeper) drop(ctx context.Context, records []*record) error {
	for _, r := range records {
		if err := k.revisions().Delete(ctx, r.name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}
