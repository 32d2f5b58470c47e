package query

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	changes = `[{"taint":"gpu:NoSchedule","action":"remove","rule":"g"}]`
	when    = "2030-01-01T00:00:00.001Z"
)

func quoted(text string) string {
	raw, _ := json.Marshal(text)
	return string(raw)
}

func textOf(r io.Reader) string {
	text, _ := io.ReadAll(r)
	return strings.TrimSpace(string(text))
}

// The wrappers follow the vendors' references: CloudWatch Logs' FilterLogEvents, subscriptions and GetQueryResults,
// Azure Monitor's resource logs and its table AKSAudit, Cloud Logging's LogEntry, and Docker's json-file.
func wrappers() map[string]string {
	event, own := textOf(apiServerCopy(denial("dev", 0, false))), textOf(logOf(denial("dev", 0, false)))
	annotations := `{"lock.taintkeeper.io/decision":"denied","lock.taintkeeper.io/changes":` + quoted(changes) + `}`
	docker := func(text string) string {
		return `{"log":` + quoted(text) + `,"stream":"stdout","time":"` + when + `"}` + "\n"
	}
	return map[string]string{
		"an event":       event,
		"an array":       "[" + own + `,{"a":1}]`,
		"an event list":  `{"kind":"EventList","items":[` + strings.Replace(event, `"kind":"Event",`, "", 1) + `]}`,
		"CloudWatch":     `{"events":[{"timestamp":1,"message":` + quoted(event) + `}],"searchedLogStreams":[]}`,
		"a subscription": `{"messageType":"DATA_MESSAGE","logEvents":[{"id":"1","message":` + quoted(event) + `}]}`,
		"Insights":       `{"results":[[{"field":"@ptr","value":"x"},{"field":"@message","value":` + quoted(event) + `}]],"status":"Complete"}`,
		"only messages":  `[` + quoted(event) + `]`,
		"as text":        "EVENTS\t1\t" + event + "\t1767607200000",
		"Event Hubs":     `{"records":[{"category":"kube-audit","properties":{"log":` + quoted(event) + `,"stream":"stdout","pod":"p"},"time":"` + when + `"}]}`,
		"AKSAudit": `[{"AuditId":"1","Verb":"patch","User":` + quoted(`{"username":"dev"}`) + `,"ObjectRef":{"resource":"nodes","name":"n"},` +
			`"ResponseStatus":` + quoted(`{"code":403}`) + `,"Annotations":` + quoted(annotations) + `,"RequestReceivedTime":"` + when + `"}]`,
		"GKE": `[{"insertId":"1","labels":` + annotations + `,"timestamp":"` + when + `","protoPayload":{"authenticationInfo":{"principalEmail":"dev"},` +
			`"methodName":"io.k8s.core.v1.nodes.patch","resourceName":"core/v1/nodes/n","status":{"code":7,"message":"denied"}}}]`,
		"GKE's containers":              `{"timestamp":"` + when + `","jsonPayload":` + strings.Replace(own, `"time"`, `"moved"`, 1) + `}`,
		"Fluent Bit, after a torn line": docker(own[:20]) + docker(own),
		"Docker":                        docker(own + "\n"),
		"Docker, split":                 docker(own[:20]) + docker(own[20:]+"\n"),
		"containerd":                    when + " stdout F " + own,
		"containerd, split":             when + " stdout P " + own[:20] + "\n" + when + " stderr F other\n" + when + " stdout F " + own[20:] + "\n",
		"after a torn line":             own[:30] + "\n" + own,
		"after a torn value":            `{"time":` + "\n" + own + "\n{}",
		"in a cut-off export":           `{"events":[{"message":` + quoted(event) + `},{"mess`,
	}
}

func TestARecordIsFoundInEveryWrapper(t *testing.T) {
	for name, text := range wrappers() {
		layouts := []string{text, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")}
		if indented := (&bytes.Buffer{}); json.Indent(indented, []byte(text), "", "  ") == nil {
			layouts = append(layouts, indented.String())
		}
		for _, layout := range layouts {
			q := Query{Filter: Filter{Nodes: []string{"n"}, Taints: []string{"gpu"}, Decisions: []string{"denied"}}}
			require.NoError(t, q.Read(iotest.OneByteReader(strings.NewReader(layout))), name)
			assert.Equal(t, []string{"dev 0s 1 false"}, described(q.Take(0)), "%s\n%s", name, layout)
		}
	}
}

func TestAnExportIsReadAsItComes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q Query
		reader, writer := io.Pipe()
		go func() { assert.NoError(t, q.Read(reader)) }()
		fmt.Fprintf(writer, "{\n\"events\": [\n{\"message\": %s},\n", quoted(textOf(logOf(denial("dev", 0, false)))))
		synctest.Wait()
		require.Len(t, q.Take(0), 1)
		writer.Close()
	})
}

func TestOnlyALogWithNothingKnownInItIsAnError(t *testing.T) {
	for _, text := range []string{"", " \n", "[]", `{"events": []}`, `{"kind":"Event","auditID":"1"}`, `{"time":"t","level":"INFO","msg":"ready"}`} {
		assert.NoError(t, new(Query).Read(strings.NewReader(text)), text)
	}
	for _, text := range []string{"hello", "time,message\n1,\"{\"\"a\"\":1}\"", `{"events":[{"message":"hello"}]}`, `"`, "{", strings.Repeat(`{"a":[`, 5000)} {
		assert.ErrorIs(t, new(Query).Read(strings.NewReader(text)), ErrUnrecognised, text)
	}
}

func FuzzRead(f *testing.F) {
	for _, text := range wrappers() {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		// Whatever comes first, a sound log after it loses at most the lines that finish a torn value.
		var q Query
		log := logOf(denial("a", 0, false), denial("b", 0, false), denial("last", 0, false))
		if q.Read(io.MultiReader(strings.NewReader("x\n"+text+"\n"), log)) == nil {
			require.Contains(t, described(q.Take(0)), "last 0s 1 false")
		}
	})
}

func TestRefusalsByTheAdmissionPoliciesAreFound(t *testing.T) {
	const refused = `is forbidden: ValidatingAdmissionPolicy '%s' with binding '%[1]s' denied request: no`
	var q Query
	require.NoError(t, q.Read(strings.NewReader(fmt.Sprintf(`
{"auditID": "1", "stageTimestamp": %[1]q, "objectRef": {"resource": "pods", "namespace": "shop"}, "responseStatus": {"code": 403, "message": %[2]q}}
{"timestamp": "2030-01-01T00:00:01Z", "labels": {"command.gke.io/dryRun": "All"}, "protoPayload": {"resourceName": "core/v1/nodes/n", "status": {"code": 7, "message": %[3]q}}}`,
		when, `pods "till-x7k2p" `+fmt.Sprintf(refused, "taintkeeper"), `nodes "n" `+fmt.Sprintf(refused, "taintkeeper-gate")))))
	records := q.Take(0)
	require.Len(t, records, 2)
	require.Equal(t, []any{"shop/till-x7k2p", false}, []any{records[0].Pod, records[0].DryRun})
	require.Equal(t, []any{reasonGate, true}, []any{records[1].Reason, records[1].DryRun})
	require.Equal(t, start.Add(time.Millisecond), q.LogsBegin())
}
