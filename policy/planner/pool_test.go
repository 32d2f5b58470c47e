package planner_test

import (
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// nodePool is every node's.
type nodePool struct {
	planner.Pool
	err error
}

func (p nodePool) Of(*corev1.Node) (planner.Pool, error) { return p.Pool, p.err }

func TestANodePoolIsAClaim(t *testing.T) {
	const agent, stray = "agent:NoSchedule", "stray:NoSchedule"
	member := label("karpenter.sh/nodepool=p")
	inCluster := func(text string) *sim {
		s := newSim(t, text)
		s.pool.Pool = planner.Pool{Taints: []corev1.Taint{parsed(gpu)}, StartupTaints: []corev1.Taint{parsed(agent)}}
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
