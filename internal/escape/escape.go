// Package escape keeps untrusted text from acting on a terminal. All that the
// provider prints or logs passes through it, once, on its way out.
package escape

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// active reports whether r can move the cursor, start a line or reorder text.
func active(r rune) bool {
	return unicode.IsControl(r) || r >= 0x600 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Text returns s as one inert line: control characters and bytes that are not
// UTF-8 become Go escapes.
func Text(s string) string {
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if active(r) || r == utf8.RuneError && size == 1 {
			out.WriteString(strings.Trim(strconv.Quote(s[:size]), `"`))
		} else {
			out.WriteString(s[:size])
		}
		s = s[size:]
	}
	return out.String()
}

// JSON returns value as one line of JSON, newline included. Beyond what JSON
// requires, it escapes DEL, the C1 controls and the bidirectional controls.
func JSON[T any](value T) ([]byte, error) {
	var plain bytes.Buffer
	encoder := json.NewEncoder(&plain)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return nil, err
	}
	out := make([]byte, 0, plain.Len())
	for _, r := range plain.String() {
		if r != '\n' && active(r) {
			out = fmt.Appendf(out, `\u%04x`, r)
		} else {
			out = utf8.AppendRune(out, r)
		}
	}
	return out, nil
}
