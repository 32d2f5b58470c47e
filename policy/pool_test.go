package policy

import (
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// nodePool is every node's.
type nodePool struct {
	Pool
	err error
}

func (p nodePool) Of(*corev1.Node) (Pool, error) { return p.Pool, p.err }

func TestANodePoolIsAClaim(t *testing.T) {
	const agent, stray = "agent:NoSchedule", "stray:NoSchedule"
	member := label("karpenter.sh/nodepool=p")
	inCluster := func(text string) *sim {
		s := newSim(t, text)
		s.pool.Pool = Pool{Taints: []corev1.Taint{parsed(gpu)}, StartupTaints: []corev1.Taint{parsed(agent)}}
		return s
	}
	const authoritative = "authoritative: {allNodes: true}"
	inCluster(authoritative).register(member, put(gpu, agent, stray)).backfill().has(gpu, agent)
	inCluster(authoritative).register(put(gpu, agent, stray)).backfill().has()

	inCluster(plain).register(member, inPool).use(none).backfill().has(gpu).noLedger()
	inCluster(plain).register(inPool).use(none).backfill().has()
	inCluster(gpuRule("existing: Adopt")).register(member, inPool).use(none).backfill().has()
	inCluster(gpuRule("existing: Adopt")).register(member, inPool, put(gpu)).use(none).backfill().has()
	inCluster(strings.Replace(plain, gpu, agent, 1)).register(member, inPool).use(none).backfill().has()

	s := inCluster(plain).register(member, inPool, put(stray))
	s.pool = nodePool{err: errors.New("forbidden")}
	s.use(authoritative).backfill().has(gpu, stray)
	s.pool = nodePool{}
	s.backfill().has().noLedger()
}
