package server

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/certs"
	"github.com/taintkeeper/taintkeeper/internal/backfill/schedule"
	"github.com/taintkeeper/taintkeeper/internal/state"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

func TestATroubleIsLoggedEachTimeThatItBegins(t *testing.T) {
	var log strings.Builder
	s := &server{State: &state.State{Log: slog.New(slog.NewTextHandler(&log, nil))}}
	var logged sets.Set[string]
	lines := func(p schedule.Progress) []string {
		log.Reset()
		logged = s.logNewTrouble(p, logged)
		return strings.FieldsFunc(log.String(), func(r rune) bool { return r == '\n' })
	}
	held := schedule.Progress{Summary: schedule.Summary{Rules: []schedule.RuleCounts{
		{Name: "wide", Counts: schedule.Counts{planner.Held: 3}}, {Name: "fine", Counts: schedule.Counts{planner.Due: 3}},
	}}}
	first := lines(held)
	require.Len(t, first, 1)
	require.Contains(t, first[0], `msg="a rule is held" rule=wide nodes=3`)
	require.Empty(t, lines(held))

	held.Failing = map[string]error{"n": errors.New("refused")}
	more := lines(held)
	require.Len(t, more, 1)
	require.Contains(t, more[0], "node=n error=refused")
	require.Empty(t, lines(schedule.Progress{}))
	require.Len(t, lines(held), 2)
}

func TestAnOverdueDrainIsNoFailureOfBackfill(t *testing.T) {
	require.Equal(t, []string{"node a cannot be backfilled: one", "node c cannot be backfilled: two"}, failures(schedule.Progress{
		Failing: map[string]error{"c": errors.New("two"), "b": fmt.Errorf("%w: a budget", schedule.ErrDrainOverdue), "a": errors.New("one")},
	}))
}

func TestAReplicaThatIsNotReadySaysWhyAndIsStillAlive(t *testing.T) {
	s := &server{hooks: &drainingServer{}, certs: certs.NewManager(certs.Options{})}
	get := func(path string) string {
		response := httptest.NewRecorder()
		s.health().ServeHTTP(response, httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil))
		return fmt.Sprint(response.Code, " ", strings.TrimSpace(response.Body.String()))
	}
	require.Equal(t, "503 waiting for the certificate", get("/readyz"))
	s.hooks.draining.Store(true)
	require.Equal(t, "503 shutting down", get("/readyz"))
	require.Equal(t, "200 ok", get("/healthz"))
}
