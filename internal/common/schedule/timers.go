package schedule

import "time"

type timer struct {
	at   time.Time
	node string
}

// timers is a heap with the earliest first.
type timers []timer

func (t timers) first() time.Time {
	if len(t) == 0 {
		return time.Time{}
	}
	return t[0].at
}

func (t timers) Len() int           { return len(t) }
func (t timers) Less(i, j int) bool { return t[i].at.Before(t[j].at) }
func (t timers) Swap(i, j int)      { t[i], t[j] = t[j], t[i] }
func (t *timers) Push(x any)        { *t = append(*t, x.(timer)) } //nolint:errcheck // Nothing else is pushed.

func (t *timers) Pop() any {
	*t = (*t)[:len(*t)-1]
	return nil
}
