package parallel

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheFunctionsRunSideBySide(t *testing.T) {
	var got string
	words := make(chan string)
	All(func() { got = <-words }, func() { words <- "met" })
	assert.Equal(t, "met", got)
}

func TestTheCallerCanRecoverFromAPanic(t *testing.T) {
	defer func() { assert.Regexp(t, `(?s)^broken\n.*parallel_test\.go`, recover()) }()
	All(func() {}, func() { panic("broken") })
}
