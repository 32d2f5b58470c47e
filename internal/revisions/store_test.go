package revisions

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8stesting "k8s.io/client-go/testing"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/policy"
)

func TestOnlyAValidEditThatIsSafeOrConfirmedComesIntoForce(t *testing.T) {
	inEachScope(t, func(t *testing.T, c *cluster, r replica, scope string) {
		stays := func(problem string) {
			t.Helper()
			require.ErrorContains(t, c.problem(scope), problem)
			require.Equal(t, []string{"a", "a", "a"}, []string{r.rule(scope), c.command().rule(scope), c.start().rule(scope)})
		}
		c.write(scope, "")
		stays("a name is required")
		c.delete(scope, names.PolicyConfigMap)
		stays(ErrMissing.Error())
		c.write(scope, "b")
		c.risky.Store(false)
		stays("it is risky") // A refusal stands for that version of the ConfigMap, whatever a later replica would find.

		c.risky.Store(true)
		c.confirm(scope, "b")
		require.NoError(t, c.problem(scope))
		require.Equal(t, "b", r.rule(scope))
		require.Len(t, c.records(), 2, "each scope has one")
	})
}

func TestACommandGoesByWhatAReplicaHasDecided(t *testing.T) {
	inEachScope(t, func(t *testing.T, c *cluster, r replica, scope string) {
		r.stop()
		c.confirm(scope, "b")
		require.ErrorIs(t, c.problem(scope), ErrUnjudged)
		require.Equal(t, "a", c.command().rule(scope))
	})
}

func TestAReturnToThePreviousPolicyNeedsNoConfirmingForAnHour(t *testing.T) {
	for after, want := range map[time.Duration]string{57 * time.Minute: "a", 61 * time.Minute: "b"} {
		inEachScope(t, func(t *testing.T, c *cluster, r replica, scope string) {
			c.confirm(scope, "b")
			r.stop()
			time.Sleep(after)
			c.write(scope, "a")
			require.Equal(t, want, c.start().rule(scope))
		})
	}
	inEachScope(t, func(t *testing.T, c *cluster, r replica, scope string) {
		c.confirm(scope, "b")
		c.confirm(scope, "c")
		c.write(scope, "a")
		require.Equal(t, "c", r.rule(scope), "that is not the previous one")
	})
}

func TestAHashThatHasStoodSinceItsPolicyWasInForceConfirmsNothing(t *testing.T) {
	// Each edit is a rule's name, and then those of the policies whose hashes are listed.
	for edits, want := range map[string]string{"aabc": "c", "aa": "c", "aaa": "a", "cc aa": "a", "aa a aa": "a", "cd dd": "d"} {
		for _, restarts := range []bool{false, true} {
			inEachScope(t, func(t *testing.T, c *cluster, r replica, scope string) {
				for i, edit := range strings.Fields("aa bab cabc " + edits) {
					if restarts && i == 3 {
						r.stop()
						r = c.start()
					}
					var hashes []string
					for _, rule := range edit[1:] {
						hashes = append(hashes, hashOf(scope, string(rule)))
					}
					c.write(scope, edit[:1], names.Confirm, strings.Join(hashes, ", "))
				}
				require.Equal(t, want, r.rule(scope), "%s; with a restart: %t", edits, restarts)
			})
		}
	}

	a := hashOf(Main, "a")
	upgraded := &policy.Policy{Hash: hashOf(Main, "c"), Lineage: policy.Lineage{Previous: hashOf(Main, "b")}}
	require.Equal(t, a+","+a, upgraded.Seeing(configMapOf(Main, "c", names.Confirm, a)).Confirmation(a), "an earlier release kept no list, so any hash may be spent")
}

func TestOnlyResumingEndsAPauseAndOnlyTheMainPolicyHasOne(t *testing.T) {
	inEachScope(t, func(t *testing.T, c *cluster, r replica, scope string) {
		c.store(configMapOf(scope, "", names.Paused, "true"))
		c.confirm(scope, "b")
		c.delete(scope, names.PolicyConfigMap)
		r.stop()
		require.Equal(t, scope == Main, c.start().Policy().Paused)
		c.write(scope, "", names.Paused, "false")
		c.write(scope, "b")
		require.False(t, c.command().Policy().Paused)
	})
}

