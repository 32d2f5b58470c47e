package query

import (
	"cmp"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/taintkeeper/taintkeeper/internal/audit"
)

// object is a JSON object whose values are not decoded yet.
type object map[string]jsontext.Value

// into decodes as much of a field as it can. Azure's tables give an object as a text that holds JSON.
func (o object) into(name string, value any) {
	if raw := o[name]; json.Unmarshal(raw, value, jsontext.AllowInvalidUTF8(true)) != nil && raw.Kind() == '"' {
		text, _ := jsontext.AppendUnquote(nil, raw)
		_ = json.Unmarshal(text, value)
	}
}

func (o object) text(name string) (text string) {
	o.into(name, &text)
	return text
}

// time returns when a line of any known format was logged, or the zero time.
func (o object) time() (at time.Time) {
	for _, name := range []string{
		"time", "requestReceivedTimestamp", "stageTimestamp", "RequestReceivedTime", "timestamp",
	} {
		if o[name] != nil && at.IsZero() {
			o.into(name, &at)
		}
	}
	return at
}

type format int

const (
	unknownFormat format = iota
	// ownLog is taintkeeper's audit log, and the rest of what it logs.
	ownLog
	apiServerLog
)

// parse returns the record that the object is, if it is one.
func (o object) parse() ([]Entry, format) {
	var e event
	switch {
	case o["record"] != nil && o["level"] != nil: // A denial goes to the process's log if the audit log is blocked.
		var inner object
		o.into("record", &inner)
		return inner.parse()
	case o["jsonPayload"] != nil: // GKE's agent moves a container's time and level out of the line.
		inner := object{"time": o["timestamp"], "level": o["severity"]}
		o.into("jsonPayload", &inner)
		maps.DeleteFunc(inner, func(_ string, value jsontext.Value) bool { return value == nil })
		return inner.parse()
	case o["decision"] != nil:
		return o.ownRecord()
	case o["time"] != nil && o["level"] != nil && o["msg"] != nil:
		return nil, ownLog
	case o["auditID"] != nil, o.text("kind") == "Event" && o["user"] != nil:
		e = o.kubernetesEvent()
	case o["AuditId"] != nil:
		e = o.azureRow()
	case o["protoPayload"] != nil:
		e = o.googleEntry()
	default:
		return nil, unknownFormat
	}
	if r, ours := e.record(); ours {
		return []Entry{{Record: r, fromAPIServer: true}}, apiServerLog
	}
	return nil, apiServerLog
}

func (o object) ownRecord() ([]Entry, format) {
	var r audit.Record
	text, err := json.Marshal(o, jsontext.AllowInvalidUTF8(true))
	if cmp.Or(err, json.Unmarshal(text, &r, jsontext.AllowInvalidUTF8(true))) != nil ||
		!slices.Contains(audit.Decisions, r.Decision) || r.Time.IsZero() {
		return nil, unknownFormat
	}
	return []Entry{{Record: r.With(r.Decision, slices.Concat(r.Changes, r.LabelChanges))}}, ownLog
}

// kubernetesEvent reads audit.k8s.io/v1.
func (o object) kubernetesEvent() event {
	e := event{id: o.text("auditID"), verb: o.text("verb"), uri: o.text("requestURI")}
	o.into("objectRef", &e.object)
	o.into("responseStatus", &e.status)
	o.into("annotations", &e.annotations)
	o.into("impersonatedUser", &e.user)
	if e.user.Username == "" {
		o.into("user", &e.user)
	}
	o.into("stageTimestamp", &e.time)
	if e.time.IsZero() {
		o.into("requestReceivedTimestamp", &e.time)
	}
	return e
}

// azureRow reads a row of Azure Monitor's table AKSAudit or
// AKSAuditAdmin, which have the same fields under other names.
func (o object) azureRow() event {
	return object{
		"auditID": o["AuditId"], "verb": o["Verb"], "requestURI": o["RequestUri"],
		"objectRef": o["ObjectRef"], "user": o["User"],
		"responseStatus": o["ResponseStatus"], "annotations": o["Annotations"],
		"stageTimestamp": o["StageReceivedTime"], "requestReceivedTimestamp": o["RequestReceivedTime"],
	}.kubernetesEvent()
}

var googleResource = regexp.MustCompile(`^core/v1/(?:namespaces/([^/]+)/)?(nodes|pods|configmaps)(?:/([^/]+))?`)

// googleEntry reads a LogEntry of Cloud Audit Logs. Its labels are the event's annotations, and it has no groups.
func (o object) googleEntry() event {
	var payload struct {
		AuthenticationInfo struct {
			PrincipalEmail string `json:"principalEmail"`
		} `json:"authenticationInfo"`
		MethodName   string `json:"methodName"`
		ResourceName string `json:"resourceName"`
		// Status has a gRPC code, which is 0 for success. A failure's response is the API server's own status.
		Status   status `json:"status"`
		Response object `json:"response"`
	}
	var operation object
	o.into("protoPayload", &payload)
	o.into("operation", &operation)

	e := event{
		id:   cmp.Or(operation.text("id"), o.text("insertId")),
		verb: payload.MethodName[strings.LastIndexByte(payload.MethodName, '.')+1:],
	}
	e.user.Username, e.status.Code = payload.AuthenticationInfo.PrincipalEmail, http.StatusOK
	if payload.Status.Code != 0 || payload.Response.text("status") == "Failure" {
		e.status = status{
			Code: http.StatusForbidden, Message: cmp.Or(payload.Response.text("message"), payload.Status.Message),
		}
	}
	if parts := googleResource.FindStringSubmatch(payload.ResourceName); parts != nil {
		e.object = reference{Namespace: parts[1], Resource: parts[2], Name: parts[3]}
	}
	o.into("labels", &e.annotations)
	o.into("timestamp", &e.time)
	return e
}
