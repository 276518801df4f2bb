package policy

import (
	"errors"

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
	problem := describe(semantic.JSONKind) + " that this field cannot hold"
	if errors.Is(err, json.ErrUnknownName) {
		problem = "unknown field"
	}
	return &Error{Place: place(semantic.JSONPointer, r.position(semantic.ByteOffset)), Problem: problem}
}
