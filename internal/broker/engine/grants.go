package engine

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"agentsuite-provider/internal/broker/api"
	"agentsuite-provider/internal/broker/files"
	"agentsuite-provider/internal/broker/store"
)

const (
	pendingLife = 10 * time.Minute
	// These bound the grants of one agent.
	maxPending = 16
	maxGrants  = 256
)

func newID() string { return strings.ToLower(rand.Text()[:16]) }

func (e *Engine) request(c caller, ask api.Ask) (api.Grant, error) {
	return locked(e, func() (api.Grant, error) {
		ask, err := e.checkAsk(c.UID, ask)
		if err != nil {
			return api.Grant{}, err
		}
		approved := len(e.authorityLocked(c.UID).Grants)
		if all := len(e.matching(c.sees)); all >= maxGrants || all-approved >= maxPending {
			return api.Grant{}, api.Errorf(api.Busy, "an agent may have %d pending requests and %d grants; revoke one first", maxPending, maxGrants)
		}
		g := api.Grant{ID: newID(), UID: c.UID, Ask: ask, Expires: e.config.Now().Add(pendingLife)}
		return g, e.save(g, grantRecord(c.UID, "grant.pending", "awaits an operator", g))
	})
}

func (e *Engine) checkAsk(uid uint32, ask api.Ask) (api.Ask, error) {
	ask, err := e.authorityLocked(uid).Ask(ask)
	if err == nil && ask.Root != "" {
		if err := files.CheckRoot(ask.Root); err != nil {
			return ask, api.Errorf(api.Invalid, "%q cannot be a root: %v", ask.Root, err)
		}
	}
	return ask, err
}

func (e *Engine) approve(c caller, r api.ID) (api.Grant, error) {
	return locked(e, func() (api.Grant, error) {
		g, err := e.pending(r.ID)
		if err != nil {
			return g, err
		}
		if _, err := e.checkAsk(g.UID, g.Ask); err != nil {
			return g, err
		}
		g.Approved, g.Expires = true, time.Time{}
		if g.TTLSeconds > 0 {
			g.Expires = e.config.Now().Add(time.Duration(g.TTLSeconds) * time.Second)
		}
		return g, e.save(g, grantRecord(c.UID, c.operation, "was approved", g))
	})
}

func (e *Engine) deny(c caller, r api.ID) (api.Grant, error) {
	return locked(e, func() (api.Grant, error) {
		g, err := e.pending(r.ID)
		if err != nil {
			return g, err
		}
		return g, e.end(c.UID, c.operation, "was denied", []api.Grant{g})
	})
}

func (e *Engine) pending(id string) (api.Grant, error) {
	g, ok := e.grants[id]
	if !ok || g.Approved {
		return g, api.Errorf(api.NotFound, "no request %.64q is pending; one lapses after %v", id, pendingLife)
	}
	return g, nil
}

func (e *Engine) revoke(c caller, r api.ID) (api.Grant, error) {
	return locked(e, func() (api.Grant, error) {
		g, ok := e.grants[r.ID]
		if !ok || !c.sees(g) {
			return api.Grant{}, api.Errorf(api.NotFound, "there is no grant %.64q", r.ID)
		}
		return g, e.end(c.UID, c.operation, "was revoked", []api.Grant{g})
	})
}

func (e *Engine) revokeAll(c caller, _ api.None) ([]api.Grant, error) {
	return locked(e, func() ([]api.Grant, error) {
		all := e.matching(c.sees)
		return all, e.end(c.UID, c.operation, "was revoked", all)
	})
}

func (e *Engine) listGrants(c caller, _ api.None) ([]api.Grant, error) {
	return locked(e, func() ([]api.Grant, error) { return e.matching(c.sees), nil })
}

func (c caller) sees(g api.Grant) bool { return c.operator || g.UID == c.UID }

func (e *Engine) matching(match func(api.Grant) bool) (found []api.Grant) {
	for _, g := range e.grants {
		if match(g) {
			found = append(found, g)
		}
	}
	slices.SortFunc(found, func(a, b api.Grant) int { return cmp.Or(a.Expires.Compare(b.Expires), cmp.Compare(a.ID, b.ID)) })
	return found
}

