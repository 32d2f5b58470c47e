package policystore

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	metadatafake "k8s.io/client-go/metadata/fake"
	k8stesting "k8s.io/client-go/testing"

	"github.com/taintkeeper/taintkeeper/internal/base/names"
	"github.com/taintkeeper/taintkeeper/internal/common/kube"
	"github.com/taintkeeper/taintkeeper/policy"
)

func filesOf(rule string) map[string]string {
	return map[string]string{"p.yaml": "{apiVersion: taintkeeper.io/v1, kind: TaintPolicy, rules: [{name: " + rule + ", allNodes: true, labels: {a: b}}]}"}
}

func configMap(name string, revision int, data map[string]string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: "own", UID: "here", ResourceVersion: strconv.Itoa(revision)}, Data: data}
}

// policyAt has one rule of the given name, and is invalid if that is empty.
func policyAt(revision int, rule string) *corev1.ConfigMap {
	c := unconfirmedAt(revision, rule)
	c.Annotations = map[string]string{names.Confirm: policy.Hash(policy.Files(c))}
	return c
}

func unconfirmedAt(revision int, rule string) *corev1.ConfigMap {
	return configMap(names.PolicyConfigMap, revision, filesOf(rule))
}

func statusAt(revision int, savedRevision uint64, uid types.UID, rule string) *corev1.ConfigMap {
	saved, _ := (&version{Version: Version{policy.Files(policyAt(0, rule)), savedRevision}, parsed: policy.None()}).pack(uid)
	status := configMap(names.StatusConfigMap, revision, nil)
	status.BinaryData = map[string][]byte{keySaved: saved}
	return status
}

func TestWhichPolicyIsInForce(t *testing.T) {
	remembered := stored{policyAt(100, "a"), statusAt(101, 100, "here", "a")}
	for name, c := range map[string]struct {
		history []stored
		inForce string
		// saves is whether the status is to be written: "now", "once confirmed" or "no".
		saves string
	}{
		"a valid ConfigMap":                               {[]stored{{policyAt(1, "a"), nil}}, "a", "now"},
		"one that is saved already":                       {[]stored{remembered}, "a", "no"},
		"one that the first release saved":                {[]stored{{policyAt(100, "a"), statusAt(101, 100, "", "a")}}, "a", "no"},
		"the saved one needs no confirming":               {[]stored{{unconfirmedAt(100, "a"), remembered.status}}, "a", "no"},
		"an edit that nobody has judged":                  {[]stored{{unconfirmedAt(102, "b"), remembered.status}}, "a", "no"},
		"a first policy that nobody has judged":           {[]stored{{unconfirmedAt(1, "a"), nil}}, "", "no"},
		"one that another replica has put in force":       {[]stored{remembered, {unconfirmedAt(200, "b"), statusAt(201, 200, "here", "b")}}, "b", "no"},
		"a return to the previous one":                    {[]stored{remembered, {policyAt(200, "b"), nil}, {unconfirmedAt(300, "a"), nil}}, "a", "now"},
		"but not to one before that":                      {[]stored{remembered, {policyAt(200, "b"), nil}, {policyAt(300, "c"), nil}, {unconfirmedAt(400, "a"), nil}}, "c", "now"},
		"none has ever been valid":                        {[]stored{{policyAt(1, ""), nil}}, "", "no"},
		"the last good one outlives both":                 {[]stored{remembered, {}}, "a", "now"},
		"a restart finds the saved one":                   {[]stored{{policyAt(102, ""), remembered.status}}, "a", "no"},
		"another replica saw a later valid one":           {[]stored{remembered, {policyAt(300, ""), statusAt(201, 200, "here", "b")}}, "b", "no"},
		"a replica that may be behind overwrites nothing": {[]stored{{policyAt(100, "a"), statusAt(201, 200, "here", "b")}}, "a", "once confirmed"},
		"a status from another cluster":                   {[]stored{remembered, {nil, statusAt(300, 200, "elsewhere", "b")}}, "a", "now"},
		"one that the first release wrote there":          {[]stored{remembered, {nil, statusAt(300, 200, "", "b")}}, "a", "once confirmed"},
		"it is better than no policy":                     {[]stored{{nil, statusAt(300, 200, "elsewhere", "b")}}, "b", "now"},
		"a restore of etcd brings back its policy":        {[]stored{remembered, {policyAt(50, "b"), statusAt(51, 50, "here", "b")}}, "b", "no"},
		"or its last good one":                            {[]stored{remembered, {policyAt(52, ""), statusAt(51, 50, "here", "b")}}, "b", "no"},
	} {
		t.Run(name, func(t *testing.T) {
			var d decision
			for _, now := range c.history {
				d = decide(d, now)
			}
			require.Equal(t, c.inForce, strings.Join(d.inForce().Names(), ""))
			require.Equal(t, [2]bool{c.saves == "now", c.saves != "no"}, [2]bool{d.mustSave(false), d.mustSave(true)})
		})
	}
}