func TestAConfirmedEditCountsThoughAnotherFollowsAtOnce(t *testing.T) {
	in(t, func(c *cluster) {
		r := c.start()
		for _, rule := range []string{"a", "b", "c"} {
			c.store(configMapOf(Main, rule, names.Confirm, hashOf(Main, rule)))
		}
		c.write(Main, "")
		h, err := r.History(c.t.Context(), Main)
		require.NoError(c.t, err)
		require.Equal(c.t, []any{"c", 3}, []any{r.rule(Main), len(h.Policies)})
	})
}

func TestARunningReplicaStoresALostRecordAgain(t *testing.T) {
	inEachScope(t, func(t *testing.T, c *cluster, r replica, scope string) {
		c.start()
		c.confirm(scope, "b")
		c.delete(scope, names.PolicyConfigMap)
		c.refuses.Store(new("create"))
		c.deleteRecords()
		require.Equal(t, "b", r.rule(scope))
		require.Contains(t, c.status().Data[keyError], "over quota")

		c.refuses.Store(nil)
		time.Sleep(10 * time.Second)
		h, err := c.command().History(t.Context(), scope)
		require.NoError(t, err)
		require.Equal(t, []any{"b", 2, 2}, []any{c.command().rule(scope), len(h.Policies), len(c.records())})
	})
}

func ledgered(stamp string, entries ...string) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{
		names.Ledger: `{"version":1,` + stamp + `"taints":{` + strings.Join(entries, ",") + `}}`,
	}}}
}

func given(scope, rule string, at int) string {
	return fmt.Sprintf(`"%s%s:NoSchedule":{"rule":%q,"given":{"at":%d,"policy":%q}}`, scope, rule, path.Join(scope, rule), at, hashOf(scope, rule))
}

func TestAfterALossThePolicyThatWasInForceIsNoEdit(t *testing.T) {
	for _, witness := range []string{"the status", "the ledgers"} {
		inEachScope(t, func(t *testing.T, c *cluster, r replica, scope string) {
			r.stop()
			c.deleteRecords()
			if witness == "the ledgers" {
				c.delete(own, names.StatusConfigMap)
				c.nodes.Store(&[]*corev1.Node{ledgered("", given(Main, "a", 2), given(scope, "old", 1)), ledgered("", given("ml", "a", 2))})
			}
			c.write(scope, "old")
			r = c.start()
			p := r.Policy().For(scope)
			require.Equal(t, []string{"", hashOf(scope, "a")}, []string{p.Hash, p.Lost}, "an old checkout is judged, by %s", witness)
			require.False(t, p.Knows(path.Join(scope, "a")))
			require.Equal(t, p.Lost, c.command().Policy().For(scope).Lost)
			require.NotContains(t, r.Policy().LostTeams(), "web", "it has never had a policy")

			c.write(scope, "a")
			require.Equal(t, []string{"a", "a"}, []string{r.rule(Main), r.rule("ml")}, witness)
			require.Empty(t, r.Policy().LostTeams())
		})
	}
}

func TestWhichRecordReplacesTheOneThatIsHeld(t *testing.T) {
	at := func(number int64, version uint64, hash string, second int64) record {
		return record{name: "r", number: number, resourceVersion: version, state: state{Policies: []Entry{{Hash: hash, Time: time.Unix(second, 0)}}}}
	}
	for name, c := range map[string]struct {
		stored   record
		replaces bool
	}{
		"the next":                           {at(6, 600, "c", 50), true},
		"none":                               {record{}, false},
		"one from a replica that was behind": {at(4, 600, "c", 60), false},
		"an older policy from a backup":      {at(57, 600, "a", 40), false},
		"the same policy from a backup":      {at(57, 600, "b", 40), true},
		"what a restore of etcd brings back": {at(4, 400, "a", 40), true},
	} {
		require.Equal(t, c.replaces, c.stored.replaces(at(5, 500, "b", 50)), name)
	}
}

func TestARestoreOfEtcdUndoesAnEditWhicheverCacheHearsLast(t *testing.T) {
	for _, behind := range []string{"configmaps", "controllerrevisions"} {
		t.Run(behind, func(t *testing.T) {
			inEachScope(t, func(t *testing.T, c *cluster, r replica, scope string) {
				restore := c.backUp(scope)
				before := c.records()
				c.confirm(scope, "b")
				c.confirm(scope, "c")
				restore()
				c.behind.Store(&behind)
				time.Sleep(2 * time.Minute)
				c.behind.Store(nil)
				time.Sleep(time.Minute)
				require.Equal(t, "a", r.rule(scope))
				require.ElementsMatch(t, before, c.records())

				c.confirm(scope, "d")
				h, err := r.History(t.Context(), scope)
				require.NoError(t, err)
				require.Equal(t, []any{"d", 2}, []any{r.rule(scope), len(h.Policies)})
			})
		})
	}
}

