package policy

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
)

// reader walks a document of known shape, token by token: reflection would
// cost more than the rest of a small launch's decoding. Its first error
// sticks, and makes every later read return a zero value.
type reader struct {
	data []byte
	dec  *jsontext.Decoder
	err  *Error
}

// readDocument calls member for each key of the one object in data.
func readDocument(data []byte, limit int, keys []string, member func(*reader, string)) *Error {
	if err := checkText(data, limit); err != nil {
		return err
	}
	// The decoder reads a bytes.Buffer in place.
	r := &reader{data: data, dec: jsontext.NewDecoder(bytes.NewBuffer(data))}
	r.object(keys, func(key string) { member(r, key) })
	if r.err != nil {
		if outer := outerFault(data, true); outer != nil {
			return outer
		}
		return r.err
	}
	if rest := bytes.TrimLeft(data[r.dec.InputOffset():], whitespace); len(rest) > 0 {
		return &Error{Place: r.position(int64(len(data) - len(rest))), Problem: "trailing data after the object", Fix: "keep one JSON object in a file"}
	}
	return nil
}

const whitespace = " \t\r\n"

// next reads a token of the wanted kind.
func (r *reader) next(want jsontext.Kind) (jsontext.Token, bool) {
	if r.err != nil {
		return jsontext.Token{}, false
	}
	token, err := r.dec.ReadToken()
	if err != nil {
		r.failSyntax(err)
	} else if token.Kind() != want {
		r.fail("found "+describe(token.Kind()), "write "+describe(want))
	}
	return token, r.err == nil
}

// more reports whether the open object or list goes on, and else closes it.
func (r *reader) more(end jsontext.Kind) bool {
	if r.err == nil && r.dec.PeekKind() == end {
		r.next(end)
		return false
	}
	return r.err == nil
}

func (r *reader) object(keys []string, member func(key string)) {
	r.next('{')
	for r.more('}') {
		token, ok := r.next('"')
		if !ok {
			return
		}
		i := slices.Index(keys, token.String())
		if i < 0 {
			r.fail("unknown field", unknownKeyFix(token.String(), keys))
			return
		}
		member(keys[i])
	}
}

// readList returns a list that is never nil, so that nil means absent.
func readList[T any](r *reader, field string, entry func(*reader) T) []T {
	list := []T{}
	r.next('[')
	for r.more(']') {
		if list = append(list, entry(r)); len(list) > MaxEntries && r.err == nil {
			r.err = tooMany(field)
		}
	}
	return list
}

func (r *reader) text() string {
	if token, ok := r.next('"'); ok {
		return token.String()
	}
	return ""
}

// fail blames the token just read.
func (r *reader) fail(problem, fix string) {
	if r.err != nil {
		return
	}
	line := 1 + bytes.Count(r.data[:r.dec.InputOffset()], []byte("\n"))
	r.err = &Error{Place: place(r.dec.StackPointer(), fmt.Sprintf("line %d", line)), Problem: problem, Fix: fix}
}