// save widens authority, so it takes effect only once it is on disk.
func (e *Engine) save(g api.Grant, record api.Record) error {
	if err := e.update(func(tx store.Tx) error { return errors.Join(tx.PutGrant(g), tx.Audit(store.Authority, record)) }); err != nil {
		return err
	}
	e.grants[g.ID] = g
	e.schedule()
	return nil
}

// end narrows authority, so it takes effect even if the disk fails.
func (e *Engine) end(actor uint32, operation, why string, grants []api.Grant) error {
	if len(grants) == 0 {
		return nil
	}
	for _, g := range grants {
		delete(e.grants, g.ID)
		for _, j := range e.jobs {
			// After a reload, a job may rest on a grant that it did not start with.
			if j.uid == g.UID && (slices.Contains(j.terms.Grants, g.ID) || !e.allows(j)) {
				j.cancel(fmt.Errorf("grant %s %s", g.ID, why))
			}
		}
		e.unrecorded = append(e.unrecorded, ending{g.ID, grantRecord(actor, operation, why, g)})
	}
	return e.recordEndings()
}

// ending is the end of a grant, and its audit record.
type ending struct {
	grant  string
	record api.Record
}

// recordEndings keeps what it cannot write for the next try, because a restart
// would bring those grants back.
func (e *Engine) recordEndings() error {
	if len(e.unrecorded) == 0 {
		return nil
	}
	err := e.update(func(tx store.Tx) (err error) {
		for _, end := range e.unrecorded {
			err = errors.Join(err, tx.DeleteGrant(end.grant), tx.Audit(store.Authority, end.record))
		}
		return err
	})
	if err != nil {
		e.schedule()
		return fmt.Errorf("a grant has ended, but a restart would bring it back until the state can be written again: %w", err)
	}
	e.unrecorded = nil
	return nil
}

func grantRecord(actor uint32, operation, what string, g api.Grant) api.Record {
	detail := fmt.Sprintf("grant %s of uid %d %s", g.ID, g.UID, what)
	if g.Reason != "" {
		detail += "; its reason: " + g.Reason
	}
	return api.Record{UID: actor, Operation: operation, Target: g.Target(), Outcome: "ok", Detail: detail}
}

// expire ends the grants whose time is up by either clock: the monotonic one
// stands still in suspend, and the wall clock can be set back.
func (e *Engine) expire() (err error) {
	// This failure was reported once, and must not stand in the way of further revocations.
	_ = e.recordEndings()
	now := e.config.Now()
	for _, g := range e.matching(func(g api.Grant) bool {
		return !g.Expires.IsZero() && (!now.Before(g.Expires) || !now.Round(0).Before(g.Expires))
	}) {
		err = errors.Join(err, e.end(g.UID, "grant.expire", "expired", []api.Grant{g}))
	}
	return err
}

// schedule sets the timer for the next expiry, or a minute if that is sooner,
// so as to notice a jump of the wall clock. A failed write is tried each second.
func (e *Engine) schedule() {
	timed := e.matching(func(g api.Grant) bool { return !g.Expires.IsZero() })
	switch {
	case e.stopped:
	case len(e.unrecorded) > 0:
		e.expiry.Reset(time.Second)
	case len(timed) > 0:
		e.expiry.Reset(min(timed[0].Expires.Sub(e.config.Now()), time.Minute))
	}
}

func (e *Engine) onExpiry() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.stopped {
		return
	}
	if err := e.expire(); err != nil {
		slog.Error("cannot record an expiry", "error", err)
	}
	e.schedule()
}

// resumeGrants loads the grants. If the clock is behind any earlier update,
// nobody knows how much time has passed, so every grant with a term ends.
func (e *Engine) resumeGrants() error {
	grants, grantsErr := store.View(e.config.Store, store.Tx.Grants)
	last, clockErr := store.View(e.config.Store, store.Tx.Clock)
	if err := errors.Join(grantsErr, clockErr); err != nil {
		return err
	}
	now := e.config.Now()
	var timed []api.Grant
	for _, g := range grants {
		if !g.Expires.IsZero() {
			// The same instant, with a monotonic reading.
			g.Expires = now.Add(g.Expires.Sub(now))
			timed = append(timed, g)
		}
		e.grants[g.ID] = g
	}
	e.schedule()
	if !now.Before(last) {
		return nil
	}
	if err := e.end(uint32(os.Geteuid()), "grant.expire", "ended because the clock was set back", timed); err != nil {
		return err
	}
	return e.update(store.Tx.ResetClock)
}
