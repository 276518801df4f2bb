package engine

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"agentsuite-provider/internal/broker/api"
	"agentsuite-provider/internal/broker/store"
)

const maxInvocation = 128

// unknownOutcome marks a failure after which the action may have happened.
type unknownOutcome struct{ error }

func (u unknownOutcome) Unwrap() error { return u.error }

// once performs a mutation at most once for its invocation id. The journal has
// the intent before the action and the result before the answer, so a crash
// between the two leaves an entry that is never retried.
func (e *Engine) once(c caller, hash []byte, act func() (jsontext.Value, error)) (jsontext.Value, error) {
	if c.Invocation == "" {
		return nil, api.Errorf(api.InvocationRequired, "%s needs an invocation id, in the %s header", c.operation, api.InvocationHeader)
	}
	if len(c.Invocation) > maxInvocation || strings.ContainsFunc(c.Invocation, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, api.Errorf(api.Invalid, "an invocation id is at most %d visible ASCII characters", maxInvocation)
	}
	id := store.Invocation{UID: c.UID, ID: c.Invocation}
	release, err := e.claim(id)
	if err != nil {
		return nil, err
	}
	defer release()

	earlier, err := store.View(e.config.Store, func(tx store.Tx) (*store.Entry, error) { return tx.Lookup(id) })
	switch {
	case err != nil:
		return nil, err
	case earlier == nil:
	case !bytes.Equal(earlier.Hash, hash):
		return nil, api.Errorf(api.Conflict, "invocation %s was a different request; use a new id", id.ID)
	case earlier.Result == nil:
		return nil, api.Errorf(api.ReconcileRequired, "invocation %s began and its outcome is unknown; look at what it acted on, then use a new id if it is still needed", id.ID)
	default:
		return earlier.Result, nil
	}

	entry := store.Entry{Hash: hash, Operation: c.operation, Target: c.target}
	if err := e.update(func(tx store.Tx) error { return tx.Begin(id, entry) }); err != nil {
		return nil, err
	}
	result, actErr := act()
	err = e.update(func(tx store.Tx) error {
		record, class := c.record(actErr), store.Action
		if record.Outcome == string(api.Denied) {
			class = store.Denial
		}
		if actErr == nil {
			// Results name jobs and grants, and hold no content.
			record.Detail = string(result)
			return errors.Join(tx.Audit(class, record), tx.Complete(id, result))
		}
		if _, unknown := errors.AsType[unknownOutcome](actErr); unknown {
			return tx.Audit(class, record)
		}
		return errors.Join(tx.Audit(class, record), tx.Forget(id))
	})
	if err != nil {
		return nil, api.Errorf(api.ReconcileRequired, "the outcome of invocation %s could not be recorded: %v", id.ID, err)
	}
	return result, actErr
}

func (e *Engine) claim(id store.Invocation) (release func(), err error) {
	if _, taken := e.underway.LoadOrStore(id, struct{}{}); taken {
		return nil, api.Errorf(api.InProgress, "invocation %s is being performed; repeat it later for the result", id.ID)
	}
	return func() { e.underway.Delete(id) }, nil
}

func (e *Engine) listUnknown(caller, api.None) ([]api.Unknown, error) {
	unknown, err := store.View(e.config.Store, store.Tx.Unknown)
	return slices.DeleteFunc(unknown, func(u api.Unknown) bool {
		_, underway := e.underway.Load(store.Invocation{UID: u.UID, ID: u.Invocation})
		return underway
	}), err
}

// settle moves an unknown outcome from the journal to the audit trail.
func (e *Engine) settle(c caller, r api.Settle) (api.None, error) {
	id := store.Invocation{UID: r.UID, ID: r.Invocation}
	release, err := e.claim(id)
	if err != nil {
		return api.None{}, err
	}
	defer release()
	return api.None{}, e.update(func(tx store.Tx) error {
		entry, err := tx.Lookup(id)
		if err != nil {
			return err
		}
		if entry == nil || entry.Result != nil {
			return api.Errorf(api.NotFound, "uid %d has no invocation %.128q with an unknown outcome", id.UID, id.ID)
		}
		record := c.record(nil)
		record.Detail = entry.Operation + " " + entry.Target
		return errors.Join(tx.Forget(id), tx.Audit(store.Authority, record))
	})
}
