package bench

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/taintkeeper/taintkeeper/test/internal/harness"
)

const manyTeams, rulesEach = 100, manyRules / 100

// grants gives each team the keys of ten of the rules that rules writes.
func grants(teams int) string {
	text := harness.Header + "teams:\n"
	for team := range teams {
		var keys []string
		for i := range rulesEach {
			keys = append(keys, fmt.Sprint("example.com/p", team*rulesEach+i))
		}
		text += fmt.Sprintf("- {name: t%d, namespace: t%[1]d, nodeSelector: env=prod, keys: [%s]}\n", team, strings.Join(keys, ", "))
	}
	return text
}

func teamRules(team int) string {
	lines := strings.Split(strings.TrimPrefix(rules(manyRules), harness.Header+"rules:\n"), "\n")
	return "rules:\n" + strings.ReplaceAll(strings.Join(lines[team*rulesEach:][:rulesEach], "\n"), "env=prod,", "") + "\n"
}

// fillTeams writes the policies of some teams, and waits until they are in force.
func fillTeams(h harness.H, from, to int) {
	admin := h.As("admin")
	for team := from; team < to; team++ {
		name := fmt.Sprint("t", team)
		_, err := admin.CoreV1().Namespaces().Create(h.T.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		h.Must(err)
		_, err = admin.WriteTeam(name, teamRules(team), harness.TeamHash(teamRules(team)))
		h.Must(err)
	}
	for team := from; team < to; team++ {
		harness.Eventually(h, true, func() bool {
			return gives(h, team*rulesEach, fmt.Sprintf("example.com/p%d=true:NoSchedule", team*rulesEach))
		})
	}
}

// gives reports whether a node of a pool would be born with a taint.
func gives(h harness.H, pool int, taint string) bool {
	return slices.Contains(h.DryRun(harness.Node("probe", fmt.Sprint("env=prod,probe=,pool=p", pool))), taint)
}

// BenchmarkWritesUnderTeams has the 1,000 rules come from 100 teams.
func BenchmarkWritesUnderTeams(b *testing.B) {
	raceTheFloor(newArenaWith(b, func(a *arena) {
		a.use(grants(manyTeams))
		fillTeams(a.H, 0, manyTeams)
	}))
}

// BenchmarkTeams times one team's edit, from the start of its write until a new node gets its taint, and weighs a replica. Each team may select every node.
func BenchmarkTeams(b *testing.B) {
	f := newFleet(b)
	f.growTo(manyNodes)
	f.Must(f.Install())
	f.Serve("--backfill=false")
	admin, edits := f.As("admin"), 0
	editTime := func() float64 {
		var took samples
		for range 15 {
			edits++
			taint := fmt.Sprintf("example.com/p0=v%d:PreferNoSchedule", edits)
			took = append(took, timed(func() {
				_, err := admin.WriteTeam("t0", teamRules(0)+"- {name: probe, nodeSelector: probe, taints: '"+taint+"'}", "")
				f.Must(err)
				for deadline := time.Now().Add(time.Minute); !gives(f.H, 0, taint); time.Sleep(5 * time.Millisecond) {
					require.False(b, time.Now().After(deadline), "the edit did not come into force")
				}
			}))
			time.Sleep(time.Second) // The leader plans every node anew.
		}
		return took.quantile(.5)
	}
	// Each weighing is of a new process, once it has planned every node.
	weigh := func() float64 {
		var all []float64
		for range 3 {
			f.serveAll("--backfill=false")
			all = append(all, f.memory("VmRSS"))
		}
		return slices.Sorted(slices.Values(all))[1]
	}

	f.use(rules(manyRules))
	alone := weigh()
	f.use(grants(1))
	fillTeams(f.H, 0, 1)
	withOne := editTime()
	f.use(grants(manyTeams))
	fillTeams(f.H, 1, manyTeams)
	withMany := editTime()
	note("medians: a team's edit is in force after %.0f ms with one team, and %.0f ms with 100", 1e3*withOne, 1e3*withMany)
	report("a team's edit, with 100 teams against one", withMany/withOne, 1.5)
	joined := weigh()
	note("resident: %.0f MiB with 1,000 rules in one policy, and %.0f MiB with them in 100 teams", alone, joined)
	report("memory, 100 teams against one policy", joined/alone, 1.1)
}

// BenchmarkFullTeams has 100 teams each use the whole of its share of rules and whens.
func BenchmarkFullTeams(b *testing.B) {
	f := newFleet(b)
	f.growTo(manyNodes)
	f.Must(f.Install())
	f.Serve("--backfill=false")
	f.use(grants(manyTeams))
	var last string
	for team := range manyTeams {
		text := "rules:\n"
		for i := range 50 {
			// Short terms take the most memory for their length.
			when := fmt.Sprintf("node.metadata.name=='%d-%d'", team, i%25) + strings.Repeat("||1<1", 10)
			text += fmt.Sprintf("- {name: r%d, nodeSelector: pool=p%d, taints: 'example.com/p%d=true:NoSchedule', when: \"%s\"}\n", i, team*rulesEach+i, team*rulesEach, when)
		}
		f.Kubectl("create", "namespace", fmt.Sprint("t", team))
		_, err := f.As("admin").WriteTeam(fmt.Sprint("t", team), text, harness.TeamHash(text))
		f.Must(err)
		last = harness.TeamHash(text)
	}
	f.AwaitText(last, f.Status)
	report("100 teams that use their whole shares: serve, peak MiB", f.memory("VmHWM"), chartLimit)
}
