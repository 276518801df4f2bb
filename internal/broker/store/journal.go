package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"agentsuite-provider/internal/broker/api"
)

// Invocation identifies a mutation. Each uid has its own ids.
type Invocation struct {
	UID uint32
	ID  string
}

// Entry is the journal's record of a mutation.
type Entry struct {
	// Hash covers the operation and all its arguments.
	Hash      []byte    `json:"hash"`
	Operation string    `json:"operation"`
	Target    string    `json:"target,omitempty"`
	Begun     time.Time `json:"begun"`
	// Result is absent while the outcome is unknown.
	Result jsontext.Value `json:"result,omitzero"`
}

// Lookup returns an invocation's entry, or nil.
func (t Tx) Lookup(id Invocation) (*Entry, error) {
	entries, err := t.own(journalBucket, id.UID)
	if err != nil {
		return nil, err
	}
	entry, _, err := get[*Entry](entries, []byte(id.ID))
	return entry, err
}

// Begin records that a new mutation is about to be performed. A full journal
// refuses it, because forgetting an entry early would let a repeat run twice.
func (t Tx) Begin(id Invocation, entry Entry) error {
	if err := t.prune(id.UID); err != nil {
		return err
	}
	entries, err := t.own(journalBucket, id.UID)
	if err != nil {
		return err
	}
	// The bucket's sequence counts its entries.
	if entries.Sequence() >= t.limits.Invocations {
		return api.Errorf(api.Busy, "the journal holds its limit of %d invocations for this agent; each is kept for %v", t.limits.Invocations, t.limits.Retention)
	}
	entry.Begun, entry.Target = t.now, clip(entry.Target)
	return errors.Join(entries.SetSequence(entries.Sequence()+1), put(entries, []byte(id.ID), entry))
}

// Complete stores the result of a mutation that has begun.
func (t Tx) Complete(id Invocation, result jsontext.Value) error {
	entry, err := t.Lookup(id)
	if err != nil || entry == nil {
		return errors.Join(errors.New("the journal entry is gone"), err)
	}
	entries, entriesErr := t.own(journalBucket, id.UID)
	expiries, expiriesErr := t.own(expiryBucket, id.UID)
	if err := errors.Join(entriesErr, expiriesErr); err != nil {
		return err
	}
	entry.Result, entry.Target = result, ""
	expiry := append(number(uint64(t.now.Add(t.limits.Retention).Unix())), id.ID...)
	return errors.Join(put(entries, []byte(id.ID), entry), expiries.Put(expiry, []byte{}))
}

// Forget removes an entry that has begun, so that its id may be used again.
func (t Tx) Forget(id Invocation) error {
	entries, err := t.own(journalBucket, id.UID)
	if err != nil {
		return err
	}
	return errors.Join(entries.SetSequence(entries.Sequence()-1), entries.Delete([]byte(id.ID)))
}

// prune forgets a few completed entries that are past their retention. Each
// Begin adds only one, so that keeps up.
func (t Tx) prune(uid uint32) error {
	expiries, err := t.own(expiryBucket, uid)
	for range 16 {
		if err != nil {
			break
		}
		key, _ := expiries.Cursor().First()
		if key == nil || bytes.Compare(key, number(uint64(t.now.Unix()))) >= 0 {
			break
		}
		err = errors.Join(t.Forget(Invocation{uid, string(key[8:])}), expiries.Delete(key))
	}
	return err
}

// Unknown returns up to a page of entries that have no result.
func (t Tx) Unknown() (unknown []api.Unknown, err error) {
	journal := t.bucket(journalBucket)
	err = journal.ForEachBucket(func(uid []byte) error {
		return each(journal.Bucket(uid), func(id []byte, e Entry) error {
			if e.Result == nil && len(unknown) < pageSize {
				unknown = append(unknown, api.Unknown{
					UID: binary.BigEndian.Uint32(uid), Invocation: string(id), Operation: e.Operation, Target: e.Target, Begun: e.Begun,
				})
			}
			return nil
		})
	})
	return unknown, err
}
