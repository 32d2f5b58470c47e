package ledger

import (
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestADifferenceInAnyFieldOfAnEntryIsSeen(t *testing.T) {
	samples := []any{true, "text", Added, Released, []Matched{{"pool": nil}}, Grant{At: time.Unix(1, 0)}, Cause{At: 1}}
	require.True(t, samePlainEntry(Entry{}, Entry{}))
	for field := range reflect.TypeFor[Entry]().Fields() {
		if !field.IsExported() {
			continue
		}
		var changed Entry
		i := slices.IndexFunc(samples, func(sample any) bool { return reflect.TypeOf(sample) == field.Type })
		require.GreaterOrEqual(t, i, 0, "add a sample for %s", field.Name)
		reflect.ValueOf(&changed).Elem().FieldByIndex(field.Index).Set(reflect.ValueOf(samples[i]))
		require.False(t, samePlainEntry(Entry{}, changed), field.Name)
	}
}
