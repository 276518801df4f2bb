package api

import (
	"errors"
	"fmt"
	"net/http"
)

// Code identifies a kind of error. Codes are published and never change.
type Code string

// The error codes.
const (
	Invalid            Code = "invalid_request"
	Denied             Code = "denied"
	NotFound           Code = "not_found"
	TooLarge           Code = "too_large"
	TooSlow            Code = "too_slow"
	Busy               Code = "busy"
	InvocationRequired Code = "invocation_required"
	Conflict           Code = "idempotency_conflict"
	InProgress         Code = "in_progress"
	ReconcileRequired  Code = "reconcile_required"
	InvalidPolicy      Code = "invalid_policy"
	// Unavailable means that the host lacks the means, and nothing was done.
	Unavailable Code = "unavailable"
	Failed      Code = "failed"
)

// Status returns the HTTP status that goes with the code.
func (c Code) Status() int {
	switch c {
	case Invalid, InvocationRequired:
		return http.StatusBadRequest
	case Denied:
		return http.StatusForbidden
	case NotFound:
		return http.StatusNotFound
	case TooLarge:
		return http.StatusRequestEntityTooLarge
	case TooSlow:
		return http.StatusRequestTimeout
	case Busy, Unavailable:
		return http.StatusServiceUnavailable
	case Conflict, InProgress, ReconcileRequired:
		return http.StatusConflict
	case InvalidPolicy:
		return http.StatusUnprocessableEntity
	}
	return http.StatusInternalServerError
}

// Error is the body of every answer but a success.
type Error struct {
	Code    Code   `json:"code"`
	Message string `json:"message"`
	// Rule is the policy key or grant that a denied request lacks.
	Rule string `json:"rule,omitempty"`
}

func (e *Error) Error() string { return string(e.Code) + ": " + e.Message }

// Errorf returns an error with a code.
func Errorf(code Code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Deny returns the denial for a missing rule. The message continues its name.
func Deny(rule, format string, args ...any) *Error {
	return &Error{Code: Denied, Rule: rule, Message: rule + " " + fmt.Sprintf(format, args...)}
}

// ErrorOf returns err as an Error. One that has no code is a failure.
func ErrorOf(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	return &Error{Code: Failed, Message: err.Error()}
}