func TestAReturnToThePreviousPolicyNeedsNoConfirmingForAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := decide(decide(decision{}, stored{policy: policyAt(1, "a")}), stored{policy: policyAt(2, "b")})
		undo := stored{unconfirmedAt(4, "a"), configMap(names.StatusConfigMap, 3, nil)}
		saved, err := d.good.pack("here")
		require.NoError(t, err)
		undo.status.BinaryData = map[string][]byte{keySaved: saved}
		time.Sleep(59 * time.Minute)
		require.NoError(t, decide(decision{}, undo).problem)
		time.Sleep(2 * time.Minute)
		require.ErrorIs(t, decide(d, undo).problem, ErrUnjudged)
		require.ErrorIs(t, decide(decision{}, undo).problem, ErrUnjudged, "a restart does not begin the hour anew")
	})
}

func TestAHashThatHasStoodSinceItsPolicyWasInForceConfirmsNothing(t *testing.T) {
	hash := func(rule string) string { return policy.Hash(policy.Files(policyAt(0, rule))) }
	a, b, c := hash("a"), hash("b"), hash("c")
	listed := [][2]string{{"a", a}, {"b", a + ", " + b}, {"c", a + "," + b + "," + c}}
	for name, test := range map[string]struct {
		then    [][2]string
		inForce string
	}{
		"it has stood there":            {[][2]string{{"a", a + "," + b + "," + c}}, "c"},
		"only the others have gone":     {[][2]string{{"a", a}}, "c"},
		"it is listed once more":        {[][2]string{{"a", a + "," + a}}, "a"},
		"it was taken out in between":   {[][2]string{{"c", c}, {"a", a}}, "a"},
		"also while the edit waited":    {[][2]string{{"a", a}, {"a", ""}, {"a", a}}, "a"},
		"it was put there for the edit": {[][2]string{{"c", hash("d")}, {"d", hash("d")}}, "d"},
	} {
		for _, restarts := range []bool{false, true} {
			var d decision
			status := configMap(names.StatusConfigMap, 100, nil)
			for i, edit := range slices.Concat(listed, test.then) {
				written := unconfirmedAt(i+1, edit[0])
				written.Annotations = map[string]string{names.Confirm: edit[1]}
				if restarts && i == len(listed) {
					d = decision{}
				}
				if d = decide(d, stored{written, status}); d.mustSave(false) {
					status = status.DeepCopy()
					status.BinaryData = map[string][]byte{}
					status.BinaryData[keySaved], _ = d.good.pack("here")
				}
			}
			require.Equal(t, []string{test.inForce}, d.inForce().Names(), "%s; with a restart: %t", name, restarts)
		}
	}

	old := unconfirmedAt(1, "c")
	old.Annotations = map[string]string{names.Confirm: a}
	upgraded := &policy.Policy{Hash: c, Lineage: policy.Lineage{Previous: b}}
	require.Equal(t, a+","+a, upgraded.Seeing(old).Confirmation(a), "an earlier release kept no list, so any hash may be spent")
}

func TestTheAnnotationPausesWhicheverPolicyIsInForce(t *testing.T) {
	paused := func(configMap *corev1.ConfigMap) *corev1.ConfigMap {
		configMap.Annotations[names.Paused] = "true"
		return configMap
	}
	running := decide(decision{}, stored{policy: policyAt(1, "a")})
	d := decide(running, stored{policy: paused(policyAt(2, ""))})
	require.True(t, d.inForce().Paused)
	require.Equal(t, running.inForce().Hash, d.inForce().Hash)
	require.True(t, decide(d, stored{policy: policyAt(3, "")}).inForce().Paused, "replacing the ConfigMap resumes nothing")
	resumed := policyAt(3, "")
	resumed.Annotations[names.Paused] = "false"
	require.False(t, decide(decide(d, stored{policy: resumed}), stored{policy: policyAt(4, "")}).inForce().Paused)

	status := statusAt(3, 1, "here", "a")
	status.BinaryData[keySaved], _ = d.good.pack("here")
	require.True(t, decide(decision{}, stored{status: status}).inForce().Paused, "deleting the ConfigMap resumes nothing, even across a restart")
}

