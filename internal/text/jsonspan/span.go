// Package jsonspan lets a part of a JSON text be set aside without decoding or copying it.
package jsonspan

import "github.com/go-json-experiment/json/jsontext"

// Span is where a value stands in the text that is being decoded.
type Span struct{ start, end int64 }

// UnmarshalJSONFrom notes the position of the next value.
func (s *Span) UnmarshalJSONFrom(decoder *jsontext.Decoder) error {
	value, err := decoder.ReadValue()
	s.start, s.end = decoder.InputOffset()-int64(len(value)), decoder.InputOffset()
	return err
}

// In returns the value, given that text. It is empty if the text had none.
func (s Span) In(text []byte) []byte { return text[s.start:s.end] }
