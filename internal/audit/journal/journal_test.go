package journal

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	k8stesting "k8s.io/client-go/testing"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func TestTheFirstFormatOpensWhole(t *testing.T) {
	golden, err := os.ReadFile(filepath.Join("testdata", "journal-v1.json"))
	require.NoError(t, err)
	stored, err := kube.Pack(json.RawMessage(golden))
	require.NoError(t, err)
	j, err := decode(stored)
	require.NoError(t, err)
	again, err := json.Marshal(j)
	require.NoError(t, err)
	require.JSONEq(t, string(golden), string(again))

	newer, err := kube.Pack(map[string]any{"version": 2, "records": "of another shape"})
	require.NoError(t, err)
	_, err = decode(newer)
	require.ErrorContains(t, err, "newer taintkeeper")
	_, err = decode([]byte("junk"))
	require.ErrorIs(t, err, errDamaged)
}

func denial(user, node string, after time.Duration) audit.Record {
	return audit.Record{Time: start.Add(after), User: user, Node: node}.With(audit.Denied, nil)
}

func TestAStormPushesNothingOut(t *testing.T) {
	for name, c := range map[string]struct{ nodes, records int }{"on one node": {1, 2}, "across the cluster": {5000, JournalSize}} {
		var j Journal
		j.add("a", Batch{Records: []audit.Record{denial("alice", "n", 0)}}, start)
		var storm []audit.Record
		for i := range 5000 {
			storm = append(storm, denial("controller", fmt.Sprint("n", i%c.nodes), time.Duration(i+1)*time.Second))
		}
		j.add("b", Batch{Records: storm}, start)
		require.False(t, j.add("b", Batch{Records: storm}, start), "a batch whose reply was lost is sent again")
		require.Len(t, j.Records, c.records, name)
		last := j.Records[len(j.Records)-1]
		require.Equal(t, []any{"alice", start.Add(5000 * time.Second), 5000 / c.nodes}, []any{j.Records[0].User, last.Time, max(last.Count, 1)}, name)
		var dropped []audit.Gap
		if c.records == JournalSize { // Alice's record and the last 1,999 of the storm are left.
			dropped = []audit.Gap{{From: start.Add(time.Second), To: start.Add(3001 * time.Second)}}
		}
		require.Equal(t, dropped, j.Dropped, name)
	}
}

func TestAnEditOfEveryNodePushesOutNoDenial(t *testing.T) {
	loss := func(node int, after time.Duration) audit.Record {
		r := denial("backfill", fmt.Sprintf("ip-10-%d-%d.eu-west-1.compute.internal", node/250, node%250), after)
		r.Reason, r.RequestUID = planner.Protected, rand.Text()
		return r.With(audit.Backfilled, []planner.Change{{Action: planner.Remove, Taint: corev1.Taint{Key: "pci", Effect: "NoSchedule"}}})
	}
	var j Journal
	var records []audit.Record
	for i := range JournalSize {
		records = append(records, denial("alice", fmt.Sprint("n", i), time.Duration(i)))
	}
	for i := range spreadSize {
		records = append(records, loss(i, time.Minute+time.Duration(i)*7654321))
	}
	j.add("a", Batch{Records: records}, start)
	j.add("b", Batch{Records: slices.Repeat([]audit.Record{loss(0, 59*time.Minute)}, 5000)}, start)
	data, err := j.fit()
	require.NoError(t, err)
	read, err := decode(data)
	require.NoError(t, err)
	require.Len(t, read.Records, JournalSize)
	require.Len(t, read.All(), JournalSize+spreadSize)
	require.Empty(t, read.Dropped)
	want := loss(0, 59*time.Minute)
	want.RequestUID, want.First, want.Count = "", start.Add(time.Minute), 5001
	require.Contains(t, read.All(), want, "repeats are counted")

	read.add("c", Batch{Records: []audit.Record{loss(1, 2*time.Hour)}}, start)
	require.Len(t, read.Records, JournalSize)
	oldest := start.Add(time.Minute + 7654321)
	require.Equal(t, []audit.Gap{{From: oldest, To: oldest}}, read.Dropped)
}

