package query

import (
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/taintkeeper/taintkeeper/internal/audit"
	"github.com/taintkeeper/taintkeeper/internal/text/plaintext"
)

// CSVHeader names the columns of CSVRow.
var CSVHeader = []string{
	"time", "decision", "node", "user", "groups", "operation", "changes",
	"count", "stale", "dryRun", "policy", "previous", "message", "team",
}

// formulaStart also looks after a semicolon, at which spreadsheets in many countries start a new cell.
var formulaStart = regexp.MustCompile(`(^|;)([\s"]*[=+\-@＝＋－＠])`)

// CSVRow puts an apostrophe before anything that a spreadsheet would take for a formula.
func CSVRow(r audit.Record) []string {
	row := []string{
		r.Time.UTC().Format(time.RFC3339), string(r.Decision), r.Node,
		r.User, strings.Join(r.Groups, ", "), r.Operation, r.Summary(),
		strconv.Itoa(max(r.Count, 1)), strconv.FormatBool(r.Stale),
		strconv.FormatBool(r.DryRun), r.Policy, r.Previous, r.Message, r.Team,
	}
	for i, cell := range row {
		row[i] = formulaStart.ReplaceAllString(plaintext.Line(cell), "$1'$2")
	}
	return row
}
