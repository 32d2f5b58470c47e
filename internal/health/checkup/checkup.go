// Package checkup works out what "taintkeeper status" prints.
package checkup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/taintkeeper/taintkeeper/certs"
	"github.com/taintkeeper/taintkeeper/internal/admissionpolicy"
	"github.com/taintkeeper/taintkeeper/internal/backfill/schedule"
	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/forecast"
	"github.com/taintkeeper/taintkeeper/internal/forecast/impact"
	"github.com/taintkeeper/taintkeeper/internal/health/replicas"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/parallel"
	"github.com/taintkeeper/taintkeeper/internal/revisions"
	"github.com/taintkeeper/taintkeeper/internal/state"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy"
)

// Status is the state of an installation.
type Status struct {
	// Policy is the hash of the policy in force, or "" if there has never been one.
	Policy    string `json:"policy"`
	Paused    bool   `json:"paused"`
	LastError string `json:"lastError"`

	Nodes       int                   `json:"nodes"`
	Counts      schedule.Counts       `json:",embed"`
	Rules       []schedule.RuleCounts `json:"rules"`
	Teams       []Team                `json:"teams,omitempty"`
	Replicas    []replicas.State      `json:"replicas"`
	Certificate certs.State           `json:"certificate"`
	Probes      []replicas.Probe      `json:"probes"`
	// Gate says whether the gate works. It is empty if there is none.
	Gate string `json:"gate,omitempty"`
	// Gated names the nodes that it keeps closed.
	Gated []string `json:"gated,omitempty"`
	// BirthPolicy says the same of the birth policy.
	BirthPolicy string `json:"birthPolicy,omitempty"`
	// Tolerations says whether toleratedBy is enforced. It is empty if no rule has that.
	Tolerations string `json:"tolerations,omitempty"`
	// Problems is empty if all is well. Warnings are risks, and what could not be checked.
	Problems []Problem `json:"problems"`
	Warnings []string  `json:"warnings"`
	// Next holds the commands that give a new installation its first policy.
	Next []string `json:"next,omitempty"`
	// Lines says what the rules are doing that is no problem.
	Lines []string `json:"-"`
}

// Problem is something wrong, and what to do about it.
type Problem struct {
	// Problem is the summary and the details, one to a line.
	Problem string `json:"problem"`
	Remedy  string `json:"remedy"`

	// Summary may quote anybody's text, so a line break in it is not one of ours.
	Summary string   `json:"-"`
	Details []string `json:"-"`
	// symptom is whether an outage would cause it.
	symptom bool
}

// checker fills in a Status. It keeps the problems and warnings apart, so that checks can run side by side.
type checker struct {
	*Status
	problems []Problem
	warnings []string
	cluster  kube.Cluster
	nodes    forecast.Nodes
}

