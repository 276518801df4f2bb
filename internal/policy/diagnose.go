package policy

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

func checkText(data []byte, limit int) *Error {
	switch {
	case len(data) > limit:
		return tooLarge("the document", limit)
	case bytes.HasPrefix(data, []byte("\xef\xbb\xbf")):
		return &Error{Place: "line 1, column 1", Problem: "the document starts with a byte order mark (BOM)", Fix: "save it as UTF-8 without one"}
	case bytes.HasPrefix(data, []byte("\xff\xfe")), bytes.HasPrefix(data, []byte("\xfe\xff")):
		return &Error{Place: "line 1, column 1", Problem: "the document starts with a UTF-16 byte order mark (BOM)", Fix: "save it as UTF-8 without one"}
	case len(bytes.TrimLeft(data, whitespace)) == 0:
		return &Error{Problem: "the document is empty", Fix: "write one JSON object"}
	}
	return nil
}

// outerFault looks for a fault that explains any others: nesting past the
// limit or, if the document is versioned as a policy is, an unknown version.
func outerFault(data []byte, versioned bool) *Error {
	dec := jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowDuplicateNames(true))
	for atVersion := false; ; {
		token, err := dec.ReadToken()
		if err != nil {
			return nil
		}
		if dec.StackDepth() > maxDepth {
			return &Error{Place: fmt.Sprintf("byte %d", dec.InputOffset()), Problem: fmt.Sprintf("nested deeper than the limit of %d levels", maxDepth)}
		}
		var text string
		if token.Kind() == '"' && dec.StackDepth() == 1 {
			text = token.String()
		}
		if atVersion && text != "" && text != SchemaVersion && text != SchemaVersionV2 {
			return unknownVersion(text)
		}
		kind, tokens := dec.StackIndex(dec.StackDepth())
		atVersion = versioned && text == "version" && kind == '{' && tokens%2 == 1
	}
}

func (r *reader) failSyntax(err error) {
	r.err = &Error{Problem: "invalid JSON: " + err.Error()}
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	if !ok {
		return
	}
	r.err.Place = place(syntax.JSONPointer, r.position(syntax.ByteOffset))
	switch {
	case errors.Is(err, jsontext.ErrDuplicateName):
		r.err.Problem, r.err.Fix = "duplicate key", "keep one of them"
	case errors.Is(err, io.ErrUnexpectedEOF):
		r.err.Problem, r.err.Fix = "invalid JSON: the document ends too early", "check that it was written whole"
	default:
		r.err.Problem = "invalid JSON: " + syntax.Err.Error()
		r.err.Fix = "write strict JSON in UTF-8, with no comments or trailing commas"
	}
}

func (r *reader) position(offset int64) string {
	before := r.data[:min(offset, int64(len(r.data)))]
	column := utf8.RuneCount(before[bytes.LastIndexByte(before, '\n')+1:])
	return fmt.Sprintf("line %d, column %d", 1+bytes.Count(before, []byte("\n")), 1+column)
}

// place spells a JSON pointer as network.egressAllow[0].port.
func place(pointer jsontext.Pointer, position string) string {
	var field string
	for part := range pointer.Tokens() {
		switch quoted := quote(part); {
		case part == "" || len(quoted) != len(part)+2:
			field += "." + quoted
		case strings.Trim(part, "0123456789") == "":
			field += "[" + part + "]"
		default:
			field += "." + part
		}
	}
	if field == "" {
		return position
	}
	return strings.TrimPrefix(field, ".") + " (" + position + ")"
}

func describe(kind jsontext.Kind) string {
	switch kind {
	case '{':
		return "an object"
	case '[':
		return "a list"
	case '"':
		return "a string"
	case '0':
		return "a number"
	}
	return kind.String()
}

func unknownKeyFix(key string, keys []string) string {
	for _, known := range keys {
		if strings.EqualFold(key, known) {
			return "keys are case-sensitive: write " + quote(known)
		}
	}
	switch {
	case key == "policyBytes" || key == "policyDigest":
		return "this is a compiled payload, not a policy: pass it with --payload"
	case slices.Contains(keys, "policyBytes") && (key == pathsField || key == "network"):
		return "this is a policy, not a payload: pass it with --policy, or compile it first"
	}
	return "the fields here are " + strings.Join(keys, ", ")
}
