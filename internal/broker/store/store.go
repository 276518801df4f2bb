// Package store keeps the broker's state in one bbolt file: the active policy,
// grants, the journal of mutations, jobs and the audit trail. Every part is
// bounded, and a change is on disk when Update returns.
package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"agentsuite-provider/internal/broker/api"
)

const formatVersion = "1"

const (
	metaBucket    = "meta"
	grantBucket   = "grants"
	journalBucket = "journal"
	expiryBucket  = "journal-expiry"
	jobBucket     = "jobs"
	auditBucket   = "audit"
)

// Limits bound the store. Each counts for one uid, so no agent can crowd out another.
type Limits struct {
	// Invocations is the most journal entries; Retention is how long a completed one stays.
	Invocations uint64
	Retention   time.Duration
	// Records is the most audit records of each class.
	Records uint64
	Jobs    int
}

// DefaultLimits returns the limits that the broker serves with.
func DefaultLimits() Limits {
	return Limits{Invocations: 100_000, Retention: 7 * 24 * time.Hour, Records: 10_000, Jobs: 64}
}

// Store is an open state file.
type Store struct {
	db     *bolt.DB
	limits Limits
}

// Open opens or creates the state file, and locks it against other brokers.
func Open(name string, limits Limits) (*Store, error) {
	db, err := bolt.Open(name, 0o600, &bolt.Options{Timeout: time.Second})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, fmt.Errorf("another broker is using %s", name)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot open %s: %w", name, err)
	}
	if err := db.Update(initialize); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot use %s: %w", name, err), db.Close())
	}
	return &Store{db, limits}, nil
}

func initialize(tx *bolt.Tx) error {
	if first, _ := tx.Cursor().First(); first != nil {
		var version []byte
		if meta := tx.Bucket([]byte(metaBucket)); meta != nil {
			version = meta.Get([]byte("version"))
		}
		if string(version) != formatVersion {
			return fmt.Errorf("its format version is %q, and this broker reads %s; run the release that wrote it", version, formatVersion)
		}
		return nil
	}
	for _, name := range []string{metaBucket, grantBucket, journalBucket, expiryBucket, jobBucket, auditBucket} {
		if _, err := tx.CreateBucket([]byte(name)); err != nil {
			return err
		}
	}
	return tx.Bucket([]byte(metaBucket)).Put([]byte("version"), []byte(formatVersion))
}

// Close releases the file.
func (s *Store) Close() error { return s.db.Close() }

// Tx is one transaction. What its methods return outlives it.
type Tx struct {
	tx     *bolt.Tx
	limits Limits
	now    time.Time
}

// Update makes all of change's writes durable, or none of them.
func (s *Store) Update(now time.Time, change func(Tx) error) error {
	return s.db.Update(func(tx *bolt.Tx) error {
		t := Tx{tx, s.limits, now}
		latest, err := t.Clock()
		if err == nil && now.After(latest) {
			err = t.ResetClock()
		}
		if err != nil {
			return err
		}
		return change(t)
	})
}

// View reads from one snapshot.
func View[T any](s *Store, read func(Tx) (T, error)) (result T, err error) {
	err = s.db.View(func(tx *bolt.Tx) error {
		result, err = read(Tx{tx: tx, limits: s.limits})
		return err
	})
	return result, err
}

// ResetClock makes this update's time the latest, even if an earlier one's was later.
func (t Tx) ResetClock() error { return put(t.bucket(metaBucket), []byte("clock"), t.now) }

// Clock returns the latest time at which an update was made.
func (t Tx) Clock() (time.Time, error) {
	at, _, err := get[time.Time](t.bucket(metaBucket), []byte("clock"))
	return at, err
}

// Policy returns the text of the active policy, or nil if there never was one.
func (t Tx) Policy() ([]byte, error) {
	text, _, err := get[[]byte](t.bucket(metaBucket), []byte("policy"))
	return text, err
}

// SetPolicy records the active policy.
func (t Tx) SetPolicy(text []byte) error { return put(t.bucket(metaBucket), []byte("policy"), text) }

// Grants returns every grant, pending or approved.
func (t Tx) Grants() (grants []api.Grant, err error) {
	err = each(t.bucket(grantBucket), func(_ []byte, g api.Grant) error {
		grants = append(grants, g)
		return nil
	})
	return grants, err
}

// PutGrant adds or replaces a grant.
func (t Tx) PutGrant(g api.Grant) error { return put(t.bucket(grantBucket), []byte(g.ID), g) }

// DeleteGrant removes a grant for good.
func (t Tx) DeleteGrant(id string) error { return t.bucket(grantBucket).Delete([]byte(id)) }

func (t Tx) bucket(name string) *bolt.Bucket { return t.tx.Bucket([]byte(name)) }

// own returns a uid's part of a bucket; in a view it may be nil.
func (t Tx) own(name string, uid uint32) (*bolt.Bucket, error) {
	key := binary.BigEndian.AppendUint32(nil, uid)
	if !t.tx.Writable() {
		return t.bucket(name).Bucket(key), nil
	}
	return t.bucket(name).CreateBucketIfNotExists(key)
}

func put[T any](b *bolt.Bucket, key []byte, value T) error {
	data, err := json.Marshal(value, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return err
	}
	return b.Put(key, data)
}

func get[T any](b *bolt.Bucket, key []byte) (value T, found bool, err error) {
	if b == nil {
		return value, false, nil
	}
	data := b.Get(key)
	if data == nil {
		return value, false, nil
	}
	err = json.Unmarshal(data, &value)
	return value, true, err
}

func each[T any](b *bolt.Bucket, visit func(key []byte, value T) error) error {
	return b.ForEach(func(key, data []byte) error {
		var value T
		if err := json.Unmarshal(data, &value); err != nil {
			return err
		}
		return visit(key, value)
	})
}

func number(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

// clip bounds untrusted text.
func clip(text string) string {
	const most = 1024
	if len(text) > most {
		return text[:most] + "…"
	}
	return text
}