func TestAVerdictCountsForOneVersionAndIsSharedThroughTheStatus(t *testing.T) {
	before, edit := decide(decision{}, stored{policy: policyAt(1, "a")}), stored{policy: unconfirmedAt(2, "b")}
	d := decide(before, edit)
	require.ErrorIs(t, d.problem, ErrUnjudged)

	d.verdict = &Verdict{Policy: d.candidate.policy.Hash, Revision: 2}
	accepted := decide(d, edit)
	require.Equal(t, []string{"b"}, accepted.inForce().Names())
	require.ErrorIs(t, decide(d, stored{policy: unconfirmedAt(3, "c")}).problem, ErrUnjudged)
	status := configMap(names.StatusConfigMap, 4, nil)
	saved, err := accepted.good.pack(status.UID)
	require.NoError(t, err)
	status.BinaryData = map[string][]byte{keySaved: saved}
	require.NoError(t, decide(decision{}, stored{unconfirmedAt(5, "a"), status}).problem, "the previous policy is known after a restart")

	d.verdict.Reasons = []string{"it is risky"}
	refused := decide(d, edit)
	require.Equal(t, []string{"a"}, refused.inForce().Names())
	edit.status = configMap(names.StatusConfigMap, 3, map[string]string{keyRefusal: refusalText(refused.problem)})
	require.ErrorContains(t, decide(before, edit).problem, "it is risky")
	require.Equal(t, []string{"b"}, decide(refused, stored{policyAt(4, "b"), edit.status}).inForce().Names())
}

// silentCluster is an API server whose watches bring nothing.
type silentCluster struct {
	policy   atomic.Pointer[corev1.ConfigMap]
	cutOff   atomic.Bool
	ledgers  atomic.Pointer[[]uint64]
	wentBack atomic.Bool
	// patches holds the bodies of the writes to the status.
	patches []string
}

func (c *silentCluster) follow(t *testing.T) *Store {
	client, versions := fake.NewClientset(), metadatafake.NewSimpleMetadataClient(metadatafake.NewTestScheme())
	client.PrependReactor("list", "configmaps", func(a k8stesting.Action) (bool, runtime.Object, error) {
		list := &corev1.ConfigMapList{}
		if strings.Contains(fmt.Sprint(a), names.PolicyConfigMap) {
			list.Items = append(list.Items, *c.policy.Load())
		}
		return true, list, nil
	})
	client.PrependReactor("patch", "configmaps", func(a k8stesting.Action) (bool, runtime.Object, error) {
		if patch, _ := a.(k8stesting.PatchAction); patch.GetPatchType() == types.MergePatchType {
			c.patches = append(c.patches, string(patch.GetPatch()))
		}
		return true, configMap(names.StatusConfigMap, 1, nil), nil
	})
	versions.PrependReactor("get", "configmaps", func(a k8stesting.Action) (bool, runtime.Object, error) {
		switch {
		case c.cutOff.Load():
			return true, nil, errors.New("no route")
		case strings.Contains(fmt.Sprint(a), names.PolicyConfigMap):
			return true, &metav1.PartialObjectMetadata{ObjectMeta: c.policy.Load().ObjectMeta}, nil
		default:
			return false, nil, nil
		}
	})
	c.ledgers.Store(&[]uint64{})
	s := New(Options{
		Cluster: kube.Cluster{Interface: client, Namespace: "own"}, Log: slog.New(slog.DiscardHandler), Changed: func() {},
		WentBack: func() { c.wentBack.Store(true) }, LedgerRevisions: func() []uint64 { return slices.Clone(*c.ledgers.Load()) },
	})
	go s.Follow(t.Context(), versions)
	synctest.Wait()
	return s
}

func TestASilentWatchIsFoundOut(t *testing.T) {
	for name, revision := range map[string]int{"an edit": 200, "a restore": 50} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var c silentCluster
				c.policy.Store(policyAt(100, "a"))
				s := c.follow(t)
				c.policy.Store(policyAt(revision, "b"))
				time.Sleep(confirmPeriod + 2*watchLag)
				require.Equal(t, []string{"b"}, s.Policy().Names())
				require.Equal(t, revision < 100, c.wentBack.Load())
			})
		})
	}
}

func TestALongBackfillWritesTheStatusOnceASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c silentCluster
		c.policy.Store(policyAt(100, "a"))
		s := c.follow(t)
		go s.KeepStatus(t.Context())
		for i := range 600 {
			time.Sleep(100 * time.Millisecond)
			s.Publish(fmt.Sprint("report ", i))
		}
		time.Sleep(time.Second)
		synctest.Wait()
		require.InDelta(t, 70, len(c.patches), 3)
		require.Contains(t, c.patches[len(c.patches)-1], "report 599")
	})
}

func TestOnlyAConfirmedPolicyDeclaresARevisionLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c silentCluster
		c.policy.Store(policyAt(100, "a"))
		s := c.follow(t)
		c.cutOff.Store(true)
		c.ledgers.Store(&[]uint64{0, 100, 900})
		time.Sleep(time.Minute + time.Second)
		require.Empty(t, s.LostRevisions())
		require.Equal(t, time.Minute+time.Second, s.Staleness())

		c.cutOff.Store(false)
		time.Sleep(confirmPeriod)
		require.Equal(t, []uint64{900}, s.LostRevisions())
		require.Less(t, s.Staleness(), confirmPeriod)
	})
}