// Check examines an installation. It writes nothing: its probes are dry runs.
// The state must have read the policy.
func Check(ctx context.Context, s *state.State) (Status, error) {
	configMaps, unread, err := readTeams(ctx, s)
	if err != nil {
		return Status{}, err
	}
	p := s.Policy()
	var view replicas.View
	var missing *replicas.NotHere
	var gate labels.Selector
	var gateErr error
	var own *corev1.PodSpec
	read := sync.OnceFunc(func() {
		s.ReadSources(ctx, p)
		err = s.ReadNodes(ctx, p)
	})
	parallel.All(
		read,
		func() { view = askReplicas(ctx, s, read) },
		func() { missing = replicas.Missing(ctx, s.Cluster) },
		func() { gate, gateErr = admissionpolicy.GateCovers(ctx, s.Cluster) },
		func() { own = impact.OwnPods(ctx, s.Cluster) },
	)
	if err != nil {
		return Status{}, err
	}
	c := &checker{cluster: s.Cluster, nodes: s.Nodes, Status: &Status{Policy: p.Hash, Paused: p.Paused}}
	if missing != nil && (missing.Home != "" || p.Hash == "") {
		c.problem(missing.Error(), "pass the right --namespace")
		return c.result(), nil
	}
	report, cluster := s.Report(), impact.ClusterOf(ctx, s, own)
	// A caller who may not read the pools is told nothing of them.
	cluster.World, cluster.PoolsUnread = view.Limit(cluster.World), nil
	cluster.World.GateCovers = gate
	outlook := cluster.Outlook(ctx, p)

	c.checkPolicy(ctx, p, s.Subject.Problem)
	c.checkTeams(s, configMaps, unread)
	c.checkReplicas(p, view, report)
	var led bool
	c.together(
		func(c *checker) { c.checkDeployment(ctx, outlook, view) },
		func(c *checker) { c.checkRules(p, c.count(s, outlook, view, report), view, report) },
		func(c *checker) { c.checkCertificate(ctx) },
		func(c *checker) { c.checkConfigurations(ctx, report) },
		func(c *checker) {
			firstHand := c.checkProbes(ctx, view)
			led = c.checkLeader(ctx, !firstHand || view.States == nil)
		},
		func(c *checker) { c.checkOutagePolicies(ctx, s, outlook, gateErr) },
	)
	c.checkTolerations(ctx, p)
	c.foldSymptoms(led)
	for _, r := range p.Own().Rules.All {
		c.warnings = append(c.warnings, r.MisleadsAutoscaler()...)
	}
	c.warnings = slices.Concat(c.warnings, outlook.EndlessWaits(ctx), outlook.Autoscalers(ctx))
	return c.result(), ctx.Err()
}

// together runs checks side by side, since each waits for the cluster, and takes what they find in their order.
// No two may fill in the same field.
func (c *checker) together(checks ...func(*checker)) {
	own, work := make([]checker, len(checks)), make([]func(), len(checks))
	for i, check := range checks {
		own[i] = checker{Status: c.Status, cluster: c.cluster, nodes: c.nodes}
		work[i] = func() { check(&own[i]) }
	}
	parallel.All(work...)
	for _, found := range own {
		c.problems, c.warnings = append(c.problems, found.problems...), append(c.warnings, found.warnings...)
	}
}

func (c *checker) result() Status {
	c.Problems, c.Warnings = c.problems, c.warnings
	return *c.Status
}

func (c *checker) problem(text, remedy string, details ...string) {
	whole := strings.Join(append([]string{plaintext.Line(text)}, details...), "\n")
	c.problems = append(c.problems, Problem{Problem: whole, Remedy: remedy, Summary: text, Details: details})
}

// symptom is problem for one that an outage would cause.
func (c *checker) symptom(text, remedy string) {
	c.problem(text, remedy)
	c.problems[len(c.problems)-1].symptom = true
}

// foldSymptoms makes one problem of all that follow from an outage, if no webhook answers.
func (c *checker) foldSymptoms(led bool) {
	reached := slices.ContainsFunc(c.Probes, func(p replicas.Probe) bool { return p.Result == replicas.Reached })
	var details []string
	for _, p := range c.problems {
		if p.symptom {
			details = append(details, p.Summary)
		}
	}
	failed := slices.ContainsFunc(c.Probes, func(p replicas.Probe) bool { return p.Result == replicas.Failed })
	mayBeUp := reached || led && !failed
	if mayBeUp {
		return
	}
	others := slices.DeleteFunc(c.problems, func(p Problem) bool { return p.symptom })
	c.problems = nil
	const means = ". Protected taints stay protected, but nothing is backfilled, and new nodes may stay closed:"
	if led {
		c.problem("a replica runs, but the API server reaches none of the webhooks"+means, c.reachRemedy(), details...)
	} else {
		c.problem("taintkeeper is down"+means,
			"see why with "+c.kubectl("describe pods -l "+names.PodSelector)+" and "+c.logs(), details...)
	}
	c.problems = append(c.problems, others...)
}

func (c *checker) warnf(format string, args ...any) {
	c.warnings = append(c.warnings, fmt.Sprintf(format, args...))
}

