package admissionpolicy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"github.com/taintkeeper/taintkeeper/internal/admissionpolicy/tolerations"
	"github.com/taintkeeper/taintkeeper/internal/cluster/kube"
	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/policy"
)

const (
	// classPeriod is how often the RuntimeClasses are looked at.
	classPeriod = 3 * time.Second
	// retryPeriod is how soon a write that failed is repeated.
	retryPeriod = time.Second
)

// Syncer keeps the admission policies in line with the policy in force.
// Every replica runs one, so an edit needs no leader.
type Syncer struct {
	Cluster kube.Cluster
	Log     *slog.Logger
	Policy  func() *policy.Policy
	Own     func() *corev1.PodSpec
	// IsCurrent asks the API server whether a policy is the latest.
	// It keeps a replica that is behind from undoing another's write.
	IsCurrent func(context.Context, *policy.Policy) (bool, error)
	// Wake must be raised when Policy or Own has changed.
	// GateChanged is raised whenever the gate is seen to be written or deleted.
	Wake, GateChanged kube.Signal

	settings atomic.Pointer[Settings]
	// problems holds an error, or nil, by the name of an admission policy, and under "" for the settings.
	problems sync.Map
}

// Problems says why the admission policies are not up to date.
func (k *Syncer) Problems() (all []error) {
	for _, name := range []string{"", names.Birth, names.Gate, names.TolerationPolicy, names.TolerationWarnings} {
		problem, _ := k.problems.Load(name)
		if err, ok := problem.(error); ok {
			all = append(all, err)
		}
	}
	if s := k.settings.Load(); s != nil && !s.Tolerations && len(k.Policy().Restrictions()) > 0 {
		all = append(all, ErrNotEnforced)
	}
	return all
}

// Run returns when ctx ends.
func (k *Syncer) Run(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() { k.followSettings(ctx) })
	client := dynamic.NewForConfigOrDie(k.Cluster.Config) // That config has made a client before.
	var objects []*object
	follow := func(name, kind, resource string) {
		o := &object{
			name: name, kind: kind, client: client.Resource(admissionv1.SchemeGroupVersion.WithResource(resource)),
		}
		objects = append(objects, o)
		group.Go(func() { k.follow(ctx, o) })
	}
	follow(names.Birth, "MutatingAdmissionPolicy", "mutatingadmissionpolicies")
	for _, name := range []string{names.Gate, names.TolerationPolicy, names.TolerationWarnings} {
		follow(name, "ValidatingAdmissionPolicy", "validatingadmissionpolicies")
	}

	// Whatever keeps undoing a write, such as a replica of another release, must not draw this one into a tight loop.
	writes := rate.NewLimiter(2, 5)
	var generator generator
	for k.Wake.Wait(ctx, classPeriod) {
		in := inputs{k.Policy(), k.settings.Load(), k.Own()}
		if in.Policy.ID == "" || in.Settings == nil { // With no policy known, they stay as they are.
			continue
		}
		generator.update(ctx, k.Cluster, in, objects)
		due := slices.DeleteFunc(slices.Clone(objects), func(o *object) bool {
			hasTeamsRules := o.name == names.Birth || o.name == names.Gate
			waitsForATeam := hasTeamsRules && len(in.Policy.LostTeams()) > 0
			return waitsForATeam || k.isSettled(o)
		})
		if len(due) == 0 || writes.Wait(ctx) != nil {
			continue
		}
		if !k.writeAll(ctx, in.Policy, due) {
			kube.Sleep(ctx, retryPeriod)
		}
		k.Wake.Raise() // Some may still be due.
	}
}

func (k *Syncer) followSettings(ctx context.Context) {
	logFailure := kube.LogFailures(k.Log,
		"cannot read the chart's settings, so the admission policies stay as they are")
	note := func(err error) {
		logFailure(err)
		if err != nil {
			err = fmt.Errorf("the admission policies are not kept up to date: %w", err)
		}
		k.problems.Store("", err)
	}
	kube.FollowOne(ctx, k.Cluster.RbacV1().ClusterRoles(), names.App, func(role *rbacv1.ClusterRole) {
		settings, err := settingsIn(role)
		k.settings.Store(settings)
		k.Wake.Raise()
		note(err)
	}, func(err error) {
		if k.settings.Load() == nil {
			note(err)
		}
	})
}

