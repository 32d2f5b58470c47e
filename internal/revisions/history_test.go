package revisions

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy"
)

func TestTheHistoryKeepsTenAndDropsTheOldestTextsFirst(t *testing.T) {
	var s state
	texts := map[string]policy.Text{}
	for i := range 12 {
		var b strings.Builder
		for b.Len() < 500<<10 { // It does not compress to less than 300 KiB.
			b.WriteString(rand.Text())
		}
		text := policy.Text{Data: map[string]string{"p.yaml": b.String(), "n.yaml": fmt.Sprint(i)}}
		hash := policy.Hash(text.Files())
		s.Policies, texts[hash] = pushed(s.Policies, Entry{Hash: hash}), text
	}
	object := newObject(Main, 1, s, texts)
	require.LessOrEqual(t, len(object.Data.Raw), room)
	f, err := decode(object)
	require.NoError(t, err)
	h := History{Policies: f.Policies, Texts: f.texts()}
	require.Len(t, h.Policies, HistorySize)
	for i, want := range []string{"11", "10", "9"} {
		files, err := h.Find(h.Policies[i].Hash[:12])
		require.NoError(t, err)
		require.Equal(t, want, string(files["n.yaml"]))
	}
	_, err = h.Find(h.Policies[3].Hash)
	require.ErrorContains(t, err, "no room")
	_, err = h.Find("")
	require.ErrorContains(t, err, "matches 10")
}

func writtenBy(manager string) *corev1.ConfigMap {
	configMap := configMapOf(Main, "a")
	configMap.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: manager}}
	return configMap
}

func editOf(user string, c *corev1.ConfigMap) audit.Record {
	return audit.Record{User: user, Policy: policy.Hash(policy.Files(c)), Object: audit.Fingerprint(c)}
}

func TestTheHistoryNamesNobodyWhoseEditWasNotStored(t *testing.T) {
	won := writtenBy("kubectl")
	won.ResourceVersion = "5"
	ann, likeAnn, bob := editOf("ann", won), editOf("bob", won), editOf("bob", writtenBy("helm"))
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
		history := []Entry{{Hash: "later", Revision: 6}, {Hash: ann.Policy, Revision: 5}, {Hash: "other", Revision: 4}, {Hash: ann.Policy, Revision: 3}}
		for _, edits := range c.byReplica {
			var a authors
			for _, r := range edits {
				a.admit(r)
			}
			a.see(won)
			history = a.signed(history)
		}
		require.Equal(t, []string{"", c.want, ""}, []string{history[0].User, history[1].User, history[3].User}, name)
	}
}

func (c *cluster) restore(file string) {
	stored, err := os.ReadFile(filepath.Join("testdata", file))
	require.NoError(c.t, err)
	for document := range strings.SplitSeq(string(stored), "\n---\n") {
		object, _, err := scheme.Codecs.UniversalDeserializer().Decode([]byte(document), nil, nil)
		require.NoError(c.t, err)
		require.NoError(c.t, c.Tracker().Add(object))
	}
}

func (s *Store) summary(t *testing.T, scope string) (lines []string) {
	h, err := s.History(t.Context(), scope)
	require.NoError(t, err)
	for _, e := range h.Policies {
		files, err := h.Find(e.Hash)
		require.NoError(t, err)
		lines = append(lines, policy.Hash(files)+" "+e.Time.Format(time.TimeOnly)+" "+e.User)
	}
	return lines
}

func TestWhatBf1c19fStoredIsReadAndThenStoredAnew(t *testing.T) {
	in(t, func(c *cluster) {
		t := c.t
		c.restore("bf1c19f.yaml")
		isWhole := func(s *Store) {
			t.Helper()
			require.Equal(t, []string{"08329be172f237f0 11:35:04 bob", "c5e545b2f88dc2df 11:34:58 alice"}, s.summary(t, Main))
			require.Equal(t, []string{"0663ce205aad8d35 11:35:07 abe", "782c78f87f0ad901 11:35:01 ann"}, s.summary(t, "ml"))
			require.Equal(t, []any{"08329be172f237f0+39e7092410fe9e3f", true}, []any{s.Policy().ID, s.Policy().Paused})
			require.ErrorContains(t, c.problem(Main), `rule "gpu" stops protecting`)
		}
		isWhole(c.command())
		r := c.start()
		isWhole(r.Store)
		require.Len(t, c.records(), 2)
		require.NotEmpty(t, c.status().BinaryData, "a rollback of the release still finds it")

		c.confirm(Main, "a")
		require.Empty(t, c.status().BinaryData)
		require.Nil(t, r.oldHistory.Any())
		require.Len(t, c.command().summary(t, Main), 3)
	})
}

func TestEitherOfTheEarlierConfigMapsIsEnough(t *testing.T) {
	for _, lost := range []string{names.StatusConfigMap, names.HistoryConfigMap} {
		in(t, func(c *cluster) {
			c.restore("bf1c19f.yaml")
			c.delete(own, lost)
			require.Equal(c.t, "gpu", c.start().rule(Main), lost)
		})
	}
}

func TestVersion1OfTheHistoryOpensWhole(t *testing.T) {
	golden, err := os.ReadFile(filepath.Join("testdata", "history-v1.json"))
	require.NoError(t, err)
	stored, err := kube.Pack(json.RawMessage(golden))
	require.NoError(t, err)
	again, err := json.Marshal(earlierHistory(&corev1.ConfigMap{BinaryData: map[string][]byte{keyHistory: stored}}))
	require.NoError(t, err)
	require.JSONEq(t, strings.Replace(string(golden), `"version":1,"uid":"u",`, "", 1), string(again))
}

func TestARecordOfALaterFormatIsLeftAlone(t *testing.T) {
	inEachScope(t, func(t *testing.T, c *cluster, r replica, scope string) {
		later := newObject(scope, 40, state{}, nil)
		later.Data.Raw = []byte(`{"version":2,"policies":"of another shape"}`)
		_, err := c.AppsV1().ControllerRevisions(own).Create(t.Context(), later, metav1.CreateOptions{})
		require.NoError(t, err)
		settle()
		require.Equal(t, "a", r.rule(scope))
		c.confirm(scope, "b")
		require.Equal(t, []any{"b", 3}, []any{c.command().rule(scope), len(c.records())})
	})
}
