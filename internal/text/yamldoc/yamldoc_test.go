package yamldoc

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAScalarStaysTheTextThatWasTyped(t *testing.T) {
	var errs Errors
	document := Read("f.yaml", []byte("a: 007\nb: no\nc: 1.10\n"), &errs)[0]
	assert.Equal(t, []string{"007", "no", "1.10"}, []string{document.Get("a").Text(), document.Get("b").Text(), document.Get("c").Text()})
	require.NoError(t, errs.Err())
}

func TestEveryMistakeIsListedWithItsPlaceInReadingOrder(t *testing.T) {
	var errs Errors
	f := Read("f.yaml", []byte("mode: Loud\nnamee: x\nitems: {a: b}\n"), &errs)[0].Fields("name", "mode", "items")
	f["items"].Text()
	f["mode"].OneOf("Enforce", "Warn")
	lines := strings.Split(errs.Err().Error(), "\n")
	require.Len(t, lines, 3)
	assert.Regexp(t, `^f.yaml:1:7: .*"Loud"`, lines[0])
	assert.Regexp(t, `^f.yaml:2:1: .*did you mean "name"`, lines[1])
	assert.Regexp(t, `^f.yaml:3:8: `, lines[2])
}

func TestAKeyThatStandsTwiceIsAMistake(t *testing.T) {
	var errs Errors
	for _, document := range Read("f.yaml", []byte("a: 1\na: 2\n"), &errs) {
		document.Pairs()
	}
	require.ErrorContains(t, errs.Err(), "f.yaml:2:1")
}

func TestATerraformTemplateIsCalledOne(t *testing.T) {
	for text, want := range map[string]string{
		"rules:\n%{ for p in pools ~}\n- name: a\n%{ endfor ~}\n": "f.yaml:2:1: " + PlaceholderMessage,
		"rules:\n  %{~ if gpu }\n":                                "f.yaml:2:3: " + PlaceholderMessage,
		"names: [${names}]\n":                                     "f.yaml:1:9: " + PlaceholderMessage,
		"# ${HOME}\nnames: [a\n":                                  "invalid YAML",
	} {
		var errs Errors
		Read("f.yaml", []byte(text), &errs)
		assert.ErrorContains(t, errs.Err(), want)
	}
	var errs Errors
	Read("f.yaml", []byte("mode: ${mode}"), &errs)[0].Get("mode").OneOf("Warn")
	assert.ErrorContains(t, errs.Err(), PlaceholderMessage)
}