func TestATeamPushesNobodyElseOutOfTheJournal(t *testing.T) {
	edit := func(team string, i int) audit.Record {
		r := denial(fmt.Sprint("user", i), "", time.Duration(JournalSize+i)*time.Second)
		r.Decision, r.Team = audit.PolicyDenied, team
		return r
	}
	var j Journal
	records := []audit.Record{edit("quiet", 0)}
	for i := range JournalSize {
		records = append(records, denial("alice", fmt.Sprint("n", i), time.Duration(i)*time.Second))
	}
	for i := range 3 * teamsSize {
		records = append(records, edit("noisy", 1+i))
	}
	j.add("a", Batch{Records: records}, start)
	count := func() map[string]int {
		byTeam := map[string]int{}
		for _, r := range j.Records {
			byTeam[r.Team]++
		}
		return byTeam
	}
	require.Equal(t, map[string]int{"": JournalSize, "quiet": 1, "noisy": teamsSize - 1}, count())
	require.True(t, j.shrink())
	require.Equal(t, map[string]int{"": JournalSize, "quiet": 1, "noisy": teamsSize*9/10 - 1}, count())
}

func TestAJournalOfLongRecordsFitsAndKeepsTheLatest(t *testing.T) {
	var j Journal
	for i := range JournalSize {
		r := denial(fmt.Sprint(i), "n", time.Duration(i))
		r.Groups = strings.Fields(noise(20))
		r.Message = noise(40)
		j.Records = append(j.Records, r.Clipped())
	}
	data, err := j.fit()
	require.NoError(t, err)
	require.LessOrEqual(t, len(data), room)
	require.Less(t, len(j.Records), JournalSize)
	require.Equal(t, []audit.Gap{{From: start, To: j.Records[0].Time.Add(-1)}}, j.Dropped)
	require.Equal(t, fmt.Sprint(JournalSize-1), j.Records[len(j.Records)-1].User)
}

// noise does not compress to less than 16 bytes a word.
func noise(words int) string {
	var b strings.Builder
	for range words {
		b.WriteString(rand.Text() + " ")
	}
	return b.String()
}

func TestAKeeperWritesAtMostOnceInTwoSecondsAndLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewClientset()
		var writes []time.Time
		client.PrependReactor("update", "configmaps", func(a k8stesting.Action) (bool, runtime.Object, error) {
			writes = append(writes, time.Now())
			if len(writes) != 3 {
				return false, nil, nil
			}
			update, _ := a.(k8stesting.UpdateAction)
			return true, nil, errors.Join(client.Tracker().Update(a.GetResource(), update.GetObject(), "own"), errors.New("the reply was lost"))
		})
		cluster := kube.Cluster{Interface: client, Namespace: "own"}
		k := NewWriter(cluster, slog.New(slog.DiscardHandler))
		stop := k.Start()
		k.Record(audit.Record{Time: time.Now(), User: "ops"}.With(audit.PolicyChanged, nil))
		for range 100 {
			k.Record(audit.Record{Time: time.Now(), User: "dev", Node: "n"}.With(audit.Denied, nil))
			k.Record(audit.Record{Time: time.Now(), User: "dev", Node: "n", DryRun: true}.With(audit.Denied, nil))
			time.Sleep(100 * time.Millisecond)
		}
		stop()

		for i := range writes[1:] {
			require.GreaterOrEqual(t, writes[i+1].Sub(writes[i]), 2*time.Second)
		}
		journal, err := Read(t.Context(), cluster)
		require.NoError(t, err)
		records := journal.Records
		require.Equal(t, []int{0, 100}, []int{records[0].Count, records[len(records)-1].Count})
	})
}
