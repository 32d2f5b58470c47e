package query

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

// maxNesting is how many wrappers a record may be in. Docker's log in a CloudWatch export in an array takes four.
const maxNesting = 8

// scanner finds the JSON objects in a log, however they are laid out: one to a line after any
// prefix, indented, in arrays, or as text in other objects. It holds one of them at a time.
type scanner struct {
	*finder
	from    *pushback
	nesting int
	decoder jsontext.Decoder
	// pieces holds the start of a line that a container runtime has split, by stream.
	pieces map[string][]byte
}

// finder is what the scanners of one log share.
type finder struct {
	take  func([]Entry)
	skip  func()
	dated func(time.Time)
	// records counts what was of use, and known also what was only of a known format.
	records, known int
	// unknown is whether anything else was seen.
	unknown bool
}

func (f *finder) scan(from io.Reader, nesting int) error {
	s := &scanner{
		finder: f, from: &pushback{rest: bufio.NewReader(from)}, nesting: nesting, pieces: map[string][]byte{},
	}
	for {
		before := f.records
		hasText, whole, err := s.line()
		f.unknown = f.unknown || hasText
		gaveNothing := hasText && f.records == before
		unusable := !whole || gaveNothing
		if nesting == 0 && unusable {
			f.skip()
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// within scans text that was found in a value.
func (s *scanner) within(text []byte) {
	if s.nesting < maxNesting && bytes.ContainsRune(text, '{') {
		_ = s.scan(bytes.NewReader(text), s.nesting+1) // Memory cannot fail to be read.
	}
}

// line reads to the end of a line, or of the line on which a value that began in it ends.
func (s *scanner) line() (hasText, whole bool, err error) {
	var prefix []byte
	for whole = true; ; {
		c, err := s.from.ReadByte()
		switch {
		case err != nil, c == '\n':
			return hasText, whole, err
		case c == '{' && criPartial.Match(prefix):
			return true, whole, s.criLine(prefix)
		case c == '{', c == '"' && len(prefix) == 0:
			s.from.unread([]byte{c})
			s.decoder.Reset(s.from, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
			err := s.value()
			s.from.unread(s.decoder.UnreadBuffer())
			if _, isSyntax := errors.AsType[*jsontext.SyntacticError](err); err != nil && !isSyntax {
				return true, false, err
			}
			if s.decoder.InputOffset() == 0 { // Not even its first token was sound.
				_, _ = s.from.ReadByte()
			}
			hasText, whole = true, whole && err == nil
		case len(prefix) == 0 && strings.IndexByte("[], \t\r", c) >= 0: // An array's own characters.
		case len(prefix) < 100:
			hasText = true
			prefix = append(prefix, c)
		}
	}
}

// value reads the next value. An array is taken an item at a time, so it may be of any length.
func (s *scanner) value() error {
	switch kind := s.decoder.PeekKind(); {
	case kind == '{' && s.decoder.StackDepth() < maxNesting:
		return s.object()
	case kind == '[' && s.decoder.StackDepth() < maxNesting:
		_, err := s.decoder.ReadToken()
		for err == nil && s.decoder.PeekKind() != ']' {
			err = s.value()
		}
		if err == nil {
			_, err = s.decoder.ReadToken()
		}
		return err
	default:
		raw, err := s.decoder.ReadValue()
		s.inside(raw)
		return err
	}
}

var (
	// ownLists are the arrays that belong to a record. Any other may hold records.
	ownLists = []string{"groups", "changes", "labelChanges"}
	// exportLists are where the clouds' tools put their records. One that is empty is still a known format.
	exportLists = []string{"events", "logEvents", "results", "records", "entries", "items", "rows"}
)

func (s *scanner) object() error {
	fields := object{}
	_, err := s.decoder.ReadToken()
	for err == nil && s.decoder.PeekKind() != '}' {
		err = s.field(fields)
	}
	if err == nil {
		_, err = s.decoder.ReadToken()
	}
	if err != nil || !s.recognise(fields) {
		for _, raw := range fields {
			s.inside(raw)
		}
	}
	return err
}

func (s *scanner) field(into object) error {
	token, err := s.decoder.ReadToken()
	if err != nil {
		return err
	}
	name := token.String()
	mayBeLong := s.decoder.PeekKind() == '[' && !slices.Contains(ownLists, name) || name == "hits"
	if !mayBeLong {
		raw, err := s.decoder.ReadValue()
		into[name] = raw.Clone()
		return err
	}
	start := s.decoder.InputOffset()
	err = s.value()
	isEmpty := s.decoder.InputOffset()-start <= int64(len(": [ ]"))
	if err == nil && isEmpty && slices.Contains(exportLists, name) {
		s.known++
	}
	return err
}

// inside looks for records in a field's value, which may be JSON or a text that holds JSON.
func (s *scanner) inside(raw jsontext.Value) {
	if raw.Kind() == '"' {
		raw, _ = jsontext.AppendUnquote(nil, raw) // What it cannot unquote, it replaces.
	}
	s.within(raw)
}

func (s *scanner) recognise(fields object) bool {
	// Docker's json-file splits a long line into entries, of which only the last ends in a line break.
	if text, stream := fields.text("log"), fields.text("stream"); text != "" && stream != "" {
		earlier := s.pieces[stream]
		if earlier != nil && jsontext.Value(text).Kind() == '{' && jsontext.Value(text).IsValid() {
			s.pieces[stream] = nil // That line was torn, since this one is whole.
			s.skip()
		}
		line := slices.Concat(s.pieces[stream], []byte(text))
		s.pieces[stream] = nil
		if line[0] == '{' && !strings.HasSuffix(text, "\n") && !jsontext.Value(line).IsValid() {
			s.pieces[stream] = line
			s.records++
		} else {
			s.within(line)
		}
		return true
	}
	entries, format := fields.parse()
	if format != unknownFormat {
		s.known++
		s.dated(fields.time())
	}
	if len(entries) > 0 || format == ownLog {
		s.records++
		s.take(entries)
	}
	return format != unknownFormat
}

// containerd and CRI-O split a long line too. Each part but the last is marked P.
var (
	criPartial = regexp.MustCompile(`^\S+ (stdout|stderr) P $`)
	criPrefix  = regexp.MustCompile(`^\S+ (stdout|stderr) ([PF]) `)
)

// criLine joins the parts of a line, whose first character has been read.
func (s *scanner) criLine(prefix []byte) error {
	stream, part, joined := criPartial.FindSubmatch(prefix)[1], slices.Concat(prefix, []byte("{")), []byte{}
	for {
		rest, err := s.from.line()
		part = append(part, rest...)
		found := criPrefix.FindSubmatch(part)
		if found != nil && bytes.Equal(found[1], stream) {
			joined = append(joined, bytes.TrimRight(part[len(found[0]):], "\r\n")...)
		} else {
			s.within(part)
		}
		isLast := found == nil || bytes.Equal(found[1], stream) && found[2][0] == 'F'
		if isLast || err != nil {
			s.within(joined)
			return err
		}
		part = nil
	}
}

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
