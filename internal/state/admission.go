package state

import (
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/internal/admissionpolicy"
)

type gateTable struct {
	policyID string
	table    func() *admissionpolicy.Table
}

// Table returns the policy in force as the gate and the birth policy test it. It does not say where the gate gives way.
func (s *State) Table() *admissionpolicy.Table {
	p, known := s.Policy(), s.gate.Load()
	if known == nil || known.policyID != p.ID {
		known = &gateTable{p.ID, sync.OnceValue(func() *admissionpolicy.Table { return admissionpolicy.NewTable(p, &corev1.PodSpec{}) })}
		s.gate.Store(known)
	}
	return known.table()
}

// Widens implements [planner.Gate].
func (s *State) Widens(name string, set labels.Set) bool { return s.Table().Widens(name, set) }