func (k *Syncer) follow(ctx context.Context, o *object) {
	logFailure := kube.LogFailures(k.Log, "cannot watch the admission policy "+o.name)
	kube.FollowOne(ctx, o.client, o.name, func(stored *unstructured.Unstructured) {
		o.stored.Store(&stored)
		k.Wake.Raise()
		if o.name == names.Gate {
			k.GateChanged.Raise()
		}
	}, func(err error) {
		if !apierrors.IsNotFound(err) { // Before Kubernetes 1.36 there is no MutatingAdmissionPolicy.
			logFailure(err)
		}
	})
}

// generator remembers what the objects were last generated from.
type generator struct {
	from        inputs
	classes     tolerations.Classes
	classesRead time.Time
	restricts   bool
}

// update sets what is wanted of each object, if anything that decides it has changed.
func (g *generator) update(ctx context.Context, cluster kube.Cluster, in inputs, objects []*object) {
	changed := g.from.Policy == nil || g.from.Policy.ID != in.Policy.ID ||
		g.from.Settings != in.Settings || g.from.Own != in.Own
	if changed {
		g.restricts = in.Settings.Tolerations && len(in.Policy.Restrictions()) > 0
	}
	g.from = in
	if g.restricts && time.Since(g.classesRead) > classPeriod {
		reading, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		// They matter only to warnings, so the restrictions are enforced even if they cannot be read.
		classes, err := tolerations.ReadClasses(reading, cluster)
		if err == nil && !equality.Semantic.DeepEqual(classes, g.classes) {
			g.classes, changed = classes, true
		}
		g.classesRead = time.Now()
	}
	if !changed {
		return
	}
	generated := generate(in, g.classes)
	for _, o := range objects {
		o.want(generated[o.name], in.Settings)
	}
}

// isSettled reports whether an object needs no write, or has yet to be read.
func (k *Syncer) isSettled(o *object) bool {
	seen := o.stored.Load()
	if seen == nil || seen == o.settled {
		return true
	}
	if !o.isAsWanted(*seen) {
		return false
	}
	o.settled = seen
	k.problems.Delete(o.name)
	return true
}

// writeAll writes the objects side by side, so that one which is slow or refused delays no other.
// It reports whether none failed.
func (k *Syncer) writeAll(ctx context.Context, p *policy.Policy, due []*object) bool {
	ctx, cancel := context.WithTimeout(ctx, kube.PageTimeout)
	defer cancel()
	var failed atomic.Bool
	// They are read first, so a write fails if another replica has since stored a later policy's.
	due = slices.DeleteFunc(due, func(o *object) bool {
		err := o.read(ctx)
		if err != nil {
			failed.Store(true)
			k.fail(o, err)
		}
		return err != nil
	})
	if current, err := k.IsCurrent(ctx, p); !current {
		return err == nil
	}
	var group sync.WaitGroup
	for _, o := range due {
		group.Go(func() {
			switch err := o.write(ctx); {
			case err == nil:
				k.problems.Delete(o.name)
			case apierrors.IsConflict(err), apierrors.IsNotFound(err): // Another replica got there first.
			default:
				failed.Store(true)
				k.fail(o, err)
			}
		})
	}
	group.Wait()
	return !failed.Load()
}

func (k *Syncer) fail(o *object, err error) {
	if errors.Is(err, context.Canceled) {
		return
	}
	known, _ := k.problems.Swap(o.name, fmt.Errorf("the admission policy %s is not up to date: %w", o.name, err))
	if known == nil {
		k.Log.Error("cannot write an admission policy; retrying",
			"name", o.name, "error", plaintext.Clip(err.Error(), 1000))
	}
}
