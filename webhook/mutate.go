package webhook

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	admissionv1 "k8s.io/api/admission/v1"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy/ledger"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

// mutate never denies. A stale PUT reaches this webhook and then ends in a
// conflict, so a denial here could record something that was never attempted.
func (o Options) mutate(_ context.Context, req *request[node]) (admissionv1.AdmissionResponse, error) {
	response := admissionv1.AdmissionResponse{Allowed: true}
	p := o.Policy()
	w, err := writeOf(req, p)
	if err != nil {
		return response, err
	}
	if w.Old != nil && w.New.ResourceVersion != "" && w.New.ResourceVersion != w.Old.ResourceVersion {
		return response, nil // That stale PUT.
	}
	if req.dryRun() && w.Old != nil && w.New.Annotations[names.Touch] == names.LockProbe {
		return response, nil
	}

	m := planner.Mutate(p, o.World(), w)
	if m.Refused {
		o.Replaced(w.Old) // The answer is then ready when the validating webhook needs it.
	}
	if m.NeedsSeal {
		keys := o.SealKeys()
		if len(keys) == 0 {
			return response, errors.New("the seal key is not loaded yet")
		}
		m.Node.Annotations[names.Seal] = seal(keys[0], w, m.Node.Annotations)
	}
	if operations := patch(w.New, m.Node); len(operations) > 0 {
		if req.Object.Spec == nil {
			operations = slices.Insert(operations, 0, operation{"add", "/spec", struct{}{}})
		}
		response.Patch, err = json.Marshal(operations, lenient)
		if err != nil {
			return response, fmt.Errorf("encoding the patch: %w", err)
		}
		response.PatchType = new(admissionv1.PatchTypeJSONPatch)
	}
	response.Warnings = m.Warnings
	o.auditMutation(recordOf(req, w, p), w, m)
	return response, nil
}

func (o Options) auditMutation(record audit.Record, w planner.Write, m planner.Mutation) {
	tell := func(decision audit.Decision, message string, changes []planner.Change) {
		told := record.With(decision, changes)
		told.Message = message
		o.Audit(told)
	}
	if len(m.Released) > 0 {
		tell(audit.Released, m.Terms, m.Released)
	}
	if len(m.Allowed) > 0 {
		tell(audit.Allowed, m.Terms, m.Allowed)
	}
	if m.RelabelledUnseen {
		found := record.With(audit.Relabelled, m.Relabelled)
		found.User, found.Groups = "", []string{} // This write only brought it to light.
		found.Message = "found afterwards, since the relabel was by a kubelet, through nodes/status, or in an outage"
		o.Audit(found)
	} else if len(m.Relabelled) > 0 {
		tell(audit.Relabelled, "the node no longer matches, but a relabel does not lift protection", m.Relabelled)
	}
	for _, ending := range m.Ended {
		tell(audit.Ended, ending.Message, ending.Changes)
	}
	if len(m.Findings) > 0 {
		finding := record.With(audit.Warned, m.Findings)
		finding.Would = audit.WouldChange
		if m.WouldDeny {
			finding.Would = audit.WouldDeny
		}
		o.Audit(finding)
	}

	rewritten := w.Old != nil && !ledger.Same(m.Node.Annotations, w.Old.Annotations)
	if w.Old != nil && !ledger.Same(w.New.Annotations, w.Old.Annotations) {
		record.Message = "the write changed the ledger, which was put back"
	}
	didSomething := rewritten || len(m.Changes) > 0
	for _, problem := range m.Problems {
		if problem.State == planner.Damaged && didSomething {
			record.Message = problem.Message
			o.Log.Warn(problem.Message, "node", record.Node)
		}
	}
	for _, note := range m.Notes {
		record.Message = strings.TrimPrefix(record.Message+"; "+note.Message, "; ")
	}
	record.Notes = m.Notes
	for _, c := range m.Changes {
		record.Reason = cmp.Or(record.Reason, c.Reason)
	}
	switch {
	case m.Touched && didSomething:
		o.Audit(record.With(audit.Backfilled, m.Changes))
	case len(m.Changes) > 0 || record.Message != "":
		o.Audit(record.With(audit.Mutated, m.Changes))
	}
}
