package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"agentsuite-provider/internal/broker/api"
)

var (
	small = Limits{Invocations: 3, Retention: time.Hour, Records: 5, Jobs: 2}
	epoch = time.Unix(1_800_000_000, 0)
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T) (*Store, string) {
	name := filepath.Join(t.TempDir(), "state.db")
	s, err := Open(name, small)
	must(t, err)
	s.db.NoSync = true
	t.Cleanup(func() { _ = s.Close() })
	return s, name
}

func perform(s *Store, at time.Time, uid uint32, id string) error {
	return s.Update(at, func(tx Tx) error {
		if err := tx.Begin(Invocation{uid, id}, Entry{}); err != nil {
			return err
		}
		return tx.Complete(Invocation{uid, id}, []byte("{}"))
	})
}

func TestOtherFormatIsRefused(t *testing.T) {
	s, name := open(t)
	must(t, s.Update(epoch, func(tx Tx) error { return tx.bucket(metaBucket).Put([]byte("version"), []byte("2")) }))
	must(t, s.Close())
	if _, err := Open(name, small); err == nil || !strings.Contains(err.Error(), `format version is "2"`) {
		t.Errorf("got %v", err)
	}
}

func TestFullJournalRefusesAndNeverForgetsEarly(t *testing.T) {
	s, _ := open(t)
	must(t, s.Update(epoch, func(tx Tx) error { return tx.Begin(Invocation{1, "unknown"}, Entry{}) }))
	must(t, errors.Join(perform(s, epoch, 1, "a"), perform(s, epoch, 1, "b")))
	if err := perform(s, epoch.Add(time.Hour), 1, "c"); err == nil || api.ErrorOf(err).Code != api.Busy {
		t.Fatalf("a full journal gave %v", err)
	}
	must(t, perform(s, epoch, 2, "another agent"))
	must(t, perform(s, epoch.Add(2*time.Hour), 1, "c"))
	for id, want := range map[string]bool{"unknown": true, "a": false, "c": true} {
		if entry, err := View(s, func(tx Tx) (*Entry, error) { return tx.Lookup(Invocation{1, id}) }); err != nil || (entry != nil) != want {
			t.Errorf("%s: %+v, %v", id, entry, err)
		}
	}
}

func TestFloodErasesOnlyItsOwnKind(t *testing.T) {
	s, _ := open(t)
	must(t, s.Update(epoch, func(tx Tx) error {
		err := errors.Join(tx.Audit(Action, api.Record{UID: 1}), tx.Audit(Denial, api.Record{UID: 2}))
		for range 20 {
			err = errors.Join(err, tx.Audit(Denial, api.Record{UID: 1, Target: "\xff"}))
		}
		return err
	}))
	for want, page := range map[string]api.Page{"[1 2 18 19 20 21 22]": {}, "[20 21 22]": {After: new(uint64(19))}} {
		records, err := View(s, func(tx Tx) ([]api.Record, error) { return tx.Records(page) })
		var got []uint64
		for _, r := range records {
			got = append(got, r.Sequence)
		}
		if err != nil || fmt.Sprint(got) != want {
			t.Errorf("got %v, %v; want %s", got, err, want)
		}
	}
}

func TestFileStopsGrowing(t *testing.T) {
	s, name := open(t)
	var sizes [2]int64
	must(t, s.Update(epoch, func(tx Tx) error { return tx.PutJob(1, api.Job{ID: "long", State: api.Running}, api.Content{}) }))
	for i := range 1000 {
		at, id := epoch.Add(time.Duration(i)*time.Hour), fmt.Sprint(i)
		must(t, perform(s, at, 1, id))
		must(t, s.Update(at, func(tx Tx) error {
			return errors.Join(tx.Audit(Action, api.Record{Target: strings.Repeat("x", 9999)}),
				tx.PutJob(1, api.Job{ID: id, State: api.Exited, Started: at}, api.Content{Content: make([]byte, 2000)}))
		}))
		info, err := os.Stat(name)
		must(t, err)
		sizes[min(i/100, 1)] = info.Size()
	}
	if sizes[1] > sizes[0] {
		t.Errorf("it grew from %d to %d bytes", sizes[0], sizes[1])
	}
	for id, want := range map[string]bool{"long": true, "997": false, "998": true, "999": true} {
		if _, err := View(s, func(tx Tx) (api.Job, error) { return tx.Job(1, id) }); (err == nil) != want {
			t.Errorf("job %s: %v", id, err)
		}
	}
}

func TestJobCutOffByACrashIsAudited(t *testing.T) {
	s, _ := open(t)
	must(t, s.Update(epoch, func(tx Tx) error { return tx.PutJob(7, api.Job{ID: "j", State: api.Running}, api.Content{}) }))
	must(t, s.Update(epoch, func(tx Tx) error { return tx.EndRunningJobs("it died") }))
	got, err := View(s, func(tx Tx) ([]api.Record, error) { return tx.Records(api.Page{}) })
	if err != nil || len(got) != 1 || got[0].UID != 7 || got[0].Target != "j" || got[0].Detail != "it died" {
		t.Errorf("got %+v, %v", got, err)
	}
}
