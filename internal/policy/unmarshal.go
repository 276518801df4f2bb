package policy

import (
	"errors"
	"reflect"

	"github.com/go-json-experiment/json"
)

// Unmarshal decodes a document that travels with policies, such as a manifest,
// with their limits and their kind of error. It refuses unknown fields.
func Unmarshal[T any](data []byte, document *T) error {
	if err := checkText(data, MaxPolicyBytes); err != nil {
		return err
	}
	if err := outerFault(data, false); err != nil {
		return err
	}
	err := json.Unmarshal(data, document, json.RejectUnknownMembers(true))
	if err == nil {
		return nil
	}
	r := reader{data: data}
	semantic, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		r.failSyntax(err)
		return r.err
	}
	problem := "found " + describe(semantic.JSONKind) + " in place of " + describeType(semantic.GoType)
	if errors.Is(err, json.ErrUnknownName) {
		problem = "unknown field"
	}
	return &Error{Place: place(semantic.JSONPointer, r.position(semantic.ByteOffset)), Problem: problem}
}

func describeType(t reflect.Type) string {
	if t == nil {
		return "another kind of value"
	}
	switch t.Kind() {
	case reflect.String:
		return "a string"
	case reflect.Slice:
		return "a list"
	case reflect.Bool:
		return "true or false"
	case reflect.Int, reflect.Int64:
		return "a whole number in plain digits"
	}
	return "an object"
}
