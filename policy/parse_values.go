package policy

import (
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/taintkeeper/taintkeeper/internal/names"
	"github.com/taintkeeper/taintkeeper/internal/taint"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
	"github.com/taintkeeper/taintkeeper/internal/text/times"
	"github.com/taintkeeper/taintkeeper/internal/text/yamldoc"
)

// EachText visits the entries of a list, or of one text with commas.
func EachText(list yamldoc.Value, visit func(yamldoc.Value, string)) {
	for _, item := range list.Items() {
		var text string
		if !item.Sound(func() { text = strings.Trim(item.Text(), ", \t\n") }) {
			continue
		}
		for part := range strings.SplitSeq(text, ",") {
			visit(item, strings.TrimSpace(part))
		}
	}
}

// EachPattern is EachText for patterns of taints.
func EachPattern(list yamldoc.Value, visit func(yamldoc.Value, taint.Pattern)) {
	EachText(list, func(v yamldoc.Value, text string) {
		if p, err := taint.ParsePattern(text); err != nil {
			v.Errorf("%v", err)
		} else {
			visit(v, p)
		}
	})
}

// readLabels reads a map of labels. An invalid entry is reported and left out.
func readLabels(v yamldoc.Value) []Want {
	var wants []Want
	for _, pair := range v.Pairs() {
		if strings.HasPrefix(pair.Name, names.Prefix) {
			pair.Key.Errorf("label %s belongs to taintkeeper itself", plaintext.Quote(pair.Name))
		} else if value, ok := readLabel(pair); ok {
			wants = append(wants, Want{Mark: Mark{Key: pair.Name}, Value: value})
		}
	}
	return wants
}

func readLabel(pair yamldoc.Pair) (value string, ok bool) {
	ok = pair.Key.Sound(func() {
		if err := taint.CheckKey(pair.Name); err != nil {
			pair.Key.Errorf("%v", err)
		}
		value = pair.Value.Text()
		if err := taint.CheckValue(value); err != nil {
			pair.Value.Errorf("%v", err)
		}
	})
	return value, ok
}

func readActors(v yamldoc.Value) Actors {
	if !v.IsMap() && !v.IsNull() {
		v.Errorf("allow must say what kind of name it lists, as in {groups: [platform-admins]}; it takes %s",
			strings.Join(actorFields, ", "))
		return Actors{}
	}
	f := v.Fields(actorFields...)
	// Commas do not split these: a certificate's or a directory's name may hold one.
	read := func(field string) (all []string) {
		for _, item := range f[field].Items() {
			name := strings.TrimSpace(item.Text())
			if name == "" || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }) {
				item.Errorf("invalid entry %s in %s: expected a name in printable text", plaintext.Quote(name), field)
			}
			all = append(all, name)
		}
		return all
	}
	a := Actors{users: read("users"), groups: read("groups")}
	EachText(f["serviceAccounts"], func(item yamldoc.Value, text string) {
		account := strings.Replace(strings.TrimPrefix(text, serviceAccountPrefix), "/", ":", 1)
		namespace, name, _ := strings.Cut(account, ":")
		if len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) > 0 {
			item.Errorf("invalid service account %s; write NAMESPACE/NAME", plaintext.Quote(text))
		}
		a.serviceAccounts = append(a.serviceAccounts, account)
	})
	return a
}

// ReadDuration reads a field that exists.
func ReadDuration(v yamldoc.Value) time.Duration {
	text := strings.TrimSpace(v.Text())
	duration, err := times.ParseDuration(text)
	if err != nil || duration < 0 {
		v.Errorf("invalid duration %s; write a number and a unit, such as 30s, 15m, 12h or 7d", plaintext.Quote(text))
	}
	return duration
}

// ReadPositiveDuration returns 0 for a field that is absent.
func ReadPositiveDuration(v yamldoc.Value, ifZero string) (duration time.Duration) {
	if !v.Exists() {
		return 0
	}
	sound := v.Sound(func() { duration = ReadDuration(v) })
	if sound && duration == 0 {
		v.Errorf("%s", ifZero)
	}
	return duration
}

// ReadLimit reads a count or a percentage, and returns nil for a field that is absent.
func ReadLimit(f fields, field string, least int64) *intstr.IntOrString {
	v := f[field]
	if !v.Exists() {
		return nil
	}
	digits, percent := strings.CutSuffix(strings.TrimSpace(v.Text()), "%")
	n, err := strconv.ParseInt(strings.TrimSpace(digits), 10, 32)
	overAll := percent && n > 100
	if err != nil || n < least || overAll {
		v.Errorf("invalid %s %s; write a count of at least %d, or a percentage from %[3]d%% to 100%%",
			field, plaintext.Quote(v.Text()), least)
	}
	if percent {
		return new(intstr.FromString(strconv.FormatInt(n, 10) + "%"))
	}
	return new(intstr.FromInt32(int32(n)))
}

const maxDescription = 500

// readDescription joins the lines of a text. Whatever shows it escapes the rest.
func readDescription(v yamldoc.Value) string {
	text := strings.Join(strings.Fields(v.Text()), " ")
	if n := utf8.RuneCountInString(text); n > maxDescription {
		v.Errorf("the description has %d characters, and may have %d", n, maxDescription)
	}
	return text
}
