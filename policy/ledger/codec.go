package ledger

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/taint"
)

// Version is the format that is written. Version 1 has only some of its fields, and is read in the same way.
// Unknown fields are kept, so a new field needs no new version.
const Version = 2

// Annotations are those that hold a ledger.
var Annotations = []string{names.Ledger, names.Protected, names.Guarded, names.Seal}

// Present reports whether there is any ledger in the annotations.
func Present(annotations map[string]string) bool { return !Same(annotations, nil) }

// Same reports whether two sets of annotations hold the same ledger.
func Same(a, b map[string]string) bool {
	return !slices.ContainsFunc(Annotations, func(key string) bool { return !SameAnnotation(a, b, key) })
}

// SameAnnotation tells an empty annotation from one that is absent.
func SameAnnotation(a, b map[string]string, key string) bool {
	x, inA := a[key]
	y, inB := b[key]
	return x == y && inA == inB
}

// document is the annotation's JSON.
type document[E, P any] struct {
	Stamp
	Initializing bool              `json:"initializing,omitzero"`
	Taints       map[string]E      `json:"taints,omitempty"`
	Labels       map[string]E      `json:"labels,omitempty"`
	Rules        map[string]P      `json:"rules,omitempty"`
	Absent       map[string]Absent `json:"absent,omitempty"`
	Unknown      jsontext.Value    `json:",embed"`
}

type storedEntry struct {
	Entry
	StoredRelease *Exception     `json:"release,omitempty"`
	Unknown       jsontext.Value `json:",embed"`
}

// Decode returns the ledger as it is written. One that cannot be read has no
// entries, and one that is too new has an entry for each protected taint.
func Decode(annotations map[string]string) Ledger {
	if !Present(annotations) {
		return Ledger{}
	}
	l, err := decodeDocument([]byte(annotations[names.Ledger]))
	if err != nil {
		return unreadable(err)
	}
	l.Guarded = annotations[names.Guarded]
	// The list is derived from the policy, so a broken one is just written again.
	var listed []string
	_ = json.Unmarshal([]byte(annotations[names.Protected]), &listed)
	for _, text := range listed {
		if id, err := parseID(text); err == nil {
			e := l.Entries[id]
			e.Protected = true
			l.Entries[id] = e
		}
	}
	return l
}

func unreadable(cause error) Ledger {
	return Ledger{Problem: fmt.Errorf("the ledger cannot be read, and is rebuilt: %w", cause)}
}

// parse leaves out each record that is malformed, and names it in bad, so that it spoils no other.
func parse(text []byte) (d document[*storedEntry, Record], bad []string, err error) {
	if json.Unmarshal(text, &d) == nil {
		return d, nil, nil
	}
	var raw document[jsontext.Value, jsontext.Value]
	if err := json.Unmarshal(text, &raw); err != nil {
		// A newer format may have changed any field but these.
		var stamp Stamp
		_ = json.Unmarshal(text, &stamp)
		return document[*storedEntry, Record]{Stamp: stamp}, nil, err
	}
	d = document[*storedEntry, Record]{
		Stamp: raw.Stamp, Initializing: raw.Initializing, Absent: raw.Absent, Unknown: raw.Unknown,
	}
	d.Taints = parseEach[*storedEntry](raw.Taints, &bad)
	d.Labels = parseEach[*storedEntry](raw.Labels, &bad)
	d.Rules = parseEach[Record](raw.Rules, &bad)
	return d, bad, nil
}

func parseEach[T any](records map[string]jsontext.Value, bad *[]string) map[string]T {
	all := map[string]T{}
	for key, raw := range records {
		var record T
		if json.Unmarshal(raw, &record) == nil {
			all[key] = record
		} else {
			*bad = append(*bad, key)
		}
	}
	return all
}

