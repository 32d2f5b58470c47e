package schedule

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/policy"
	"github.com/taintkeeper/taintkeeper/policy/behavior"
	"github.com/taintkeeper/taintkeeper/policy/planner"
)

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// world runs a Scheduler against nodes in memory, on a clock of its own. A touch takes 10 ms.
type world struct {
	*Scheduler
	t     *testing.T
	p     *policy.Policy
	now   time.Time
	nodes map[string]*corev1.Node
	// answer, if set, may fail a touch that would store this node.
	answer func(*corev1.Node) Result
	// others, if set, is what else goes on in the cluster. It is called every 10 ms.
	others func()

	// occupied holds the nodes whose pods cannot be evicted.
	occupied sets.Set[string]

	lastTurn time.Time
	touches  map[string]int
	// turns lists the nodes that were given a turn, in order.
	turns []string
}

func newWorld(t *testing.T, o Options, text string) *world {
	w := &world{Scheduler: New(o), t: t, now: start, nodes: map[string]*corev1.Node{}, touches: map[string]int{}}
	w.use(text)
	return w
}

func (w *world) use(text string) {
	var err error
	w.p, err = behavior.Language.Parse(map[string][]byte{"p.yaml": []byte("apiVersion: taintkeeper.io/v1\nkind: TaintPolicy\n" + text)})
	require.NoError(w.t, err)
	names := slices.Sorted(maps.Keys(w.nodes))
	w.Restart(w.now, w.p, names)
	for _, name := range names {
		w.plan(name)
	}
}

func (w *world) plan(name string) {
	if node := w.nodes[name]; node != nil {
		w.Plan(planner.World{Now: w.now}, node, true)
	} else {
		w.Gone(w.now, name)
	}
}

// write changes a node with no webhook, making it if need be. A word is a label, or a taint if it has a colon.
func (w *world) write(name string, words ...string) {
	node := cmp.Or(w.nodes[name], &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)}, Status: readyIs(corev1.ConditionTrue)})
	node.Labels = map[string]string{}
	for _, word := range words {
		if t, err := taint.Parse(word); err != nil {
			node.Labels[word] = ""
		} else if !w.has(name, word) {
			node.Spec.Taints = append(node.Spec.Taints, t)
		}
	}
	w.nodes[name] = node
	w.plan(name)
}

func readyIs(status corev1.ConditionStatus) corev1.NodeStatus {
	return corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: status}}}
}

func (w *world) has(name, text string) bool {
	node := w.nodes[name]
	return node != nil && slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.ToString() == text })
}

func (w *world) run(d time.Duration) {
	for end := w.now.Add(d); w.now.Before(end); {
		for _, name := range w.Expired(w.now) {
			w.plan(name)
		}
		actions, _ := w.Next(w.now)
		require.LessOrEqual(w.t, len(actions), w.Concurrency+1)
		w.now = w.now.Add(10 * time.Millisecond)
		for _, action := range actions {
			w.Finished(w.now, w.do(action))
			w.plan(action.Node)
		}
		if w.others != nil {
			w.others()
		}
	}
}

func (w *world) do(action Action) (r Result) {
	world, old := planner.World{Now: w.now}, w.nodes[action.Node]
	site := siteOf(old.Status)
	if w.occupied.Has(action.Node) {
		site.Pods = []*corev1.Pod{{ObjectMeta: metav1.ObjectMeta{Namespace: "budgeted"}}}
	}
	if action.Round {
		r = Result{Action: action, Survey: action.Requests[0].Survey(site, w.now)}
		if r.Survey.Obstacle != nil {
			r.Err, r.Survey.Blockers = r.Survey.Obstacle, []string{"a budget"}
		}
		return r
	}
	touch, _ := action.WithPermits(func(r Request) (Survey, error) { return r.Survey(site, w.now), nil })
	plan := planner.PlanTouch(w.p, world, old, touch)
	if !plan.Write {
		return Result{Action: action}
	}
	touched := old.DeepCopy()
	key, value := planner.TouchAnnotation(w.p, touch)
	metav1.SetMetaDataAnnotation(&touched.ObjectMeta, key, value)
	node := planner.Mutate(w.p, world, planner.Write{Old: old, New: touched}).Node
	if w.answer != nil {
		r = w.answer(node)
	}
	r.Action, r.Changes = action, plan.Changes
	if w.touches[action.Node]++; r.Err == nil {
		w.nodes[action.Node] = node
	}
	if action.Turn == EvictionTurn {
		require.GreaterOrEqual(w.t, w.now.Sub(w.lastTurn), w.p.EvictionInterval)
		w.turns, w.lastTurn, r.NextTurn = append(w.turns, action.Node), w.now, w.now.Add(w.p.EvictionInterval)
	}
	return r
}

