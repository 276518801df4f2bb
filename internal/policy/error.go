package policy

import (
	"fmt"
	"strconv"
)

// Error says where a document breaks the contract, and what to write instead.
type Error struct {
	// Place is a field, a line and column, or both; empty for the whole document.
	Place   string
	Problem string
	// Fix is empty where Problem already says it.
	Fix string
	// Tampered marks a payload whose bytes do not have the digest that it states.
	Tampered bool
}

// Cause is the place and the problem.
func (e *Error) Cause() string {
	if e.Place == "" {
		return e.Problem
	}
	return e.Place + ": " + e.Problem
}

func (e *Error) Error() string {
	if e.Fix == "" {
		return e.Cause()
	}
	return e.Cause() + "; " + e.Fix
}

// within puts the error's place beneath a field.
func (e *Error) within(field string) *Error {
	if e.Place != "" {
		field += "." + e.Place
	}
	e.Place = field
	return e
}

// orNil keeps a nil *Error from becoming a non-nil error.
func (e *Error) orNil() error {
	if e == nil {
		return nil
	}
	return e
}

// quote shortens as well as quotes: one value can fill the whole document.
func quote(value string) string {
	const limit = 200
	if len(value) > limit {
		return fmt.Sprintf("%q… (%d bytes)", value[:limit], len(value))
	}
	return strconv.Quote(value)
}

func missing(field, fix string) *Error {
	return &Error{Place: field, Problem: "this required field is missing", Fix: fix}
}

func tooMany(field string) *Error {
	return &Error{Place: field, Problem: fmt.Sprintf("more than %d entries", MaxEntries), Fix: "shorten the list"}
}

func tooLarge(what string, limit int) *Error {
	return &Error{Problem: fmt.Sprintf("%s is larger than the limit of %d MiB", what, limit>>20), Fix: "make it smaller"}
}
