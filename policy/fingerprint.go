package policy

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
)

// fingerprint returns a Fingerprint that no earlier rule has.
//
// Ledgers store it, so the text that is hashed must never change: every wait in every cluster would
// begin anew. A new field may join the text only where it is set.
func (ps *parser) fingerprint(r *Rule, when string) string {
	var marks []string
	for _, w := range r.Wants {
		marks = append(marks, w.Mark.String())
	}
	slices.Sort(marks)
	s := ptr.Deref(r.Source, Source{})
	source := []string{s.APIVersion, s.Kind, s.Namespace, s.Selector, s.KubeconfigSecret, s.KubeconfigKey, s.NodeNameFrom, s.ProviderIDFrom, s.TaintsFrom, s.LabelsFrom}
	spaced := func(words []string) string { return strings.Join(words, " ") }

	// A when counts by its words, so that folding a long one anew is no edit.
	text := fmt.Sprintf("%s [%s] {%s} [%s] [%s]",
		labels.NewSelector().Add(r.Selector...), spaced(r.Names), spaced(source), spaced(strings.Fields(when)), spaced(marks))
	// Rules that are not Timed are numbered separately, so that adding one changes no timed rule's ledger key.
	if !r.Timed {
		text += " by default"
	}
	if ps.team != "" {
		text += " of " + ps.team
	}
	ps.alike[text]++
	digest := sha256.Sum256([]byte(text + strconv.Itoa(ps.alike[text])))
	return hex.EncodeToString(digest[:6])
}
