package certs

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// Any pod can reach the webhook port, so each webhook entry has a secret path, /ENTRY/GENERATION-MAC,
// that only the API server knows. The MAC is made with the seal key. A replica can therefore
// check a path that another has only just written, before it has read that path itself.
//
// When a call fails, the API server puts its path in a log or an error. So all paths get a new
// generation when a replica starts, after any other outage, and every pathPeriod.

const (
	pathPeriod = 15 * time.Minute
	// pathOverlap is how long paths that have been replaced are still answered, for an API server that is behind.
	pathOverlap = 20 * time.Second
	// announce is how long a replica that starts gives the API servers to learn of the paths that it wrote.
	announce = 500 * time.Millisecond
)

// generation is two Unix times in one number. The upper half is when it was written, and orders the generations.
// The lower half is that time for the oldest generation that was still answered then. So a replica that
// starts during an overlap answers paths that it has never seen, and none that are older.
type generation uint64

func (g generation) written() uint32  { return uint32(g >> 32) }
func (g generation) overlaps() uint32 { return uint32(g) }

func pathOf(key []byte, entry string, g generation) string {
	start := "/" + entry + "/" + strconv.FormatUint(uint64(g), 10) + "-"
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(start)) // No text that a seal is made of starts with a slash.
	return start + hex.EncodeToString(mac.Sum(nil)[:16])
}

// parsePath returns false unless the path was made with one of the keys.
func parsePath(keys [][]byte, path string) (entry string, g generation, ok bool) {
	entry, secret, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	digits, _, _ := strings.Cut(secret, "-")
	number, _ := strconv.ParseUint(digits, 10, 64) // A path with no number does not match below.
	return entry, generation(number), slices.ContainsFunc(keys, func(key []byte) bool {
		return hmac.Equal([]byte(path), []byte(pathOf(key, entry, generation(number))))
	})
}

// Entry returns the webhook entry, such as "lock", whose secret path this is. It returns false for any other path.
func (k *Manager) Entry(path string) (string, bool) {
	entry, g, ok := parsePath(k.SealKeys(), path)
	return entry, ok && g.written() >= k.paths.oldest.Load()
}

// ReplacePaths has all paths replaced soon, because the API server may have logged them.
func (k *Manager) ReplacePaths() {
	k.paths.exposed.Store(true)
	k.wake.Raise()
}

// paths follows the generations in the configurations.
// But for its atomic fields, it belongs to the Manager's goroutine.
type paths struct {
	// oldest is when the oldest generation that is answered was written.
	oldest atomic.Uint32
	// exposed is whether the paths are to be replaced whatever their age.
	exposed atomic.Bool
	// first and last are the oldest and the newest generation that are stored, and since is from when.
	// All start as zero.
	first, last generation
	since       time.Time
}

// saw notes the generations of the valid paths that are stored.
// It returns how soon an overlap ends, or else the period.
func (p *paths) saw(stored []generation, now time.Time) time.Duration {
	if len(stored) == 0 {
		return pathPeriod
	}
	first, last := slices.Min(stored), slices.Max(stored)
	switch written := time.Unix(int64(last.written()), 0); {
	case p.since.IsZero() && written.Before(now):
		p.since = written
	case p.since.IsZero() || first != p.first || last != p.last:
		p.since = now
	}
	p.first, p.last = first, last
	if left := pathOverlap - now.Sub(p.since); left > 0 {
		p.oldest.Store(min(first.written(), last.overlaps()))
		return left
	}
	p.oldest.Store(first.written())
	return pathPeriod
}

// areDue reports whether the paths are to be replaced.
// They differ in generation if a write was cut short, or partly undone.
func (p *paths) areDue(now time.Time) bool {
	age := now.Sub(p.since)
	return p.exposed.Load() || age >= pathPeriod || p.first != p.last && age >= pathOverlap
}

// next returns a generation to replace those that are stored.
// With the time in it, a configuration that is made anew repeats no path.
func (p *paths) next(now time.Time) generation {
	written := max(uint32(now.Unix()), p.last.written()+1)
	overlaps := p.oldest.Load()
	if p.since.IsZero() { // No path has been seen, so no API server can be calling one.
		overlaps = written
	}
	return generation(written)<<32 | generation(overlaps)
}
