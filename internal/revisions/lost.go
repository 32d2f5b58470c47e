package revisions

import (
	"cmp"
	"context"
	"encoding/json"
	"iter"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
)

// A running replica writes a deleted record again from memory. One that starts has only the hash of the lost policy,
// from the status ConfigMap or else from the nodes' ledgers. A ConfigMap with that hash is no edit. Until there is a
// policy, the scope is unknown.

// hashesIn returns nil if the status does not say which scopes have a policy.
func hashesIn(status *corev1.ConfigMap) (hashes map[string]string) {
	if status == nil || json.Unmarshal([]byte(status.Data[keyHashes]), &hashes) != nil {
		return nil
	}
	return hashes
}

// recallFromLedgers finds the lost policies, if some scope has none and the status is of no help.
func (k *Keeper) recallFromLedgers(ctx context.Context) {
	now := k.store.current.Load()
	if now.lost != nil || len(now.hashes()) == len(now.held) {
		return
	}
	lost := hashesInLedgers(k.Nodes(ctx), k.store.configMap.Any())
	k.store.update(func(next *snapshot) { next.lost = lost })
}

// hashesInLedgers returns, for each scope that the ledgers name, the policies that last gave a taint. An earlier
// one does not count, or an old checkout could lift protection. The main ConfigMap counts if a ledger has its revision.
func hashesInLedgers(nodes iter.Seq[*corev1.Node], main *corev1.ConfigMap) map[string]string {
	latest, all, mainIsNamed := map[string]int64{}, map[string]string{}, false
	for node := range nodes {
		l := ledger.Decode(node.Annotations)
		if main != nil && l.Stamp.Revision == kube.Revision(main) {
			mainIsNamed = true
		}
		for _, e := range l.Entries {
			scope, _, ofTeam := strings.Cut(e.Rule, "/")
			if !ofTeam {
				scope = Main
			}
			switch hash := cmp.Or(e.Given.Policy, "unknown"); {
			case all[scope] == "" || e.Given.At > latest[scope]:
				latest[scope], all[scope] = e.Given.At, hash
			case e.Given.At == latest[scope] && !strings.Contains(all[scope], hash):
				all[scope] += "," + hash
			}
		}
	}
	if mainIsNamed {
		all[Main] = policy.Hash(policy.Files(main))
	}
	return all
}
