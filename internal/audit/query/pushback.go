package query

import (
	"bufio"
	"bytes"
	"slices"
)

// pushback is a reader that takes back what a JSON decoder has read too far.
type pushback struct {
	next []byte
	rest *bufio.Reader
}

// fill takes no more than a line, so that there is little to take back and a live log is never waited for in vain.
func (p *pushback) fill() (err error) {
	if len(p.next) == 0 {
		p.next, err = p.rest.ReadSlice('\n')
		if len(p.next) > 0 {
			return nil // A lasting error comes again.
		}
	}
	return err
}

func (p *pushback) unread(text []byte) { p.next = slices.Concat(text, p.next) }

func (p *pushback) Read(to []byte) (int, error) {
	err := p.fill()
	n := copy(to, p.next)
	p.next = p.next[n:]
	return n, err
}

func (p *pushback) ReadByte() (byte, error) {
	var one [1]byte
	_, err := p.Read(one[:])
	return one[0], err
}

func (p *pushback) line() (line []byte, err error) {
	for err == nil && !bytes.HasSuffix(line, []byte("\n")) {
		var c byte
		c, err = p.ReadByte()
		if err == nil {
			line = append(line, c)
		}
	}
	return line, err
}
