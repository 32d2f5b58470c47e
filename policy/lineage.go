package policy

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/names"
)

// UndoPeriod is how long after an edit a return to the policy before it needs no confirming.
const UndoPeriod = time.Hour

// Lineage is how a policy came into force, which decides what the next edit needs.
// Earlier releases stored it in this form.
type Lineage struct {
	// Previous is the hash of the policy before this one, if that is known, and Since is when this one replaced it.
	Previous string    `json:"previous,omitempty"`
	Since    time.Time `json:"since,omitzero"`
	// Spent lists the hashes that have stood in the confirm annotation since their policies were last in force.
	// Tracked is false in what earlier releases stored, which lacks that list.
	Spent   string `json:"spent,omitempty"`
	Tracked bool   `json:"tracked,omitempty"`
	// Lost is set, and nothing else, if the record of the policy in force has been lost.
	// It lists the hashes that the policy may have had.
	Lost string `json:"-"`
}

// After returns the same policy with a Lineage.
func (p Policy) After(l Lineage) *Policy {
	p.Lineage = l
	return &p
}

// Seeing returns the policy's Lineage once a version of its ConfigMap is stored. That may be nil.
func (p *Policy) Seeing(configMap *corev1.ConfigMap) Lineage {
	var spent []string
	for _, hash := range confirmations(configMap) {
		stoodThere := occurrences(spent, hash) < strings.Count(p.Spent, hash)
		mayHaveStoodThere := !p.Tracked && p.Previous != "" && hash != Hash(Files(configMap))
		if hash == p.Hash || stoodThere || mayHaveStoodThere {
			spent = append(spent, hash)
		}
	}
	return Lineage{Previous: p.Previous, Since: p.Since, Spent: strings.Join(spent, ","), Tracked: true}
}

// ReplacedBy returns the edited policy as it comes into force from a ConfigMap.
func (p *Policy) ReplacedBy(edited *Policy, configMap *corev1.ConfigMap, now time.Time) *Policy {
	edited = edited.After(Lineage{Previous: p.Hash, Since: now, Spent: p.Seeing(configMap).Spent, Tracked: true})
	return edited.After(edited.Seeing(configMap))
}

// Undoes reports whether an edit to the policy with this hash takes back a
// recent edit, or a loss, and so needs no confirming.
func (l Lineage) Undoes(hash string, now time.Time) bool {
	takesBack := hash == l.Previous && now.Sub(l.Since) < UndoPeriod
	return takesBack || l.WasLost(hash)
}

// WasLost reports whether the policy with this hash was in force when its record was lost.
func (l Lineage) WasLost(hash string) bool {
	return l.Lost != "" && slices.Contains(strings.Split(l.Lost, ","), hash)
}

// Confirms reports whether a ConfigMap, which may be nil, confirms an edit of this policy to the one with the hash.
func (p *Policy) Confirms(configMap *corev1.ConfigMap, hash string) bool {
	return occurrences(confirmations(configMap), hash) > strings.Count(p.Seeing(configMap).Spent, hash)
}

// Confirmation returns a value of the confirm annotation that confirms a hash. A spent hash has to be listed once more.
func (l Lineage) Confirmation(hash string) string {
	return strings.Repeat(hash+",", strings.Count(l.Spent, hash)) + hash
}

// maxConfirmations bounds what an annotation can add to a stored Lineage. The last ones count.
const maxConfirmations = 200

func confirmations(configMap *corev1.ConfigMap) (hashes []string) {
	if configMap == nil {
		return nil
	}
	hashes = Hashes(configMap.Annotations[names.Confirm])
	return hashes[max(len(hashes)-maxConfirmations, 0):]
}

// Hashes returns the hashes in a list that has commas between them. It passes over anything else.
func Hashes(list string) (hashes []string) {
	for item := range strings.SplitSeq(list, ",") {
		if hash := strings.TrimSpace(item); len(hash) == hashLength {
			hashes = append(hashes, hash)
		}
	}
	return hashes
}

func occurrences(hashes []string, hash string) int {
	return len(slices.DeleteFunc(slices.Clone(hashes), func(other string) bool { return other != hash }))
}
