package query

import (
	"encoding/json"
	"net/http"
	"regexp"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"

	"github.com/taintkeeper/taintkeeper/internal/admissionpolicy/tolerations"
	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// reasonOutage marks a write that the lock refused while no replica answered.
const reasonOutage planner.Reason = "outage"

// reasonGate marks a write that would have opened a node which the gate keeps closed.
const reasonGate planner.Reason = "gate"

// reasonToleration marks a pod that toleratedBy refused.
const reasonToleration planner.Reason = "toleration"

// event is what is needed of an entry in the API server's audit log, whichever cloud has reshaped it.
type event struct {
	id, verb, uri string
	time          time.Time
	user          authenticationv1.UserInfo
	object        reference
	status        status
	annotations   map[string]string
}

type reference struct {
	Resource  string `json:"resource"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

type status struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

// ourDenial finds a denial in an export that has left out the annotations.
var ourDenial = regexp.MustCompile(
	`admission webhook "\w+\.taintkeeper\.io" denied the request: .*(is protected|only taintkeeper may change)`)

// record returns false unless the event is a denial of ours, or an edit of the policy.
func (e event) record() (audit.Record, bool) {
	ours := map[string]string{}
	for key, value := range e.annotations {
		if webhook, name, _ := strings.Cut(key, "/"); strings.HasSuffix(webhook, ".taintkeeper.io") {
			ours[name] = value
		}
	}
	_, labelled := e.annotations["command.gke.io/dryRun"] // GKE does not log the URI.
	dryRun := labelled || strings.Contains(e.uri, "dryRun=")
	r := audit.Record{
		Time: e.time.UTC(), User: e.user.Username, Groups: e.user.Groups, RequestUID: e.id, DryRun: dryRun,
		Operation: strings.ToUpper(strings.Replace(e.verb, "patch", "update", 1)),
		Policy:    ours[audit.AnnotationPolicy],
		Reason:    planner.Reason(ours[audit.AnnotationReason]), Message: e.status.Message,
		Team: ours[audit.AnnotationTeam],
	}
	decision, refused := audit.Decision(ours[audit.AnnotationDecision]), e.status.Code >= http.StatusBadRequest
	switch e.object.Resource {
	case "configmaps":
		r.Previous = ours[audit.AnnotationPrevious]
		return r.With(decision, nil), decision != "" && e.status.Code != 0 && refused == decision.IsDenial()
	case "pods":
		changes, ours := tolerations.ParseRefusal(r.Message)
		r.Pod, r.Reason = e.object.Namespace+"/"+e.podName(), reasonToleration
		isProbe := e.podName() == tolerations.ProbeName && r.DryRun
		return r.With(audit.Denied, changes), ours && !isProbe
	case "nodes":
		r.Node, r.Operation = e.object.Name, "UPDATE"
		if decision == "" && strings.Contains(r.Message, names.LockFailure) {
			r.Reason = reasonOutage
		}
		if strings.Contains(r.Message, "ValidatingAdmissionPolicy '"+names.Gate+"'") {
			r.Reason = reasonGate
		}
		var changes []planner.Change
		_ = json.Unmarshal([]byte(ours[audit.AnnotationChanges]), &changes) // An outage leaves none.
		byUs := decision != "" || r.Reason != "" || ourDenial.MatchString(r.Message)
		return r.With(audit.Denied, changes), refused && byUs
	default:
		return audit.Record{}, false
	}
}

var refusedPod = regexp.MustCompile(`\bpods "([^"]+)" is (?:forbidden|invalid)`)

// podName takes that of a pod with generateName from the refusal, since the request has none.
func (e event) podName() string {
	if match := refusedPod.FindStringSubmatch(e.status.Message); match != nil && e.object.Name == "" {
		return match[1]
	}
	return e.object.Name
}
