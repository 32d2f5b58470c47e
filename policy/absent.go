package policy

import (
	"slices"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
)

// KeepsOff reports whether the rule's absent covers a taint.
func (r *Rule) KeepsOff(m Mark) bool { return !IsLabel(m) && covers(r.Absent, taint.Pattern(m)) }

// readAbsent needs the rule's own taints to have been read.
func readAbsent(r *Rule, f fields) {
	v := f["absent"]
	if !v.Exists() {
		return
	}
	sound := v.Sound(func() {
		EachPattern(v, func(item yamldoc.Value, p taint.Pattern) {
			if taint.Reserved(p.Key) {
				item.Errorf("taint %s belongs to %s, so a policy cannot keep it off", plaintext.Quote(p.Key), taint.Owner(p.Key))
			}
			if i := slices.IndexFunc(r.Wants, func(w Want) bool { return !IsLabel(w.Mark) && p.Matches(w.Mark) }); i >= 0 {
				item.Errorf("absent names %s, which %s itself gives", r.Wants[i].Mark, r.Clause)
			}
			r.Absent = append(r.Absent, p)
		})
	})
	if sound && len(r.Absent) == 0 {
		v.Errorf("absent is empty; list taints as KEY or KEY:EFFECT, or delete the field")
	}
	if r.Existing == Keep && len(r.Wants) == 0 && !r.Source.carriesMarks() {
		f["existing"].Errorf("existing: Keep has no effect on absent, which takes off the taints that are there too")
	}
}
