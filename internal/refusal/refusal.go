// Package refusal is the typed error for "this will not run": a stable code
// for programs, and a cause and a remedy for people.
package refusal

import (
	"errors"
	"fmt"
)

// Code identifies a kind of refusal. Codes are published and never change.
type Code string

// The refusal codes.
const (
	Usage          Code = "usage"
	InvalidPolicy  Code = "invalid-policy"
	DigestMismatch Code = "digest-mismatch"
	Unenforceable  Code = "unenforceable-policy"
	Landlock       Code = "landlock-unavailable"
	Namespaces     Code = "namespaces-unavailable"
	Cgroup         Code = "cgroup-unavailable"
	BPF            Code = "bpf-unavailable"
	Mediator       Code = "mediator-unavailable"
	Filesystem     Code = "unsupported-filesystem"
	HardLink       Code = "hard-link"
	Path           Code = "unusable-path"
	Endpoint       Code = "unusable-endpoint"
	Descriptor     Code = "unsafe-descriptor"
	User           Code = "unusable-user"
	Setup          Code = "setup-failed"
)

// Error is a refusal.
type Error struct {
	Code Code
	// Capability is what cannot be covered, if the refusal concerns one.
	Capability string
	Cause      string
	Remedy     string
}

// New returns a refusal that concerns no single capability.
func New(code Code, cause, remedy string) *Error {
	return &Error{Code: code, Cause: cause, Remedy: remedy}
}

// Of returns err as a refusal. Any other error is a failed set-up.
func Of(err error) *Error {
	if r, ok := errors.AsType[*Error](err); ok {
		return r
	}
	return New(Setup, err.Error(), "run `agentsuite-provider doctor` to see what this host lacks")
}

// For returns err as a refusal to cover capability.
func For(capability string, err error) *Error {
	r := *Of(err)
	r.Capability = capability
	return &r
}

func (e *Error) Error() string {
	text := e.Cause
	if e.Capability != "" {
		text = fmt.Sprintf("cannot cover %s: %s", e.Capability, text)
	}
	if e.Remedy != "" {
		text += "; " + e.Remedy
	}
	return text
}
