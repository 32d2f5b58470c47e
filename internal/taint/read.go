package taint

import (
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/input/yamldoc"
)

// Declared is a taint that somebody asks for.
type Declared struct {
	corev1.Taint
	// Once is propagation: OnInitialization.
	Once bool
}

// MarshalYAML writes the taint as kubectl does, unless it has a propagation.
func (t Declared) MarshalYAML() (any, error) {
	if !t.Once {
		return Text(t.Taint), nil
	}
	var node yaml.Node
	err := node.Encode(struct {
		Key         string
		Value       string `yaml:",omitempty"`
		Effect      string
		Propagation string
	}{t.Key, t.Value, string(t.Effect), "OnInitialization"})
	node.Style = yaml.FlowStyle
	return &node, err
}

var objectFields = []string{"key", "value", "effect", "propagation", "timeAdded"}

// ReadList reads taints in any of the forms that people write: a list of texts
// or objects, one text with commas, or a map from key to [VALUE:]EFFECT. An
// entry that is invalid, repeated or reserved is reported and left out.
func ReadList(list yamldoc.Value) []Declared { return ReadListOf(list, nil) }

// ReadListOf is ReadList for another system's list, in which a reserved taint is no mistake.
// It is left out all the same, and shown to reserved.
func ReadListOf(list yamldoc.Value, reserved func(corev1.Taint)) []Declared {
	r := listReader{seen: map[ID]bool{}, reserved: reserved}
	switch {
	case list.IsMap() && list.Get("key").Exists() && list.Get("effect").Exists():
		r.object(list)
	case list.IsMap():
		for _, pair := range list.Pairs() {
			r.pair(pair)
		}
	default:
		for _, item := range list.Items() {
			r.item(item)
		}
	}
	return r.taints
}

// ReadItem reads one entry of a list, as ReadList would.
func ReadItem(item yamldoc.Value) []Declared {
	r := listReader{seen: map[ID]bool{}}
	r.item(item)
	return r.taints
}

type listReader struct {
	taints   []Declared
	seen     map[ID]bool
	reserved func(corev1.Taint)
}

func (r *listReader) item(item yamldoc.Value) {
	if item.IsMap() {
		// YAML reads the list item `a=b: NoSchedule`, with its space, as a mapping.
		if pairs := item.Pairs(); len(pairs) == 1 && pairs[0].Name != "effect" && endsInEffect(pairs[0].Value) {
			r.pair(pairs[0])
		} else {
			r.object(item)
		}
		return
	}
	var text string
	if !item.Sound(func() { text = item.Text() }) {
		return
	}
	parts := strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == '\n' })
	empty := true
	for _, part := range parts {
		if strings.TrimSpace(part) != "" {
			empty = false
			r.text(item, part)
		}
	}
	if empty {
		item.Errorf("empty taint; write KEY[=VALUE]:EFFECT")
	}
}

func endsInEffect(value yamldoc.Value) bool {
	if !value.IsScalar() {
		return false
	}
	text := value.Text()
	_, err := ParseEffect(text[strings.LastIndexByte(text, ':')+1:])
	return err == nil
}

func (r *listReader) pair(pair yamldoc.Pair) {
	var rest string
	if !pair.Value.Sound(func() { rest = pair.Value.Text() }) {
		return
	}
	switch {
	case rest == "":
		r.text(pair.Key, pair.Name)
	case strings.Contains(rest, ":"):
		r.text(pair.Key, pair.Name+"="+rest)
	default:
		r.text(pair.Key, pair.Name+":"+rest)
	}
}

func (r *listReader) text(at yamldoc.Value, text string) {
	if t, err := Parse(text); err != nil {
		at.Errorf("%v", err)
	} else {
		r.add(at, Declared{Taint: t})
	}
}

func (r *listReader) object(object yamldoc.Value) {
	var t Declared
	sound := object.Sound(func() {
		fields := object.Fields(objectFields...)
		check := func(name string, err error) {
			switch {
			case err == nil:
			case fields[name].Exists():
				fields[name].Errorf("%v", err)
			default:
				object.Errorf("the taint has no %s", name)
			}
		}
		t.Key = strings.TrimSpace(fields["key"].Text())
		t.Value = strings.TrimSpace(fields["value"].Text())
		t.Once = fields["propagation"].OneOf("Always", "OnInitialization") == "OnInitialization"
		effect, err := ParseEffect(fields["effect"].Text())
		t.Effect = effect
		check("key", CheckKey(t.Key))
		check("value", CheckValue(t.Value))
		check("effect", err)
	})
	if sound {
		r.add(object, t)
	}
}

func (r *listReader) add(at yamldoc.Value, t Declared) {
	id := IDOf(t.Taint)
	switch {
	case Reserved(t.Key) && r.reserved != nil:
		r.reserved(t.Taint)
	case Reserved(t.Key):
		at.Errorf("taint %s belongs to %s, so a policy cannot declare it", yamldoc.Quote(t.Key), Owner(t.Key))
	case r.seen[id]:
		at.Errorf("taint %s is listed twice; a node can hold one key and effect only once", yamldoc.Quote(id.String()))
	default:
		r.seen[id] = true
		r.taints = append(r.taints, t)
	}
}