const (
	all     = "rules: [{name: r, allNodes: true, taints: 'a:NoSchedule'}]\n"
	evicted = "e:NoExecute"
	sick    = "evictionInterval: 1s\nrules: [{name: r, nodeSelector: sick, taints: '" + evicted + "', maxEvictingNodes: 3}]\n"
)

var two = Options{Concurrency: 2}

func TestEachNodeIsTouchedOnceAndThenForgotten(t *testing.T) {
	w := newWorld(t, two, all)
	for _, name := range []string{"a", "b", "c", "gone"} {
		w.write(name)
	}
	delete(w.nodes, "gone")
	w.plan("gone")
	w.run(time.Minute)
	require.Equal(t, map[string]int{"a": 1, "b": 1, "c": 1}, w.touches)
	require.Empty(t, w.Scheduler.nodes)
	_, wake := w.Next(w.now)
	require.Zero(t, wake)
}

func TestForgettingANodeTakesNoPlan(t *testing.T) {
	w := newWorld(t, two, all)
	w.write("a")
	w.run(time.Second)
	require.Len(t, w.Scheduler.nodes, 1)
	require.Empty(t, w.Expired(w.now.Add(time.Minute)))
	require.Empty(t, w.Scheduler.nodes)
}

func TestNothingIsTouchedWhilePausedOrOnlyWatching(t *testing.T) {
	for _, w := range []*world{newWorld(t, two, sick+"paused: true"), newWorld(t, Options{}, sick)} {
		w.write("a", "sick")
		w.run(time.Minute)
		require.Empty(t, w.touches)
		require.Equal(t, 1, w.Progress(w.now).Waiting)
	}
}

func TestAPauseStrandsNoNewNode(t *testing.T) {
	for o, want := range map[Options]map[string]int{two: {"b": 1}, {}: {}} {
		w := newWorld(t, o, sick+"paused: true")
		w.write("b", "taintkeeper.io/pending:NoSchedule")
		w.run(time.Minute)
		require.Equal(t, want, w.touches)
	}
}

func TestTurnsGoToTheNodeThatHasWaitedLongest(t *testing.T) {
	w := newWorld(t, two, sick)
	for _, name := range []string{"z", "m", "a"} {
		w.write(name, "sick")
		w.run(20 * time.Millisecond)
	}
	w.run(3 * time.Second)
	require.Equal(t, []string{"z", "m", "a"}, w.turns)
}

func TestAStormIsHeldBeforeAnyNodeHasATurn(t *testing.T) {
	w := newWorld(t, two, sick)
	for _, name := range []string{"a", "b", "c", "d"} {
		w.write(name, "sick")
		w.run(20 * time.Millisecond)
	}
	w.run(time.Minute)
	require.Empty(t, w.turns)
	require.Equal(t, [2]int{4, 0}, [2]int{w.Progress(w.now).Held, w.Progress(w.now).Waiting})

	w.write("a")
	w.run(3 * time.Second)
	require.Equal(t, []string{"b", "c", "d"}, w.turns)
}

func TestANodeThatFlapsOrFailsKeepsNoOtherFromItsTurn(t *testing.T) {
	for name, trouble := range map[string]func(*world){
		"flaps": func(w *world) {
			w.others = func() { w.write("a", map[bool]string{true: "well", false: "sick"}[w.has("a", evicted)]) }
		},
		"fails": func(w *world) {
			w.answer = func(n *corev1.Node) Result { return Result{Err: map[string]error{"a": errors.New("500")}[n.Name]} }
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, two, sick)
			trouble(w)
			w.write("a", "sick")
			w.run(1500 * time.Millisecond)
			w.write("z", "sick")
			w.run(2 * time.Second)
			require.True(t, w.has("z", evicted), w.turns)
		})
	}
}

