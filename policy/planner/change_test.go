package planner_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/taintkeeper/taintkeeper/policy/planner"
)

func TestAChangeInAnAuditRecordIsReadBackWhole(t *testing.T) {
	for text, want := range map[string]string{
		`{"taint":"a=b:NoSchedule","action":"add","rule":"r"}`:                             "add taint a=b:NoSchedule",
		`{"taint":"a=new:NoExecute","action":"update","rule":"r","from":"a:NoExecute"}`:    "update taint a=new:NoExecute",
		`{"taint":"a=old:NoExecute","action":"update","rule":"r","to":"a=b:NoExecute"}`:    "update taint a=old:NoExecute",
		`{"label":"example.com/a=","action":"update","rule":"r","from":"example.com/a=b"}`: "update label example.com/a=",
	} {
		var c planner.Change
		require.NoError(t, json.Unmarshal([]byte(text), &c))
		require.Equal(t, want, c.String())
		again, err := json.Marshal(c)
		require.NoError(t, err)
		require.Equal(t, text, string(again))
	}
}