func decodeDocument(text []byte) (Ledger, error) {
	d, bad, err := parse(text)
	l := Ledger{Stamp: d.Stamp, Entries: make(map[taint.ID]Entry, len(d.Taints)+len(d.Labels))}
	switch {
	case d.Version > Version:
		l.Problem = ErrNewer
		return l, nil
	case err != nil:
		return l, errors.New("it is not the JSON that taintkeeper writes")
	case d.Version < 1:
		return l, errors.New("it has no version")
	}
	l.Initializing, l.unknown = d.Initializing, d.Unknown
	l.Rules, l.Absent = d.Rules, decodeAbsent(d.Absent)
	for key, stored := range d.Taints {
		if id, err := parseID(key); err != nil || !l.addEntry(id, stored) {
			bad = append(bad, key)
		}
	}
	for key, stored := range d.Labels {
		if !l.addEntry(taint.ID{Key: key}, stored) {
			bad = append(bad, key)
		}
	}
	if len(bad) > 0 {
		l.Problem = BadEntry(slices.Min(bad))
	}
	return l, nil
}

// BadEntry is the problem of a ledger whose entry or record under a key is malformed.
func BadEntry(key string) error {
	return fmt.Errorf("the ledger's entry for %.100q cannot be read, and is rebuilt", key)
}

func parseID(text string) (taint.ID, error) {
	key, effect, _ := strings.Cut(text, ":")
	if effect == "" || taint.Reserved(key) {
		return taint.ID{}, fmt.Errorf("%q is not a taint that a policy can name", text)
	}
	return taint.ID{Key: key, Effect: corev1.TaintEffect(effect)}, nil
}

// addEntry adds an entry, unless it could bring something invalid into a patch.
func (l *Ledger) addEntry(id taint.ID, stored *storedEntry) bool {
	if stored == nil || !slices.Contains([]Origin{Foreign, Added, Overrode, Adopted}, stored.Origin) {
		return false
	}
	if stored.Previous != "" && taint.CheckValue(stored.Previous) != nil {
		return false
	}
	e := stored.Entry
	e.unknown = stored.Unknown
	if release := stored.StoredRelease; release != nil {
		e.State, e.Release = Revalued, *release
		if release.Removed {
			e.State = Released
		}
	}
	l.Entries[id] = e
	return true
}

// decodeAbsent leaves out what could bring something invalid into a patch.
func decodeAbsent(stored map[string]Absent) (all map[taint.ID]Absent) {
	for key, a := range stored {
		t, err := taint.Parse(key)
		if err != nil || taint.Reserved(t.Key) || taint.CheckValue(a.Value) != nil {
			continue
		}
		if all == nil {
			all = map[taint.ID]Absent{}
		}
		all[taint.IDOf(t)] = a
	}
	return all
}

func encodeAbsent(all map[taint.ID]Absent) map[string]Absent {
	if len(all) == 0 {
		return nil
	}
	stored := map[string]Absent{}
	for id, a := range all {
		stored[id.String()] = a
	}
	return stored
}

// Encode returns the two annotations. protected is empty if no taint is.
func (l Ledger) Encode() (text, protected string) {
	d := document[*storedEntry, Record]{
		Stamp: l.Stamp, Initializing: l.Initializing,
		Taints: map[string]*storedEntry{}, Labels: map[string]*storedEntry{},
		Rules: l.Rules, Absent: encodeAbsent(l.Absent), Unknown: l.unknown,
	}
	var listed []taint.ID
	for id, e := range l.Entries {
		stored := &storedEntry{Entry: e, Unknown: e.unknown}
		if e.HasRelease() {
			stored.StoredRelease = new(e.Release)
			stored.StoredRelease.Removed = e.State == Released
		}
		if id.Effect == "" {
			d.Labels[id.Key] = stored
			continue
		}
		d.Taints[id.String()] = stored
		if e.Protected {
			listed = append(listed, id)
		}
	}
	if listed != nil {
		slices.SortFunc(listed, taint.Compare)
		texts := make([]string, len(listed))
		for i, id := range listed {
			texts[i] = id.String()
		}
		protected = marshal(&texts)
	}
	return marshal(&d), protected
}

func marshal(v any) string {
	// Only what was decoded, and strings, integers and times from the caller's clock, get here. None can fail.
	text, _ := json.Marshal(v, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	return string(text)
}
