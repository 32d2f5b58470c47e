package state

import (
	"context"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/metadata"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/common/admissionpolicy"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/policy"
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

// IsCurrent asks the API server whether a policy that has been in force takes in every edit so far, the teams' too.
func (s *State) IsCurrent(ctx context.Context, p *policy.Policy) (bool, error) {
	versions := metadata.NewForConfigOrDie(s.Cluster.Config) // The same config has made a client before.
	var stored, held uint64
	configMap, err := versions.Resource(corev1.SchemeGroupVersion.WithResource("configmaps")).
		Namespace(s.Cluster.Namespace).Get(ctx, names.PolicyConfigMap, metav1.GetOptions{})
	if err == nil {
		stored = kube.Revision(configMap)
	} else if !apierrors.IsNotFound(err) {
		return false, err
	}
	if len(p.Teams) > 0 {
		revisions, err := versions.Resource(appsv1.SchemeGroupVersion.WithResource("controllerrevisions")).
			Namespace(s.Cluster.Namespace).List(ctx, metav1.ListOptions{LabelSelector: names.Team})
		if err != nil {
			return false, err
		}
		for _, revision := range revisions.Items {
			if kube.Revision(&revision) > p.Seen {
				return false, nil
			}
		}
	}
	if configMap := s.Policies.ConfigMap(); configMap != nil {
		held = kube.Revision(configMap)
	}
	return held == stored && s.Policies.Candidate() == nil && s.Policy().ID == p.ID, nil
}
