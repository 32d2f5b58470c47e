// Package health works out what "taintkeeper status" prints.
package health

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/taintkeeper/taintkeeper/certs"
	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/store"
	"github.com/taintkeeper/taintkeeper/internal/survey"
	"github.com/taintkeeper/taintkeeper/policy"
)

// Status is the state of an installation.
type Status struct {
	// Policy is the hash of the policy in force, or "" if there has never been one.
	Policy    string `json:"policy"`
	Paused    bool   `json:"paused"`
	LastError string `json:"lastError"`

	Nodes int `json:"nodes"`
	survey.Counts
	Rules       []survey.Rule `json:"rules"`
	Certificate certs.State   `json:"certificate"`
	Probes      []Probe       `json:"probes"`
	// Problems is empty if all is well.
	Problems []Problem `json:"problems"`
}

// Problem is something wrong, and what to do about it.
type Problem struct {
	Problem string `json:"problem"`
	Remedy  string `json:"remedy"`
}

// Check examines an installation. It writes nothing: its probes are dry runs.
func Check(ctx context.Context, cluster kube.Cluster, policies *store.Store, nodes forecast.Nodes, sources policy.Sources) Status {
	p := policies.Policy()
	found, _ := forecast.Survey(ctx, p, policy.World{Now: time.Now(), Sources: sources}, nodes)
	s := Status{
		Policy: p.Hash(), Paused: p.Paused(), Nodes: found.Nodes, Counts: found.Total,
		Rules: append([]survey.Rule{}, found.Rules()...), Problems: []Problem{},
	}
	logs := fmt.Sprintf("kubectl -n %s logs -l %s --tail=50", cluster.Namespace, names.PodSelector)
	s.checkPolicy(policies.Problem(), cluster.Namespace)
	s.checkRules()

	// What the replicas cannot read or write shows only in their own report.
	var report survey.Report
	if json.Unmarshal([]byte(policies.Report()), &report) != nil || report.Policy != p.Hash() {
		report.Problems = nil
	}
	for _, problem := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(report.Problems, found.LedgerProblems)))) {
		s.add(problem, "mend the cause; a source needs the chart value rbac.sources. The logs say more: "+logs)
	}

	var err error
	// Somebody who may not read Secrets still learns of a bad certificate from the probes.
	if s.Certificate, err = certs.Inspect(ctx, cluster); err != nil && !apierrors.IsForbidden(err) {
		s.add("certificate: "+err.Error(), "see why "+s.Certificate.Manager+" does not issue it: "+logs)
	}
	s.Probes = probe(ctx, cluster, nodes.Names())
	for _, one := range s.Probes {
		if one.Result == Failed {
			s.add(fmt.Sprintf("the API server does not reach the %s webhook: %s", one.Webhook, one.Detail), fmt.Sprintf(
				"check that the pods are ready (kubectl -n %s get pods), that the webhook configurations are installed, "+
					"and that the control plane can reach the pods' port", cluster.Namespace))
		}
	}
	return s
}

func (s *Status) add(problem, remedy string) {
	s.Problems = append(s.Problems, Problem{problem, remedy})
}

func (s *Status) checkPolicy(problem error, namespace string) {
	if problem == nil {
		return
	}
	s.LastError = problem.Error()
	switch missing := errors.Is(problem, store.ErrMissing); {
	case missing && s.Policy == "": // A new installation.
	case missing:
		s.add(problem.Error()+", so the last good policy is in force", `apply it again; to retire every rule, apply one with "rules: []"`)
	default:
		s.add("the policy ConfigMap is invalid, and is not in force:\n"+problem.Error(),
			fmt.Sprintf("kubectl -n %s edit configmap %s", namespace, names.PolicyConfigMap))
	}
}

func (s *Status) checkRules() {
	for _, r := range s.Rules {
		if r.Held > 0 {
			s.add("NoExecute is held: "+r.HoldText(),
				"see the pods that it would evict with taintkeeper plan, then narrow the rule or raise maxEvictingNodes")
		}
		if r.Frozen > 0 {
			s.add(r.FreezeText(), "mend its when or its source; until then it adds and removes nothing there")
		}
	}
}
