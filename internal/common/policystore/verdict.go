package policystore

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/policy"
)

// An edit can be stored with no webhook to judge it, as in an outage. So a new policy comes
// into force at once only if it is confirmed, or undoes a recent edit. Any other
// is a candidate until a replica has judged it. Commands go by what the replicas have saved.

// ErrUnjudged is the problem while the policy ConfigMap holds a candidate.
var ErrUnjudged = errors.New("no replica has checked the edit yet")

// Verdict is a replica's judgement of a candidate. One that has reasons is the problem with the ConfigMap, and is stored in the status.
type Verdict struct {
	// Policy is the candidate's hash, and Revision the resourceVersion of its ConfigMap.
	Policy   string `json:"policy"`
	Revision uint64 `json:"revision"`
	// Reasons says why it must be confirmed.
	Reasons []string `json:"reasons"`
}

func (v *Verdict) Error() string {
	return "the edit needs confirming: " + strings.Join(v.Reasons, "; ")
}

func (v *Verdict) isOn(candidate *version) bool {
	return v != nil && v.Policy == candidate.policy.Hash && v.Revision == candidate.Revision
}

// refusalIn returns nil if the status has none.
func refusalIn(status *corev1.ConfigMap) *Verdict {
	var v Verdict
	if status == nil || json.Unmarshal([]byte(status.Data[keyRefusal]), &v) != nil || len(v.Reasons) == 0 {
		return nil
	}
	return &v
}

// refusalText is the reverse of refusalIn.
func refusalText(problem error) string {
	v, refused := errors.AsType[*Verdict](problem)
	if !refused {
		return ""
	}
	text, _ := json.Marshal(v) // Strings and numbers cannot fail to encode.
	return string(text)
}

// objection says why a valid policy may not replace the one in force, or returns nil.
func (d decision) objection(candidate *version) error {
	hash := candidate.policy.Hash
	if current := d.inForce(); current.Confirms(d.policy, hash) || current.Undoes(hash, time.Now()) {
		return nil
	}
	// Replicas can disagree about an edit that is on the line. If one puts it in force and saves it, all follow.
	for _, v := range []*Verdict{refusalIn(d.status), d.verdict} {
		switch {
		case !v.isOn(candidate):
		case len(v.Reasons) > 0:
			return v
		default:
			return nil
		}
	}
	return ErrUnjudged
}

// judging runs Options.Judge on one candidate at a time, so that the store goes on following the ConfigMaps meanwhile.
type judging struct {
	verdicts chan *Verdict
	group    *sync.WaitGroup

	current Verdict
	cancel  context.CancelFunc
}

// follow starts on the decision's candidate, if that is new, and gives up on any other.
func (j *judging) follow(ctx context.Context, d decision, judge func(context.Context, *policy.Policy, *policy.Policy) []string) {
	wanted := errors.Is(d.problem, ErrUnjudged) && judge != nil
	if wanted && j.current.isOn(d.candidate) {
		return
	}
	j.cancel()
	j.current = Verdict{}
	if !wanted {
		return
	}
	v := Verdict{Policy: d.candidate.policy.Hash, Revision: d.candidate.Revision}
	ctx, j.cancel = context.WithCancel(ctx)
	j.current = v
	j.group.Go(func() {
		v.Reasons = judge(ctx, d.candidate.policy, d.inForce())
		if ctx.Err() == nil {
			send(ctx, j.verdicts, &v)
		}
	})
}
