package times

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestDurationsTakeDays(t *testing.T) {
	for text, want := range map[string]time.Duration{"7d": 168 * time.Hour, "1.5d": 36 * time.Hour, "1d30m": 1470 * time.Minute, "90s": 90 * time.Second} {
		got, err := ParseDuration(text)
		assert.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for _, text := range []string{"d", "7", "7days", "1h1d", "1d-1h", "999999d", "1..d"} {
		_, err := ParseDuration(text)
		assert.Error(t, err, text)
	}
}
