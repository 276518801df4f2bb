package engine

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"agentsuite-provider/internal/broker/api"
	"agentsuite-provider/internal/broker/store"
)

// actionPatience outlasts systemd's default times to stop and start a unit.
const actionPatience = 4 * time.Minute

// Call is one request from an authenticated caller.
type Call struct {
	UID        uint32
	Invocation string
	Body       []byte
}

// Handler serves one operation.
type Handler struct {
	api.Traits
	Serve func(context.Context, Call) (jsontext.Value, error)
}

// caller is a call in progress.
type caller struct {
	Call
	ctx               context.Context
	operator          bool
	operation, target string
}

func (c caller) record(err error) api.Record {
	r := api.Record{UID: c.UID, Operation: c.operation, Target: c.target, Invocation: c.Invocation, Outcome: "ok"}
	if err != nil {
		r.Outcome, r.Detail = string(api.ErrorOf(err).Code), api.ErrorOf(err).Message
	}
	return r
}

// handle wraps an operation in decoding, the journal and the audit of denials.
func handle[Request api.Subject, Result any](e *Engine, op api.Op[Request, Result], perform func(caller, Request) (Result, error)) Handler {
	return Handler{op.Traits, func(ctx context.Context, call Call) (jsontext.Value, error) {
		var request Request
		if len(call.Body) > 0 {
			if err := json.Unmarshal(call.Body, &request, json.RejectUnknownMembers(true)); err != nil {
				return nil, malformed(err)
			}
		}
		// A mutation goes on if its caller leaves, so that a repeat finds the result.
		if op.Mutation {
			ctx = context.WithoutCancel(ctx)
		} else {
			call.Invocation = ""
		}
		ctx, cancel := context.WithTimeout(ctx, actionPatience)
		defer cancel()
		call.Body = nil
		c := caller{Call: call, ctx: ctx, operation: op.Name, target: request.Target()}
		act := func() (jsontext.Value, error) {
			result, err := perform(c, request)
			if err != nil {
				return nil, err
			}
			return json.Marshal(result, jsontext.AllowInvalidUTF8(true))
		}
		if op.Mutation {
			hash := sha256.New()
			hash.Write([]byte(op.Name))
			if err := json.MarshalWrite(hash, request); err != nil {
				return nil, err
			}
			return e.once(c, hash.Sum(nil), act)
		}
		result, err := act()
		if err != nil && api.ErrorOf(err).Code == api.Denied {
			err = errors.Join(err, e.update(func(tx store.Tx) error { return tx.Audit(store.Denial, c.record(err)) }))
		}
		return result, err
	}}
}

// malformed words a decoding error. The library's own text would quote a
// member's name whole, and that can be megabytes long.
func malformed(err error) error {
	if e, ok := errors.AsType[*json.SemanticError](err); ok {
		return api.Errorf(api.Invalid, "at %.64q in the body: %.128v", e.JSONPointer, cmp.Or(e.Err, errors.New("the value has the wrong type")))
	}
	if e, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return api.Errorf(api.Invalid, "the body is not valid JSON at byte %d: %.128v", e.ByteOffset, e.Err)
	}
	return api.Errorf(api.Invalid, "the body is not valid JSON: %.128v", err)
}

func asOperator[Request, Result any](perform func(caller, Request) (Result, error)) func(caller, Request) (Result, error) {
	return func(c caller, r Request) (Result, error) {
		c.operator = true
		return perform(c, r)
	}
}
