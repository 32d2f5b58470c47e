package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

// server is a collection of n nodes, whose lists and watches a test can spoil.
type server struct {
	n int
	// version is how far the latest resourceVersion is from 10.
	version int
	// page and watch, if set, may answer instead.
	page           func(context.Context, metav1.ListOptions) error
	watch          func() (watch.Interface, error)
	lists, watches []metav1.ListOptions
}

func (s *server) List(ctx context.Context, o metav1.ListOptions) (*corev1.NodeList, error) {
	s.lists = append(s.lists, o)
	if s.page != nil {
		if err := s.page(ctx, o); err != nil {
			return nil, err
		}
	}
	start, _ := strconv.Atoi(o.Continue)
	page := &corev1.NodeList{ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(10 + s.version)}, Items: make([]corev1.Node, min(s.n-start, int(o.Limit)))}
	for i := range page.Items {
		page.Items[i].Name = strconv.Itoa(start + i)
	}
	if end := start + len(page.Items); end < s.n {
		page.Continue = strconv.Itoa(end)
	}
	return page, nil
}

func (s *server) Watch(_ context.Context, o metav1.ListOptions) (watch.Interface, error) {
	s.watches = append(s.watches, o)
	if s.watch != nil {
		return s.watch()
	}
	return watch.NewFake(), nil
}

// begun returns how many lists were begun, leaving out the questions for a version.
func (s *server) begun() int {
	return len(slices.DeleteFunc(slices.Clone(s.lists), func(o metav1.ListOptions) bool { return o.Limit == 1 || o.Continue != "" }))
}

// followFor follows the server for a while of the bubble's time, and returns what the cache told.
func followFor(t *testing.T, s *server, d time.Duration) (heard []string) {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	defer cancel()
	var c *Cache[*corev1.Node]
	c = NewCache(Whole[corev1.Node], CacheOptions[*corev1.Node]{
		Open: Select(s, metav1.ListOptions{}).Open, Failed: func(err error) { heard = append(heard, err.Error()) },
		Changed: func(_, now **corev1.Node) {
			if now != nil {
				heard = append(heard, "put")
			} else if c.Err() == nil {
				heard = append(heard, fmt.Sprint("trusts ", len(slices.Collect(c.All))))
			}
		},
	})
	c.Run(ctx)
	return slices.Compact(heard)
}

func TestAPartialListIsNeverTheTruth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{n: 600}
		s.page = func(context.Context, metav1.ListOptions) error {
			if len(s.lists) == 2 {
				return apierrors.NewResourceExpired("expired")
			}
			return nil
		}
		require.Equal(t, []string{"expired", "trusts 600"}, followFor(t, s, time.Minute))
	})
}

func TestAListThatHangsIsReportedAndTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{n: 1}
		s.page = func(ctx context.Context, _ metav1.ListOptions) error {
			if len(s.lists) == 1 {
				<-ctx.Done()
			}
			return ctx.Err()
		}
		require.Equal(t, []string{"context deadline exceeded", "trusts 1"}, followFor(t, s, PageTimeout+2*time.Second))
	})
}

func TestAWatchThatIsTurnedAwayIsBackedOffAndResumedWithoutAList(t *testing.T) {
	for name, failure := range map[string]func() (watch.Interface, error){
		"refused":        func() (watch.Interface, error) { return nil, apierrors.NewTooManyRequests("busy", 1) },
		"closed at once": func() (watch.Interface, error) { return watch.NewEmptyWatch(), nil }, //nolint:unparam // The table fixes the signature.
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, back := &server{n: 1}, time.Now().Add(time.Minute)
				s.watch = func() (watch.Interface, error) {
					w := watch.NewFakeWithChanSize(1, false)
					if len(s.watches) == 1 {
						s.version++
						w.Modify(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "0", ResourceVersion: "11"}})
						w.Stop()
					} else if time.Now().Before(back) {
						return failure()
					}
					return w, nil
				}
				heard := followFor(t, s, time.Minute+7*time.Second)
				require.Equal(t, []string{"trusts 1", "put"}, heard[:2])
				require.Equal(t, "trusts 1", heard[len(heard)-1])
				require.Equal(t, 1, s.begun())
				require.Less(t, len(s.watches), 25)
				require.Equal(t, "11", s.watches[len(s.watches)-1].ResourceVersion)
			})
		})
	}
}

func TestAWatchIsTrustedForOnePeriod(t *testing.T) {
	endInTime := func(w *watch.FakeWatcher) { time.AfterFunc(time.Minute, w.Stop) }
	for name, c := range map[string]struct {
		first func(*server, *watch.FakeWatcher) error
		why   string
	}{
		"the API server ends it": {func(_ *server, w *watch.FakeWatcher) error { endInTime(w); return nil }, ""},
		"it has expired": {func(_ *server, w *watch.FakeWatcher) error {
			w.Error(new(apierrors.NewResourceExpired("expired").Status()))
			return nil
		}, "expired"},
		"it is cut off":                  {func(*server, *watch.FakeWatcher) error { return nil }, errSilent.Error()},
		"etcd is restored":               {func(s *server, w *watch.FakeWatcher) error { s.version--; endInTime(w); return nil }, ErrWentBack.Error()},
		"the API server is out of reach": {func(*server, *watch.FakeWatcher) error { return errors.New("no route") }, "no route"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &server{n: 1}
				s.watch = func() (watch.Interface, error) {
					w := watch.NewFakeWithChanSize(1, false)
					if len(s.watches) > 1 {
						return w, nil
					}
					s.n = 2
					return w, c.first(s, w)
				}
				want := []string{"trusts 1"}
				if c.why != "" {
					want = append(want, "watching: "+c.why, "trusts 2")
				}
				limit := time.Minute + time.Second
				if c.why == errSilent.Error() {
					limit += watchSlack
				}
				require.Equal(t, want, followFor(t, s, limit))
				require.EqualValues(t, 60, *s.watches[0].TimeoutSeconds)
			})
		})
	}
}
