package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/taint"
)

// ledgerVersion rises only with a change that an older binary must not rewrite.
const ledgerVersion = 1

var ledgerAnnotations = []string{names.Ledger, names.Protected, names.Seal}

var errNewerLedger = errors.New("the ledger was written by a newer taintkeeper, and is left as it is")

// origin says how a mark came to be ours, and so what happens when its rule ends.
type origin string

const (
	originOthers   origin = ""         // not ours: it stays
	originAdded    origin = "added"    // it goes
	originOverrode origin = "overrode" // Previous comes back
	originAdopted  origin = "adopted"  // it goes, but selection still sees Previous
)

// entry is the ledger's record of one mark.
type entry struct {
	// Value is the mark's value as the mutating webhook last left it.
	Value    string `json:"value,omitempty"`
	Rule     string `json:"rule,omitempty"`
	Origin   origin `json:"origin,omitempty"`
	Previous string `json:"previous,omitempty"`
	// Matched holds a witness for each selector that has a say in the mark.
	Matched []witness `json:"matched,omitempty"`
	// Once: an OnInitialization rule has given it, so it is not given again, nor removed.
	Once bool `json:"once,omitzero"`
	// Sourced: it came from a source object, not from the rule's own text.
	Sourced bool `json:"sourced,omitzero"`
	// Dormant: its rule has been switched to Warn.
	Dormant bool `json:"dormant,omitzero"`
	// Evicted: backfill gave this NoExecute taint to a running node.
	Evicted bool     `json:"evicted,omitzero"`
	Release *release `json:"release,omitempty"`

	// protected is stored as the annotation that the lock reads.
	protected bool
}

type release struct {
	By string    `json:"by"`
	At time.Time `json:"at"`
	// Removed tells a removal from a change of value.
	Removed bool `json:"removed,omitzero"`
}

// removed reports whether the entry stands for a taint that was released by removal.
func (e entry) removed() bool { return e.Release != nil && e.Release.Removed }

// disowned returns the entry without any hold on its mark.
func (e entry) disowned() entry {
	return entry{Value: e.Value, Rule: e.Rule, Matched: e.Matched, Once: e.Once, protected: e.protected}
}

// stamp says where and under which policy a ledger was written. A new stamp is
// no reason to write a node.
type stamp struct {
	// Node is the Node's UID. At creation there is none yet, so it is the name, and
	// Born, the Unix time, tells this Node from a later one of that name.
	Node     string `json:"node"`
	Born     int64  `json:"born,omitzero"`
	Revision uint64 `json:"revision,omitzero"`
}

// birthSlack covers the rest of a create's admission, and some clock skew. A
// ledger that misses it is only stamped anew.
const birthSlack = 3

func (st stamp) bearsUID(node *corev1.Node) bool { return st.Node != "" && st.Node == string(node.UID) }

func (st stamp) isFor(node *corev1.Node) bool {
	return st.bearsUID(node) || st.Node == node.Name && node.CreationTimestamp.Unix() <= st.Born+birthSlack
}

// ledger is what taintkeeper knows of a node that the node itself does not show.
type ledger struct {
	stamp        stamp
	initializing bool
	entries      map[mark]entry
	// own is whether the node holds a readable ledger that was written for it.
	own bool
	// problem is why the stored ledger could not be used.
	problem error
}

type ledgerDocument struct {
	Version int `json:"version"`
	stamp
	Initializing bool             `json:"initializing,omitzero"`
	Taints       map[string]entry `json:"taints,omitempty"`
	Labels       map[string]entry `json:"labels,omitempty"`
}

func hasLedger(annotations map[string]string) bool {
	return !sameLedger(annotations, nil)
}

func sameLedger(a, b map[string]string) bool {
	return !slices.ContainsFunc(ledgerAnnotations, func(key string) bool { return !sameAnnotation(a, b, key) })
}

func sameAnnotation(a, b map[string]string, key string) bool {
	x, inA := a[key]
	y, inB := b[key]
	return x == y && inA == inB
}

// decodeLedger returns the ledger as it is written. One that cannot be read has
// no entries; one that is too new has an entry for each protected taint.
func decodeLedger(annotations map[string]string) ledger {
	l := ledger{entries: map[mark]entry{}}
	if !hasLedger(annotations) {
		return l
	}
	if err := l.decodeEntries([]byte(annotations[names.Ledger])); errors.Is(err, errNewerLedger) {
		l.problem = err
	} else if err != nil {
		return unreadable(err)
	}
	// The list is derived from the policy, so a broken one is just written again.
	var listed []string
	_ = json.Unmarshal([]byte(annotations[names.Protected]), &listed)
	for _, text := range listed {
		if m, err := taintMark(text); err == nil {
			e := l.entries[m]
			e.protected = true
			l.entries[m] = e
		}
	}
	return l
}