func TestARecordFromAnotherClusterDoesNotHideEdits(t *testing.T) {
	in(t, func(c *cluster) {
		foreign := state{Policies: []Entry{{Hash: hashOf(Main, "a"), Revision: 1 << 40}}, Seen: 1 << 40}
		_, err := c.AppsV1().ControllerRevisions(own).Create(c.t.Context(),
			newObject(Main, 57, foreign, map[string]policy.Text{hashOf(Main, "a"): {Data: text(Main, "a")}}), metav1.CreateOptions{})
		require.NoError(c.t, err)
		r := c.start()
		c.write(Main, "a")
		require.Less(c.t, r.Policy().Revision, uint64(c.version.Load()))
		require.Zero(c.t, c.judged.Load())
		c.confirm(Main, "b")
		require.Equal(c.t, "b", r.rule(Main))
	})
}

func TestOnlyANewListDeclaresARevisionLost(t *testing.T) {
	in(t, func(c *cluster) {
		c.confirm(Main, "a")
		r := c.start()
		c.refuses.Store(new("list"))
		c.nodes.Store(&[]*corev1.Node{ledgered(""), ledgered(`"revision":1001,`), ledgered(`"revision":9000,"joined":9001,`)})
		time.Sleep(time.Minute)
		require.Empty(c.t, r.LostRevisions())
		require.Less(c.t, r.Policy().TeamsSyncedTo, uint64(9001))
		require.GreaterOrEqual(c.t, r.Staleness(), time.Minute)

		c.refuses.Store(nil)
		time.Sleep(confirmPeriod)
		require.Equal(c.t, []any{[]uint64{9000}, uint64(9001)}, []any{r.LostRevisions(), r.Policy().TeamsSyncedTo})
		require.Less(c.t, r.Staleness(), 3*confirmPeriod)
	})
}

func TestATeamsRecordGoesWithItsGrantButNotWithTheMainRecord(t *testing.T) {
	in(t, func(c *cluster) {
		c.confirm(Main, "a")
		c.confirm("ml", "a")
		c.start().stop()
		c.delete(own, names.PolicyConfigMap)
		require.NoError(c.t, c.AppsV1().ControllerRevisions(own).Delete(c.t.Context(), nameOf(Main, 1), metav1.DeleteOptions{}))
		r := c.start()
		require.Equal(c.t, []any{"", 1}, []any{r.Policy().ID, len(c.records())})

		none := configMapOf(Main, "")
		none.Data["p.yaml"] = "{apiVersion: taintkeeper.io/v1, kind: TaintPolicy, rules: []}"
		c.risky.Store(false)
		c.store(none)
		settle()
		require.Equal(c.t, []any{1, `{"":"` + r.Policy().Hash + `"}`}, []any{len(c.records()), c.status().Data[keyHashes]})
		require.NotContains(c.t, c.records()[0].Name, "team")
	})
}

func TestAStormOfOneTeamsEditsIsPacedAndDelaysNoOther(t *testing.T) {
	in(t, func(c *cluster) {
		c.confirm(Main, "a")
		r := c.start()
		c.risky.Store(false)
		for i := range 200 {
			c.store(configMapOf("ml", fmt.Sprint("r", i)))
			time.Sleep(10 * time.Millisecond)
		}
		c.store(configMapOf("web", "a"))
		synctest.Wait()
		require.Equal(c.t, "a", r.rule("web"))
		require.LessOrEqual(c.t, c.judged.Load(), int64(editBurst+2))
		time.Sleep(2 * editGap)
		require.Equal(c.t, "r199", r.rule("ml"))
	})
}

func TestALongBackfillWritesTheStatusOnceASecond(t *testing.T) {
	in(t, func(c *cluster) {
		r := c.start()
		c.ClearActions()
		for i := range 600 {
			time.Sleep(100 * time.Millisecond)
			r.keeper.Publish(fmt.Sprint("report ", i))
		}
		settle()
		require.InDelta(c.t, 70, len(slices.DeleteFunc(c.Actions(), func(a k8stesting.Action) bool { return a.GetVerb() != "patch" })), 3)
		require.Equal(c.t, "report 599", c.status().Data[keyReport])
	})
}
