package query

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func denial(user string, after time.Duration, stale bool) audit.Record {
	r := audit.Record{Time: start.Add(after), User: user, Node: "n", Stale: stale, RequestUID: fmt.Sprint(user, after)}
	return r.With(audit.Denied, []planner.Change{{Taint: taint.Split("gpu:NoSchedule"), Action: planner.Remove, By: policy.Clause{Name: "g"}}})
}

func logOf(records ...audit.Record) io.Reader {
	var text bytes.Buffer
	for _, r := range records {
		_ = json.NewEncoder(&text).Encode(r)
	}
	return &text
}

func apiServerCopy(r audit.Record) io.Reader {
	return strings.NewReader(fmt.Sprintf(`{"kind":"Event","auditID":"a%s","user":{"username":%q},"objectRef":{"resource":"nodes","name":"n"},`+
		`"responseStatus":{"code":403},"stageTimestamp":%q,"annotations":{"lock.taintkeeper.io/decision":"denied",`+
		`"lock.taintkeeper.io/changes":"[{\"taint\":\"gpu:NoSchedule\",\"action\":\"remove\",\"rule\":\"g\"}]"}}`,
		r.RequestUID, r.User, r.Time.Add(time.Millisecond).Format(metav1.RFC3339Micro)))
}

func described(records []audit.Record) (all []string) {
	for _, r := range records {
		all = append(all, fmt.Sprint(r.User, " ", r.Time.Sub(start).Truncate(time.Second), " ", max(r.Count, 1), " ", r.Stale))
	}
	return all
}

func TestAStaleDenialIsFoldedIntoTheNextAttempt(t *testing.T) {
	released := denial("ops", 3*time.Second, false)
	released.Decision = audit.Released
	q := Query{Filter: Filter{Decisions: []string{"denied"}}}
	require.NoError(t, q.Read(logOf(denial("dev", 0, true), denial("eve", 0, true), denial("dev", time.Second, false),
		denial("ops", 2*time.Second, true), released, denial("eve", time.Hour, false))))
	require.Equal(t, []string{"eve 0s 1 true", "dev 1s 1 false", "eve 1h0m0s 1 false"}, described(q.Take(0)))
}

func TestADenialInBothLogsIsShownOnce(t *testing.T) {
	var q Query
	first, second, lost := denial("dev", 0, false), denial("dev", time.Second, false), denial("dev", 2*time.Second, false)
	for _, log := range []io.Reader{apiServerCopy(first), apiServerCopy(second), apiServerCopy(lost), logOf(first, second)} {
		require.NoError(t, q.Read(log))
	}
	require.Equal(t, []string{"dev 0s 1 false", "dev 1s 1 false", "dev 2s 1 false"}, described(q.Take(0)))
}

func TestTheJournalAddsOnlyWhatTheLogsHaveLost(t *testing.T) {
	var q Query
	require.NoError(t, q.Read(logOf(denial("dev", 9*time.Second, false), denial("eve", 0, false))))
	repeats := denial("dev", 9*time.Second, false)
	repeats.Count, repeats.First = 4, start.Add(time.Second)
	q.addJournal([]audit.Record{denial("eve", 0, false), repeats, denial("gone", 20*time.Second, false)})
	require.Equal(t, []string{"eve 0s 1 false", "dev 1s 3 false", "dev 9s 1 false", "gone 20s 1 false"}, described(q.Take(0)))
}

func TestAStreamWaitsOnlyForWhatMayBeFoldedAndForgetsTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var q Query
		require.NoError(t, q.Read(logOf(denial("dev", 0, true), denial("eve", 0, false))))
		require.Equal(t, []string{"eve 0s 1 false"}, described(q.Take(time.Second)))
		time.Sleep(time.Second)
		require.Equal(t, []string{"dev 0s 1 true"}, described(q.Take(time.Second)))
		time.Sleep(time.Hour)
		require.Empty(t, q.Take(time.Second))
		require.Empty(t, q.entries)
	})
}

func TestRotationAndTruncationLoseNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "audit.log")
		log, err := audit.OpenFile(path)
		require.NoError(t, err)
		tail, err := OpenTail(t.Context(), path)
		require.NoError(t, err)
		var q Query
		go func() { assert.NoError(t, errors.Join(q.Read(tail), tail.Close())) }()

		for i, step := range []func() error{
			func() error { return nil },
			func() error { return os.Rename(path, path+".1") },
			func() error { return os.Truncate(path, 0) }, // The next record is as long as the last.
			func() error { return os.Remove(path) },
		} {
			require.NoError(t, step())
			_, err := io.Copy(log, logOf(denial(fmt.Sprint("user", i), 0, false)))
			require.NoError(t, err)
			time.Sleep(3*tailPeriod + time.Millisecond)
			require.Equal(t, []string{fmt.Sprint("user", i, " 0s 1 false")}, described(q.Take(0)))
		}
		require.Zero(t, q.Skipped())
	})
}

func TestNoCellIsAFormula(t *testing.T) {
	assert.Equal(t, "' @SUM(A1)", CSVRow(denial(" @SUM(A1)", 0, false))[3])
	for user, want := range map[string]string{
		"=1+1": "'=1+1", "-2": "'-2", "+2": "'+2", "\t=1": `\t=1`, "a;=1": "a;'=1", "ann-lee@example.com": "ann-lee@example.com",
	} {
		assert.Equal(t, want, CSVRow(denial(user, 0, false))[3])
	}
}

func TestTwoEndsInOneWriteAreTwoRecords(t *testing.T) {
	first := denial("backfill", 0, false).With(audit.Ended, []planner.Change{{Taint: taint.Split("a:NoSchedule"), Action: planner.Remove}})
	second := first.With(audit.Ended, []planner.Change{{Taint: taint.Split("b:NoSchedule"), Action: planner.Remove}})
	var q Query
	require.NoError(t, q.Read(logOf(first, second, second)))
	require.Len(t, q.Take(0), 2)
}
