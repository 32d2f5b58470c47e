package plaintext

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOtherPeoplesTextCannotActOnATerminal(t *testing.T) {
	assert.Equal(t, `a\x1b[2Jb\nc\u202e`, Line("a\x1b[2Jb\nc\u202e"))
	assert.Equal(t, "a\\r\nb", Lines("a\r\nb"))
	assert.Equal(t, "naïve 節点", Line("naïve 節点"))
}

func TestShorteningCutsNoCharacterInHalf(t *testing.T) {
	assert.Equal(t, "節点...", Clip("節点節点節点", 5))
	assert.Equal(t, "節点節点節", Clip("節点節点節", 5))
	assert.Equal(t, `"`+strings.Repeat("節", 33)+`"...`, Quote(strings.Repeat("節", 50)))
	assert.Equal(t, "a, b and 2 more", Some([]string{"a", "b", "c", "d"}, 2))
}

func TestAHintNamesASlipOrListsTheChoices(t *testing.T) {
	choices := []string{"NoSchedule", "NoExecute"}
	assert.Equal(t, `did you mean "NoSchedule"?`, Hint("noschedul", choices))
	assert.Equal(t, "expected one of NoSchedule, NoExecute", Hint("Never", choices))
}
