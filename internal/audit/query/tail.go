package query

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"time"
)

const (
	tailPeriod = 200 * time.Millisecond
	// markSize is how much of what was read last is compared, to notice a file that was emptied and has grown again.
	markSize = 256
)

// Tail is a reader that waits at the end of a file for more, through rotation and truncation, until ctx ends.
type Tail struct {
	done <-chan struct{}
	path string
	file *os.File
	// mark is what stands before offset.
	offset int64
	mark   []byte
}

// OpenTail starts at the beginning of the file.
func OpenTail(ctx context.Context, path string) (*Tail, error) {
	file, err := os.Open(path)
	return &Tail{done: ctx.Done(), path: path, file: file}, err
}

// Close closes the file that is being read.
func (t *Tail) Close() error { return t.file.Close() }

func (t *Tail) Read(p []byte) (int, error) {
	for {
		if t.truncated() {
			return t.restart(t.file, p)
		}
		// This is asked first, so that the old file is read to its end after it was renamed.
		rotated := t.rotated()
		n, err := t.file.Read(p)
		if n > 0 || !errors.Is(err, io.EOF) {
			t.offset += int64(n)
			t.mark = slices.Concat(t.mark, p[max(n-markSize, 0):n])
			t.mark = t.mark[max(len(t.mark)-markSize, 0):]
			return n, err
		}
		if rotated {
			if next, err := os.Open(t.path); err == nil {
				_ = t.file.Close() // It was only read.
				return t.restart(next, p)
			}
		}
		select {
		case <-t.done:
			return 0, io.EOF
		case <-time.After(tailPeriod):
		}
	}
}

// restart gives a line break, so that a torn last line spoils no other.
func (t *Tail) restart(file *os.File, p []byte) (int, error) {
	t.file, t.offset, t.mark = file, 0, nil
	_, err := file.Seek(0, io.SeekStart)
	return copy(p, "\n"), err
}

func (t *Tail) truncated() bool {
	now := make([]byte, len(t.mark))
	_, err := t.file.ReadAt(now, t.offset-int64(len(now)))
	if err != nil {
		return errors.Is(err, io.EOF) // A pipe cannot be read twice.
	}
	return !bytes.Equal(now, t.mark)
}

func (t *Tail) rotated() bool {
	open, openErr := t.file.Stat()
	named, namedErr := os.Stat(t.path)
	return openErr == nil && namedErr == nil && !os.SameFile(open, named)
}
