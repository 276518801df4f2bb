package store

import (
	"encoding/binary"
	"errors"
	"maps"
	"slices"

	"github.com/go-json-experiment/json"

	"agentsuite-provider/internal/broker/api"
)

const pageSize = 1000

// Class is a part of the audit trail. Each class of each uid drops its own
// oldest records, so a flood of one kind erases no other.
type Class byte

// The classes of audit record.
const (
	// Authority covers changes to grants, the policy and the journal.
	Authority Class = 'g'
	Action    Class = 'a'
	Denial    Class = 'd'
)

// Audit appends a record, and gives it its time and sequence number.
func (t Tx) Audit(class Class, r api.Record) error {
	trail := t.bucket(auditBucket)
	ring, err := trail.CreateBucketIfNotExists(binary.BigEndian.AppendUint32([]byte{byte(class)}, r.UID))
	if err != nil {
		return err
	}
	if r.Sequence, err = trail.NextSequence(); err != nil {
		return err
	}
	written, err := ring.NextSequence()
	if err == nil && written > t.limits.Records {
		oldest, _ := ring.Cursor().First()
		err = ring.Delete(oldest)
	}
	// What was done is kept whole, or padding would hide it. Its request had a limit.
	if r.Time, r.Detail = t.now, clip(r.Detail); r.Outcome != "ok" {
		r.Target = clip(r.Target)
	}
	return errors.Join(err, put(ring, number(r.Sequence), r))
}

// Records returns a page of the audit trail, oldest first.
func (t Tx) Records(page api.Page) ([]api.Record, error) {
	trail, found := t.bucket(auditBucket), map[uint64][]byte{}
	err := trail.ForEachBucket(func(name []byte) error {
		cursor := trail.Bucket(name).Cursor()
		key, data := cursor.Last()
		step := cursor.Prev
		if page.After != nil {
			key, data = cursor.Seek(number(*page.After + 1))
			step = cursor.Next
		}
		for n := 0; key != nil && n < pageSize; n++ {
			found[binary.BigEndian.Uint64(key)] = data
			key, data = step()
		}
		return nil
	})
	order := slices.Sorted(maps.Keys(found))
	if page.After == nil {
		order = order[max(len(order)-pageSize, 0):]
	}
	records := make([]api.Record, min(len(order), pageSize))
	for i := range records {
		err = errors.Join(err, json.Unmarshal(found[order[i]], &records[i]))
	}
	return records, err
}