// kubectl writes a command for taintkeeper's namespace.
func (c *checker) kubectl(command string) string {
	return "kubectl -n " + c.cluster.Namespace + " " + command
}

func (c *checker) logs() string { return c.kubectl("logs -l " + names.PodSelector + " --tail=50") }

// checkEdit says why a policy's ConfigMap, which exists, is not in force.
func (c *checker) checkEdit(subject, namespace string, inForce *policy.Policy, problem error) {
	kubectl := "kubectl -n " + namespace
	switch refusal, unconfirmed := errors.AsType[*revisions.Refusal](problem); {
	case unconfirmed:
		c.problem(subject+" holds a risky edit, which is not in force until it is confirmed:",
			fmt.Sprintf("undo it with taintkeeper rollback%s, "+
				"or confirm it with %s annotate --overwrite configmap %s %s=%s",
				policy.TeamFlag(inForce.Team), kubectl, names.PolicyConfigMap,
				names.Confirm, inForce.Confirmation(refusal.Policy)),
			refusal.Reasons...)
	case errors.Is(problem, revisions.ErrUnjudged):
		c.symptom(subject+" is not in force: "+problem.Error(),
			"a replica checks it as soon as one runs, "+
				"and a risky edit must then be confirmed; if one runs, read its log: "+c.logs())
	default:
		lines := strings.Split(problem.Error(), "\n")
		c.problem(subject+" is invalid, and is not in force:",
			kubectl+" edit configmap "+names.PolicyConfigMap, lines[:min(len(lines), 20)]...)
	}
}

func (c *checker) checkPolicy(ctx context.Context, inForce *policy.Policy, problem error) {
	if problem == nil {
		return
	}
	c.LastError = problem.Error()
	const again = `apply it again; to end every rule, apply one with "rules: []"`
	missing := errors.Is(problem, revisions.ErrMissing)
	if missing {
		c.checkNearMisses(ctx)
	} else {
		c.checkEdit("the policy ConfigMap", c.cluster.Namespace, inForce, problem)
	}
	switch orphans := c.countLedgers(); {
	case c.Policy == "" && orphans > 0:
		c.problem(fmt.Sprintf("no policy is in force, but %s a ledger from an earlier one: "+
			"new nodes get no taints, and nobody can remove a protected taint",
			plaintext.Have(orphans, "node")), again)
	case inForce.Lost != "":
		c.problem("no policy is in force, because the stored policy "+inForce.Lost+" is lost: new nodes get no taints",
			again)
	case c.Policy == "" && missing:
		c.Next = []string{
			"taintkeeper import nodes > policy.yaml    # or write one yourself",
			"taintkeeper -n " + c.cluster.Namespace + " apply -f policy.yaml",
		}
	case missing:
		c.problem(problem.Error()+", so the last good policy is in force", again)
	}
}

func (c *checker) checkNearMisses(ctx context.Context) {
	configMaps := c.cluster.ConfigMaps()
	// This is only a hint, so a caller who may not list ConfigMaps is told nothing.
	_ = kube.Each(ctx, configMaps, metav1.ListOptions{}, func(configMap *corev1.ConfigMap) error {
		if strings.Contains(configMap.Name, names.PolicyConfigMap) {
			c.warnf("%s", strings.Join(policy.NearMiss(configMap.Name), "; "))
		}
		return nil
	})
}

func (c *checker) countLedgers() (n int) {
	for node := range forecast.All(c.nodes) {
		if node.Annotations[names.Ledger]+node.Annotations[names.Protected] != "" {
			n++
		}
	}
	return n
}

func (c *checker) checkCertificate(ctx context.Context) {
	var err error
	// Somebody who may not read Secrets still learns of a bad certificate from the probes.
	c.Certificate, err = certs.Inspect(ctx, c.cluster)
	if err != nil && !apierrors.IsForbidden(err) {
		c.problem("certificate: "+err.Error(), "see why "+c.Certificate.Manager+" does not issue it: "+c.logs())
	}
}
