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

const (
	// lockEntry is the one entry whose path is not safe with the API server, which puts it in its error
	// when it cannot reach the lock. So that path gets a new generation whenever a replica starts, and every lockPeriod.
	lockEntry  = "lock"
	lockPeriod = 15 * time.Minute
	// announce is how long a replica that starts gives the API servers to learn of the path that it wrote.
	announce = 500 * time.Millisecond
)

func pathOf(key []byte, entry string, generation uint64) string {
	start := "/" + entry + "/" + strconv.FormatUint(generation, 10) + "-"
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(start)) // No text that a seal is made of starts with a slash.
	return start + hex.EncodeToString(mac.Sum(nil)[:16])
}

// parsePath returns false unless the path was made with one of the keys.
func parsePath(keys [][]byte, path string) (entry string, generation uint64, ok bool) {
	entry, secret, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	digits, _, _ := strings.Cut(secret, "-")
	generation, _ = strconv.ParseUint(digits, 10, 64) // A path with no number does not match below.
	return entry, generation, slices.ContainsFunc(keys, func(key []byte) bool {
		return hmac.Equal([]byte(path), []byte(pathOf(key, entry, generation)))
	})
}

// Entry returns the webhook entry, such as "lock", whose secret path this is. It returns false for any other path.
func (k *Keeper) Entry(path string) (string, bool) {
	entry, generation, ok := parsePath(k.SealKeys(), path)
	outdated := entry == lockEntry && generation < k.lock.oldest.Load()
	return entry, ok && !outdated
}

// lockPath follows the generations of the lock's path. But for oldest, it belongs to the Keeper's goroutine.
type lockPath struct {
	// oldest is the oldest generation that is answered.
	oldest atomic.Uint64
	// current is the generation in the configuration, and since is when this replica first saw it there. Both start as zero.
	current uint64
	since   time.Time
}

// next returns the generation that is to be in the configuration. stored is 0 if that has no valid path.
func (l *lockPath) next(stored uint64, now time.Time) uint64 {
	starting, old := l.since.IsZero(), stored == l.current && now.Sub(l.since) >= lockPeriod
	if stored != 0 && !starting && !old {
		return stored
	}
	// With the time in it, a configuration that is made anew does not repeat an earlier path.
	return max(stored+1, l.current+1, uint64(max(now.Unix(), 0)))
}

// saw notes what the configuration has. It reports whether an older generation is still answered, for API servers that are behind.
func (l *lockPath) saw(generation uint64, now time.Time) (overlapping bool) {
	starting := l.since.IsZero()
	if generation != l.current {
		l.current, l.since = generation, now
	}
	if starting || generation < l.oldest.Load() || now.Sub(l.since) >= settle {
		l.oldest.Store(generation)
	}
	return l.oldest.Load() != generation
}