func TestAFailingNodeIsBackedOffReportedAndGivenUp(t *testing.T) {
	failure := errors.New("no")
	for maxAttempts, want := range map[int]Progress{
		0: {Waiting: 1, Failed: map[string]error{}}, 7: {Failed: map[string]error{"a": failure}},
	} {
		w := newWorld(t, Options{Concurrency: 2, MaxAttempts: maxAttempts}, all)
		w.answer = func(*corev1.Node) Result { return Result{Err: failure, Refused: true} }
		w.others = func() { w.plan("a") } // News of the node does not cut its backoff short.
		w.write("a")
		w.run(time.Minute)
		require.Less(t, w.touches["a"], 15)
		got := w.Progress(w.now)
		want.Summary, want.Failing = got.Summary, map[string]error{"a": failure}
		require.Equal(t, want, got)
	}
}

func TestAFightIsBackedOffAndReportedButHoldsUpNoOtherWork(t *testing.T) {
	const authoritative = "authoritative: {allNodes: true}\nrules: [{name: r, nodeSelector: new, taints: 'new:NoSchedule'}]"
	w := newWorld(t, two, authoritative)
	w.others = func() { w.write("a", "theirs:NoSchedule") }
	w.run(time.Minute)
	require.Less(t, w.touches["a"], 12)
	require.ErrorContains(t, w.Progress(w.now).Failing["a"], "remove taint theirs:NoSchedule for authoritative again and again")

	w.others = nil
	w.write("a", "new")
	w.run(20 * time.Millisecond)
	require.True(t, w.has("a", "new:NoSchedule"))
	w.run(2 * time.Minute)
	require.Empty(t, w.Progress(w.now).Failing)
}

func TestAConditionThatFlapsIsNoFight(t *testing.T) {
	w := newWorld(t, two, "rules: [{name: r, nodeSelector: sick, taints: 'a:NoSchedule'}]")
	for i := range 20 {
		w.write("a", []string{"sick", "well"}[i%2])
		w.run(20 * time.Millisecond)
		require.Equal(t, i%2 == 0, w.has("a", "a:NoSchedule"))
	}
	require.Empty(t, w.Progress(w.now).Failing)
}

func TestARefusedRemovalHoldsUpNoOtherWork(t *testing.T) {
	for _, maxAttempts := range []int{0, 7} {
		w := newWorld(t, Options{Concurrency: 2, MaxAttempts: maxAttempts},
			"authoritative: {allNodes: true}\nrules: [{name: r, allNodes: true, taints: 'a:NoSchedule, "+evicted+"'}]")
		w.answer = func(n *corev1.Node) Result {
			if taint.Index(n.Spec.Taints, taint.ID{Key: "sku", Effect: "NoSchedule"}) < 0 {
				return Result{Err: errors.New("a taint of the pool"), Refused: true}
			}
			return Result{}
		}
		w.write("a", "sku:NoSchedule", "stale:NoSchedule")
		w.run(time.Minute)
		require.True(t, w.has("a", "a:NoSchedule") && w.has("a", evicted) && !w.has("a", "stale:NoSchedule"), w.nodes["a"].Spec.Taints)
		require.Less(t, w.touches["a"], 20)
		require.EqualError(t, w.Progress(w.now).Failing["a"], "backfill may not remove taint sku:NoSchedule for authoritative: a taint of the pool")
		require.Len(t, w.Progress(w.now).Failed, min(maxAttempts, 1))
	}
}

func TestANodeIsPlannedAgainWhenItsTimeComes(t *testing.T) {
	s := New(two)
	s.nodes["a"] = &node{}
	s.setPlan(start, "a", planner.Plan{Recheck: start.Add(time.Hour)}, planner.Plan{})
	s.setPlan(start, "a", planner.Plan{Recheck: start.Add(time.Minute)}, planner.Plan{})
	_, wake := s.Next(start)
	require.Equal(t, start.Add(time.Minute), wake)
	require.Empty(t, s.Expired(wake.Add(-1)))
	require.Equal(t, []string{"a"}, s.Expired(wake))
}

