package policy

import (
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"

	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
)

// DeclaredTaint is a taint that somebody asks for.
type DeclaredTaint struct {
	corev1.Taint
	// Once is propagation: OnInitialization.
	Once bool
}

// MarshalYAML writes the taint as kubectl does, unless it has a propagation.
func (t DeclaredTaint) MarshalYAML() (any, error) {
	if !t.Once {
		return taint.Text(t.Taint), nil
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

var taintFields = []string{"key", "value", "effect", "propagation", "timeAdded"}

// ReadTaints reads taints in any of the forms that people write: a list of texts
// or objects, one text with commas, or a map from key to [VALUE:]EFFECT. An
// entry that is invalid, repeated or reserved is reported and left out.
func ReadTaints(list yamldoc.Value) []DeclaredTaint { return ReadTaintsOf(list, nil) }

// ReadTaintsOf is ReadTaints for another system's list, in which a reserved taint is no mistake.
// It is left out all the same, and shown to reserved.
func ReadTaintsOf(list yamldoc.Value, reserved func(corev1.Taint)) []DeclaredTaint {
	r := taintReader{seen: map[taint.ID]bool{}, reserved: reserved}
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

// ReadTaint reads one entry of a list, as ReadTaints would.
func ReadTaint(item yamldoc.Value) []DeclaredTaint {
	r := taintReader{seen: map[taint.ID]bool{}}
	r.item(item)
	return r.taints
}

type taintReader struct {
	taints   []DeclaredTaint
	seen     map[taint.ID]bool
	reserved func(corev1.Taint)
}

func (r *taintReader) item(item yamldoc.Value) {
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
	_, err := taint.ParseEffect(text[strings.LastIndexByte(text, ':')+1:])
	return err == nil
}

func (r *taintReader) pair(pair yamldoc.Pair) {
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

func (r *taintReader) text(at yamldoc.Value, text string) {
	if t, err := taint.Parse(text); err != nil {
		at.Errorf("%v", err)
	} else {
		r.add(at, DeclaredTaint{Taint: t})
	}
}

func (r *taintReader) object(object yamldoc.Value) {
	var t DeclaredTaint
	sound := object.Sound(func() {
		fields := object.Fields(taintFields...)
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
		effect, err := taint.ParseEffect(fields["effect"].Text())
		t.Effect = effect
		check("key", taint.CheckKey(t.Key))
		check("value", taint.CheckValue(t.Value))
		check("effect", err)
	})
	if sound {
		r.add(object, t)
	}
}

func (r *taintReader) add(at yamldoc.Value, t DeclaredTaint) {
	id := taint.IDOf(t.Taint)
	switch {
	case taint.Reserved(t.Key) && r.reserved != nil:
		r.reserved(t.Taint)
	case taint.Reserved(t.Key):
		at.Errorf("taint %s belongs to %s, so a policy cannot declare it", plaintext.Quote(t.Key), taint.Owner(t.Key))
	case r.seen[id]:
		at.Errorf("taint %s is listed twice; a node can hold one key and effect only once",
			plaintext.Quote(id.String()))
	default:
		r.seen[id] = true
		r.taints = append(r.taints, t)
	}
}
