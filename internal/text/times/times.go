// Package times has what package time lacks: days, and a zero time that means never.
package times

import (
	"regexp"
	"slices"
	"strings"
	"time"
)

// Latest returns the last of some times.
func Latest(all ...time.Time) time.Time { return slices.MaxFunc(all, time.Time.Compare) }

// Earliest takes the zero time for never.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() {
		return b
	}
	if b.IsZero() || a.Before(b) {
		return a
	}
	return b
}

var leadingDays = regexp.MustCompile(`^([0-9.]+)d((?:[0-9.].*)?)$`)

// ParseDuration is time.ParseDuration, and also takes days of 24 hours, as in 7d or 1d12h.
func ParseDuration(text string) (time.Duration, error) {
	if parts := leadingDays.FindStringSubmatch(text); parts != nil {
		// Adding up is left to package time, which notices an overflow.
		text = strings.Repeat(parts[1]+"h", 24) + parts[2]
	}
	return time.ParseDuration(text)
}

// Text writes a time as every message does: in UTC, to the second.
func Text(t time.Time) string { return t.UTC().Format(time.RFC3339) }
