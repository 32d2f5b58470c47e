package auditquery

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/policy"
)

// reasonOutage marks a write that the lock refused while no replica answered.
const reasonOutage policy.Reason = "outage"

// parse finds the records in a line, which may have a prefix from kubectl logs
// or a container runtime.
func parse(line []byte) []audit.Record {
	start := bytes.IndexByte(line, '{')
	if start < 0 {
		return nil
	}
	line = line[start:]
	var envelope struct {
		Kind  string          `json:"kind"`
		Items []auditv1.Event `json:"items"`
		// Record is a denial that went to the process's log because the audit log was blocked.
		Record json.RawMessage `json:"record"`
	}
	if json.Unmarshal(line, &envelope) != nil {
		return nil
	}
	switch {
	case envelope.Record != nil:
		return parse(envelope.Record)
	case envelope.Kind == "":
		var r audit.Record
		if json.Unmarshal(line, &r) != nil || !slices.Contains(audit.Decisions, r.Decision) || r.Time.IsZero() {
			return nil
		}
		return []audit.Record{r.With(r.Decision, slices.Concat(r.Changes, r.LabelChanges))}
	case envelope.Kind == "Event":
		envelope.Items = make([]auditv1.Event, 1)
		if json.Unmarshal(line, &envelope.Items[0]) != nil {
			return nil
		}
	}
	var records []audit.Record
	for i := range envelope.Items {
		if r, ok := fromEvent(&envelope.Items[i]); ok {
			records = append(records, r)
		}
	}
	return records
}

// fromEvent reads a denial from the API server's audit log.
func fromEvent(e *auditv1.Event) (audit.Record, bool) {
	if e.ObjectRef == nil || e.ObjectRef.Resource != "nodes" || e.ResponseStatus == nil || e.ResponseStatus.Code < 400 {
		return audit.Record{}, false
	}
	ours := map[string]string{}
	for key, value := range e.Annotations {
		if webhook, name, _ := strings.Cut(key, "/"); strings.HasSuffix(webhook, ".taintkeeper.io") {
			ours[name] = value
		}
	}
	r := audit.Record{
		Time: cmp.Or(e.StageTimestamp, e.RequestReceivedTimestamp).UTC(), Node: e.ObjectRef.Name, User: e.User.Username, Groups: e.User.Groups,
		Operation: "UPDATE", RequestUID: string(e.AuditID), DryRun: strings.Contains(e.RequestURI, "dryRun="),
		Policy: ours[audit.AnnotationPolicy], Reason: policy.Reason(ours[audit.AnnotationReason]), Message: e.ResponseStatus.Message,
	}
	if e.ImpersonatedUser != nil {
		r.User, r.Groups = e.ImpersonatedUser.Username, e.ImpersonatedUser.Groups
	}
	if ours[audit.AnnotationDecision] == "" {
		if !strings.Contains(r.Message, `failed calling webhook "lock.taintkeeper.io"`) {
			return audit.Record{}, false
		}
		r.Reason = reasonOutage
	}
	var changes []policy.Change
	_ = json.Unmarshal([]byte(ours[audit.AnnotationChanges]), &changes) // An outage leaves none.
	return r.With(audit.Denied, changes), true
}