func TestACappedRuleIsUnpacedHeldInAStormAndStillTakesTaintsOff(t *testing.T) {
	w := newWorld(t, two, "rules: [{name: r, nodeSelector: sick, taints: 'a:NoSchedule', maxNodes: 2}]")
	tainted := func() (names []string) {
		w.run(200 * time.Millisecond)
		return slices.DeleteFunc(slices.Sorted(maps.Keys(w.nodes)), func(name string) bool { return !w.has(name, "a:NoSchedule") })
	}
	w.write("a", "sick")
	w.write("b", "sick")
	require.Equal(t, []string{"a", "b"}, tainted())
	w.write("c", "sick")
	w.write("d", "sick")
	require.Equal(t, []string{"a", "b"}, tainted())
	w.write("a")
	require.Equal(t, []string{"b"}, tainted())
	require.Equal(t, 2, w.Progress(w.now).Held)
	w.write("d")
	require.Equal(t, []string{"b", "c"}, tainted())
	require.Equal(t, map[string]int{"a": 2, "b": 1, "c": 1}, w.touches)
}

func TestADrainThatIsStuckKeepsNoOtherFromItsTurn(t *testing.T) {
	const fence = "e:NoSchedule"
	for _, maxAttempts := range []int{0, 7} {
		w := newWorld(t, Options{Concurrency: 2, MaxAttempts: maxAttempts}, strings.Replace(sick, "3}", "3, drain: {timeout: 1m}}", 1))
		w.occupied = sets.New("a", "b")
		for _, name := range []string{"a", "b", "c"} {
			w.write(name, "sick")
		}
		w.run(200 * time.Millisecond)
		require.True(t, w.has("a", fence) && w.has("b", fence) && w.has("c", fence))
		w.run(5 * time.Second)
		require.Equal(t, []string{"a", "b", "c"}, w.turns)
		require.True(t, w.has("c", evicted) && !w.has("c", fence) && !w.has("b", evicted))

		w.occupied.Delete("b")
		w.run(time.Minute)
		require.True(t, w.has("b", evicted) && !w.has("a", evicted))
		progress := w.Progress(w.now)
		require.EqualError(t, progress.Failing["a"], "its drain has passed the timeout, and goes on: a budget")
		require.Equal(t, 1, progress.Waiting+len(progress.Failed))
		require.Len(t, progress.Failed, min(maxAttempts, 1))

		w.use(strings.Replace(sick, "3}", "3, drain: {timeout: 1m, onTimeout: Evict}}", 1))
		w.run(2 * time.Second)
		require.True(t, w.has("a", evicted))
	}
}

func TestAHoldThatLastsOnlyWhileAllNodesArePlannedAnewLosesNoNode(t *testing.T) {
	const capped = "rules: [{name: r, nodeSelector: sick, taints: 'a:NoSchedule', maxNodes: 50%}]"
	w := newWorld(t, two, capped)
	for _, name := range []string{"y", "z"} {
		w.write(name)
	}
	w.write("a", "sick")
	w.write("b", "sick")
	w.run(50 * time.Millisecond)
	w.now = w.now.Add(time.Second)
	w.Expired(w.now)
	w.use(capped) // When b is planned, it is the second of two nodes.
	w.run(time.Second)
	require.True(t, w.has("a", "a:NoSchedule") && w.has("b", "a:NoSchedule"))
}

func TestOneRulesHoldOrDrainDelaysNoOtherRule(t *testing.T) {
	const blocked = "{name: blocked, nodeSelector: sick, taints: 'e:NoExecute', drain: {}}"
	for name, c := range map[string]struct{ rules, want string }{
		"a held drain":                        {"{name: storm, allNodes: true, taints: 'x:NoExecute', drain: {}}, {name: r, nodeSelector: sick, taints: 'f:NoExecute', drain: false}", "f:NoExecute"},
		"a held rule with the same taint":     {"{name: r, nodeSelector: sick, taints: 'a:NoSchedule', maxNodes: 1}, {name: storm, allNodes: true, taints: 'a:NoSchedule', maxNodes: 1}", "a:NoSchedule"},
		"a blocked drain with the same taint": {"{name: r, nodeSelector: sick, taints: 'e:NoExecute', drain: false}, " + blocked, evicted},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, two, "evictionInterval: 1s\nrules: ["+c.rules+"]")
			w.occupied = sets.New("a")
			w.write("a", "sick")
			w.write("b")
			w.run(5 * time.Second)
			require.True(t, w.has("a", c.want), w.nodes["a"].Spec.Taints)
			require.Empty(t, w.nodes["b"].Spec.Taints)
		})
	}
}
