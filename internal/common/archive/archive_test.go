package archive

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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	k8stesting "k8s.io/client-go/testing"

	"github.com/taintkeeper/taintkeeper/internal/common/audit"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/internal/common/policystore"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func TestTheFirstFormatsOpenWhole(t *testing.T) {
	for file, d := range map[string]document{"journal-v1.json": &Journal{}, "history-v1.json": &History{}} {
		golden, err := os.ReadFile(filepath.Join("testdata", file))
		require.NoError(t, err)
		stored, err := kube.Pack(json.RawMessage(golden))
		require.NoError(t, err)
		require.NoError(t, decode(stored, d))
		again, err := json.Marshal(d)
		require.NoError(t, err)
		require.JSONEq(t, string(golden), string(again))
	}
	newer, err := kube.Pack(map[string]any{"version": 2, "records": "of another shape"})
	require.NoError(t, err)
	require.ErrorContains(t, decode(newer, &Journal{}), "newer taintkeeper")
	require.ErrorIs(t, decode([]byte("junk"), &Journal{}), errDamaged)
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
	data, err := fit(&j)
	require.NoError(t, err)
	var read Journal
	require.NoError(t, decode(data, &read))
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
	data, err := fit(&j)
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

func seen(hash string, revision uint64, user string) sighting {
	return sighting{Entry{Hash: hash, Revision: revision, User: user}, map[string][]byte{"p.yaml": []byte(hash)}}
}

func (h *History) String() (text string) {
	for _, e := range h.Policies {
		text += e.Hash + e.User + " "
	}
	return strings.TrimSpace(text)
}

func TestReplicasAgreeOnTheHistory(t *testing.T) {
	here := &metav1.ObjectMeta{UID: "here", ResourceVersion: "100"}
	var h History
	require.True(t, h.add(here, []sighting{seen("a", 1, ""), seen("a", 4, "/bob"), seen("c", 5, "")}))
	require.True(t, h.add(here, []sighting{seen("b", 2, "/ann"), seen("c", 5, "/cy")}))
	require.Equal(t, "c/cy b/ann a/bob", h.String())
	require.False(t, h.add(here, []sighting{seen("c", 9, "")}), "a restart, or a new annotation, is no edit")

	h.add(here, []sighting{seen("b", 10, "/rollback")})
	h.add(&metav1.ObjectMeta{UID: "restored", ResourceVersion: "100"}, []sighting{seen("d", 3, "")})
	require.Equal(t, "d b/rollback c/cy b/ann a/bob", h.String())
}

func TestTheHistoryKeepsTenAndThePreviousTextFirst(t *testing.T) {
	var h History
	for i := range 12 {
		s := seen(fmt.Sprint("h", i, "."), uint64(i+1), "")
		if i >= 10 {
			s.files["big.yaml"] = []byte(noise(38_000))
		}
		h.add(&metav1.ObjectMeta{ResourceVersion: "100"}, []sighting{s})
	}
	require.Len(t, h.Texts, HistorySize)
	data, err := fit(&h)
	require.NoError(t, err)
	require.LessOrEqual(t, len(data), room)
	require.Len(t, h.Policies, HistorySize)
	_, files, err := h.Find("h10")
	require.NoError(t, err)
	require.Len(t, files, 2)
	_, _, err = h.Find("h9")
	require.ErrorContains(t, err, "no room")
	_, _, err = h.Find("h1")
	require.ErrorContains(t, err, "matches 2")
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
		k := NewKeeper(cluster, slog.New(slog.DiscardHandler))
		stop := k.Start()
		files := map[string][]byte{"p.yaml": []byte("text")}
		k.Record(editOf("ops", stored("kubectl")))
		k.Stored(stored("kubectl"))
		k.InForce(policystore.Version{Files: files, Revision: 1})
		for range 100 {
			k.Record(audit.Record{Time: time.Now(), User: "dev", Node: "n"}.With(audit.Denied, nil))
			k.Record(audit.Record{Time: time.Now(), User: "dev", Node: "n", DryRun: true}.With(audit.Denied, nil))
			time.Sleep(100 * time.Millisecond)
		}
		stop()

		for i := range writes[1:] {
			require.GreaterOrEqual(t, writes[i+1].Sub(writes[i]), 2*time.Second)
		}
		journal, err := ReadJournal(t.Context(), cluster)
		require.NoError(t, err)
		records := journal.Records
		require.Equal(t, []int{0, 100}, []int{records[0].Count, records[len(records)-1].Count})
		history, err := ReadHistory(t.Context(), cluster)
		require.NoError(t, err)
		require.Equal(t, "ops", history.Policies[0].User)
	})
}

func stored(manager string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{ManagedFields: []metav1.ManagedFieldsEntry{{Manager: manager}}}, Data: map[string]string{"p.yaml": "text"}}
}

func editOf(user string, c *corev1.ConfigMap) audit.Record {
	return audit.Record{Time: time.Now(), User: user, Policy: policy.Hash(policy.Files(c)), Object: audit.Fingerprint(c)}.With(audit.PolicyChanged, nil)
}

func TestTheHistoryNamesNobodyWhoseEditWasNotStored(t *testing.T) {
	won := stored("kubectl")
	ann, likeAnn, bob := editOf("ann", won), editOf("bob", won), editOf("bob", stored("helm"))
	for name, c := range map[string]struct {
		byReplica [][]audit.Record
		want      string
	}{
		"the loser came last":           {[][]audit.Record{{ann, bob}}, "ann"},
		"each reached another replica":  {[][]audit.Record{{bob}, {ann}}, "ann"},
		"the winner came in an outage":  {[][]audit.Record{{bob}}, ""},
		"the API server tried it twice": {[][]audit.Record{{ann, ann}, {ann}}, "ann"},
		"the two are alike":             {[][]audit.Record{{ann, likeAnn}, {likeAnn}}, ""},
		"alike, at two replicas":        {[][]audit.Record{{ann}, {likeAnn}, {likeAnn}}, ""},
	} {
		var h History
		for _, edits := range c.byReplica {
			var a Authors
			for _, r := range edits {
				a.Admit(r)
			}
			a.See(won)
			h.add(&metav1.ObjectMeta{ResourceVersion: "9"}, []sighting{{Entry: a.Sign(Entry{Hash: ann.Policy, Revision: 1})}})
		}
		require.Equal(t, c.want, h.Policies[0].User, name)
	}
}
