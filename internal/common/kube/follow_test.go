package kube

import (
	"context"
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
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// server is a collection of n nodes, whose lists and watches a test can spoil.
type server struct {
	n int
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
	page := &corev1.NodeList{ListMeta: metav1.ListMeta{ResourceVersion: "10"}, Items: make([]corev1.Node, min(s.n-start, int(o.Limit)))}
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

type diary []string

func (d *diary) Trim(runtime.Object) int { return 0 }
func (d *diary) Replace(all []int)       { *d = append(*d, fmt.Sprint("listed ", len(all))) }
func (d *diary) Put(int)                 { *d = append(*d, "put") }
func (d *diary) Delete(int)              { *d = append(*d, "deleted") }
func (d *diary) Health(err error)        { *d = append(*d, fmt.Sprint(err)) }

// followFor follows the server for a while of the bubble's time, and returns what the mirror heard.
func followFor(t *testing.T, s *server, d time.Duration) []string {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	defer cancel()
	var heard diary
	Follow(ctx, s, metav1.ListOptions{}, &heard)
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
		require.Equal(t, []string{"expired", "listed 600", "<nil>"}, followFor(t, s, time.Minute))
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
		require.Equal(t, []string{"context deadline exceeded", "listed 1", "<nil>"}, followFor(t, s, PageTimeout+2*time.Second))
	})
}

func TestAFailingWatchIsBackedOffAndResumedWithoutAList(t *testing.T) {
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
						w.Modify(&corev1.Node{ObjectMeta: metav1.ObjectMeta{ResourceVersion: "11"}})
						w.Stop()
					} else if time.Now().Before(back) {
						return failure()
					}
					return w, nil
				}
				heard := followFor(t, s, time.Minute+7*time.Second)
				require.Equal(t, []string{"listed 1", "put"}, heard[:2])
				require.Equal(t, "<nil>", heard[len(heard)-1])
				require.Len(t, s.lists, 1)
				require.Less(t, len(s.watches), 25)
				require.Equal(t, "11", s.watches[len(s.watches)-1].ResourceVersion)
			})
		})
	}
}

func TestAWatchThatCannotBeResumedListsAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &server{n: 1}
		s.watch = func() (watch.Interface, error) {
			w := watch.NewFakeWithChanSize(1, false)
			if len(s.watches) == 1 {
				w.Error(new(apierrors.NewResourceExpired("expired").Status()))
			}
			return w, nil
		}
		require.Equal(t, []string{"listed 1", "watching: expired", "listed 1", "<nil>"}, followFor(t, s, time.Minute))
	})
}
