package parallel

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestResultsKeepTheirOrder(t *testing.T) {
	assert.Equal(t, []string{"3", "1", "4", "1", "5", "9"}, Map([]int{3, 1, 4, 1, 5, 9}, strconv.Itoa))
	assert.Empty(t, Map(nil, strconv.Itoa))
}

func TestTheCallerCanRecoverFromAPanic(t *testing.T) {
	defer func() {
		assert.Regexp(t, `(?s)^runtime error: integer divide by zero\n.*parallel_test\.go`, recover())
	}()
	Map([]int{2, 0, 1}, func(n int) int { return 2 / n })
}