func unreadable(cause error) ledger {
	return ledger{entries: map[mark]entry{}, problem: fmt.Errorf("the ledger cannot be read, and is rebuilt: %w", cause)}
}

func (l *ledger) decodeEntries(text []byte) error {
	var document ledgerDocument
	err := json.Unmarshal(text, &document)
	if err != nil {
		// A newer format may have changed any field but the version and the stamp.
		var header struct {
			Version int `json:"version"`
			stamp
		}
		_ = json.Unmarshal(text, &header)
		document.Version, document.stamp = header.Version, header.stamp
	}
	l.stamp = document.stamp
	switch {
	case document.Version > ledgerVersion:
		return errNewerLedger
	case err != nil:
		return errors.New("it is not the JSON that taintkeeper writes")
	case document.Version != ledgerVersion:
		return errors.New("it has no version")
	}
	l.initializing = document.Initializing
	for text, e := range document.Taints {
		m, err := taintMark(text)
		if err := cmp.Or(err, e.check()); err != nil {
			return err
		}
		l.entries[m] = e
	}
	for key, e := range document.Labels {
		if err := e.check(); err != nil {
			return err
		}
		l.entries[mark{Key: key}] = e
	}
	return nil
}

func taintMark(text string) (mark, error) {
	key, effect, _ := strings.Cut(text, ":")
	if effect == "" || taint.Reserved(key) {
		return mark{}, fmt.Errorf("%q is not a taint that a policy can name", text)
	}
	return mark{Key: key, Effect: corev1.TaintEffect(effect)}, nil
}

// check makes sure that nothing invalid can reach a patch from a ledger.
func (e entry) check() error {
	if !slices.Contains([]origin{originOthers, originAdded, originOverrode, originAdopted}, e.Origin) {
		return fmt.Errorf("unknown origin %q", e.Origin)
	}
	if e.Previous == "" {
		return nil
	}
	return taint.CheckValue(e.Previous)
}

// readLedger returns as much of a stored node's ledger as the node bears out.
// The rest was outdated by a write that no webhook saw, or was brought along by
// a node that registered during an outage.
func readLedger(node *corev1.Node) ledger {
	l := decodeLedger(node.Annotations)
	if errors.Is(l.problem, errNewerLedger) && !l.stamp.isFor(node) {
		l = unreadable(errors.New("it is in an unknown format, and was not written for this node"))
	}
	l.own = l.problem == nil && l.stamp.isFor(node)
	// Nodes and the policy share one sequence of revisions, so no true revision is past the node's.
	if version, _ := strconv.ParseUint(node.ResourceVersion, 10, 64); !l.own || l.stamp.Revision > version {
		l.stamp.Revision = 0
	}
	if l.own {
		l.initializing = l.initializing && taint.Starting(node.Spec.Taints)
	} else {
		l.initializing = taint.Starting(node.Spec.Taints)
	}
	for m, e := range l.entries {
		value, present := marksOf(node).get(m)
		if !l.stamp.bearsUID(node) {
			e.Release = nil
		}
		switch {
		case present && e.removed(): // Someone has put it back.
			e.Release, e.Value = nil, value
		case present && value != e.Value && isLabel(m): // Somebody else now sets it.
			e = entry{Value: value}
		case present && value != e.Value: // It is still the same taint.
			e.Release, e.Value = nil, value
		case present || e.removed():
		case e.Once && l.own && l.initializing:
			e = entry{Once: true}
		default:
			delete(l.entries, m)
			continue
		}
		l.entries[m] = e
	}
	return l
}

// encode returns the two annotations. protected is empty if no taint is.
func (l *ledger) encode() (document, protected string) {
	d := ledgerDocument{Version: ledgerVersion, stamp: l.stamp, Initializing: l.initializing,
		Taints: map[string]entry{}, Labels: map[string]entry{}}
	var listed []string
	for _, m := range slices.SortedFunc(maps.Keys(l.entries), taint.Compare) {
		if isLabel(m) {
			d.Labels[m.Key] = l.entries[m]
			continue
		}
		d.Taints[m.String()] = l.entries[m]
		if l.entries[m].protected {
			listed = append(listed, m.String())
		}
	}
	if listed != nil {
		protected = marshal(listed)
	}
	return marshal(d), protected
}

func marshal(v any) string {
	// Only strings, booleans, integers and times from the caller's clock get here, and none can fail.
	text, _ := json.Marshal(v, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	return string(text)
}
