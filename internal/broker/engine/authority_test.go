package engine

import (
	"os"
	"strings"
	"testing"
	"time"

	"agentsuite-provider/internal/broker/api"
	"agentsuite-provider/internal/broker/policy"
	"agentsuite-provider/internal/broker/store"
)

func TestGrantLifecycle(t *testing.T) {
	f := newFixture(t)
	id := api.ID{ID: succeed(f, alice, api.GrantRequest, f.more(60)).ID}
	fail(f, api.Denied, alice, api.FileWrite, f.write("more"))
	fail(f, api.NotFound, alice, api.GrantApprove, id)
	f.pass(9 * time.Minute)
	succeed(f, operator, api.GrantApprove, id)
	succeed(f, alice, api.FileWrite, f.write("more"))
	fail(f, api.Denied, alice, api.FileRemove, api.Remove{Path: f.write("more").Path})

	fail(f, api.Denied, bob, api.FileWrite, f.write("more"))
	fail(f, api.NotFound, bob, api.GrantRevoke, id)
	if seen := succeed(f, bob, api.GrantList, api.None{}); len(seen) != 0 {
		t.Errorf("another agent sees %v", seen)
	}

	f.pass(30 * time.Second)
	fail(f, api.NotFound, operator, api.GrantApprove, id)
	f.restart(nil)
	succeed(f, alice, api.FileWrite, f.write("more"))
	f.pass(30 * time.Second)
	fail(f, api.Denied, alice, api.FileWrite, f.write("more"))
	f.pass(-time.Minute)
	f.restart(nil)
	fail(f, api.Denied, alice, api.FileWrite, f.write("more"))

	var trail []string
	for _, r := range succeed(f, operator, api.AuditList, api.Page{}) {
		if strings.HasPrefix(r.Operation, "grant.") {
			trail = append(trail, r.Operation)
		}
	}
	if got := strings.Join(trail, " "); got != "grant.pending grant.request grant.approve grant.expire" {
		t.Errorf("the trail is %s", got)
	}
}

func TestRequestsLapseAndAreBounded(t *testing.T) {
	f := newFixture(t)
	var id api.ID
	for range maxPending {
		id.ID = succeed(f, alice, api.GrantRequest, f.more(60)).ID
	}
	fail(f, api.Busy, alice, api.GrantRequest, f.more(60))
	denied := api.ID{ID: succeed(f, bob, api.GrantRequest, f.more(60)).ID}
	succeed(f, operator, api.GrantDeny, denied)
	fail(f, api.NotFound, operator, api.GrantApprove, denied)
	f.pass(pendingLife)
	fail(f, api.NotFound, operator, api.GrantApprove, id)
}

func TestApprovalChecksTheRootAgain(t *testing.T) {
	f := newFixture(t)
	id := api.ID{ID: succeed(f, alice, api.GrantRequest, f.more(60)).ID}
	must(t, os.Remove(f.top+"/more"))
	must(t, os.Symlink("app", f.top+"/more"))
	fail(f, api.Invalid, operator, api.GrantApprove, id)
}

func TestClockSetBackWhileDownEndsTimedGrants(t *testing.T) {
	f := newFixture(t)
	f.grant(alice, f.more(60))
	f.grant(bob, f.more(0))
	f.pass(-time.Hour)
	f.restart(nil)
	fail(f, api.Denied, alice, api.FileWrite, f.write("more"))
	f.pass(1000 * time.Hour)
	succeed(f, bob, api.FileWrite, f.write("more"))
	f.restart(func(c *Config) { c.Ceiling += "/app" })
	fail(f, api.Denied, bob, api.FileWrite, f.write("more"))
}

func TestEndOfAGrantEndsItsJobs(t *testing.T) {
	for why, end := range map[string]func(*fixture, api.ID){
		"was revoked": func(f *fixture, id api.ID) { succeed(f, alice, api.GrantRevoke, id) },
		"revoked":     func(f *fixture, _ api.ID) { succeed(f, operator, api.GrantRevokeAll, api.None{}) },
		"expired":     func(f *fixture, _ api.ID) { f.pass(time.Hour); f.onExpiry() },
	} {
		f := newFixture(t)
		unrelated := f.run(alice)
		id := f.grant(alice, api.Ask{Capabilities: []string{policy.NetworkUnrestricted}, TTLSeconds: 600})
		relying, others := f.run(alice), f.run(bob)
		if unrelated.Network != policy.Blocked || relying.Network != policy.Unrestricted || others.Network != policy.Blocked {
			t.Errorf("networks: %v, %v, %v", unrelated, relying, others)
		}
		end(f, id)
		f.wantEnd(alice, relying, why)
		succeed(f, alice, api.JobCancel, api.ID{ID: unrelated.ID})
		f.wantEnd(alice, unrelated, "cancelled")
	}
}

func TestExpiryNeedsNoRequest(t *testing.T) {
	f := newFixture(t)
	f.grant(alice, f.more(2))
	f.wantEnd(alice, f.run(alice), "expired")
}

func TestMemoryLimitInTheWrongUnitIsRefused(t *testing.T) {
	f := newFixture(t)
	fail(f, api.Invalid, alice, api.JobStart, api.Command{Command: "x", Dir: f.top + "/app", MemoryBytes: 512})
}

func TestJobsBelongToTheirAgent(t *testing.T) {
	f := newFixture(t)
	j := f.run(alice)
	for range 2 {
		fail(f, api.NotFound, bob, api.JobOutput, api.ID{ID: j.ID})
		fail(f, api.NotFound, bob, api.JobCancel, api.ID{ID: j.ID})
		if got := succeed(f, alice, api.JobOutput, api.ID{ID: j.ID}); string(got.Content) != "work" {
			t.Errorf("output %q", got.Content)
		}
		f.restart(nil)
	}
	f.wantEnd(alice, j, "the broker stopped")
	for range maxRunning {
		f.run(alice)
	}
	fail(f, api.Busy, alice, api.JobStart, api.Command{Command: "x", Dir: f.top + "/app"})
	f.run(bob)
}

func TestOnlyAReloadActivatesAnEdit(t *testing.T) {
	f := newFixture(t)
	f.edit(strings.ReplaceAll(basePolicy, "write: [", "write: [TOP/more, "))
	f.restart(nil)
	fail(f, api.Denied, alice, api.FileWrite, f.write("more"))
	fail(f, api.NotFound, alice, api.PolicyReload, api.None{})
	before := f.run(alice)
	succeed(f, operator, api.PolicyReload, api.None{})
	succeed(f, alice, api.FileWrite, f.write("more"))
	wider := f.run(alice)

	f.edit(basePolicy + "bogus: 1\n")
	fail(f, api.InvalidPolicy, operator, api.PolicyReload, api.None{})
	succeed(f, alice, api.FileWrite, f.write("more"))

	f.grant(bob, f.more(0))
	f.edit(basePolicy + "privilege: {admin: deny}\n")
	succeed(f, operator, api.PolicyReload, api.None{})
	fail(f, api.Denied, bob, api.FileWrite, f.write("more"))
	f.wantEnd(alice, wider, "the new policy")
	succeed(f, alice, api.JobCancel, api.ID{ID: before.ID})
	f.wantEnd(alice, before, "cancelled")
}

func TestActivePolicyAboveANewMaximumGrantsNothing(t *testing.T) {
	f := newFixture(t)
	f.edit(basePolicy + "grant: {max_ttl_minutes: 60}\n")
	succeed(f, operator, api.PolicyReload, api.None{})
	f.restart(func(c *Config) { c.MaxTTL = time.Minute })
	fail(f, api.Denied, alice, api.FileWrite, f.write("app"))
	f.edit(basePolicy)
	succeed(f, operator, api.PolicyReload, api.None{})
	succeed(f, alice, api.FileWrite, f.write("app"))
}

// A reload can leave a job's terms resting on a grant that it did not start with.
func TestJobEndsWithTheGrantThatReplacedItsPolicy(t *testing.T) {
	f := newFixture(t)
	f.edit(strings.ReplaceAll(basePolicy, "write: [", "write: [TOP/more, "))
	succeed(f, operator, api.PolicyReload, api.None{})
	id, j := f.grant(alice, f.more(60)), f.run(alice)
	f.edit(basePolicy)
	succeed(f, operator, api.PolicyReload, api.None{})
	succeed(f, operator, api.GrantRevoke, id)
	succeed(f, alice, api.JobCancel, api.ID{ID: j.ID})
	f.wantEnd(alice, j, "was revoked")
}

func TestRevocationOutlivesAFailedWrite(t *testing.T) {
	f := newFixture(t)
	id := f.grant(alice, f.more(0))
	broken, err := store.Open(f.top+"/closed.db", store.DefaultLimits())
	must(t, err)
	must(t, broken.Close())
	use := func(s *store.Store) (previous *store.Store) {
		f.mu.Lock()
		defer f.mu.Unlock()
		previous, f.config.Store = f.config.Store, s
		return previous
	}
	working := use(broken)
	fail(f, api.Failed, operator, api.GrantRevoke, id)
	use(working)
	fail(f, api.Denied, alice, api.FileWrite, f.write("more"))
	f.restart(nil)
	fail(f, api.Denied, alice, api.FileWrite, f.write("more"))
}

func TestClockSetBackBeforeARestartExtendsNoGrant(t *testing.T) {
	f := newFixture(t)
	f.grant(alice, f.more(60))
	f.pass(-time.Hour)
	succeed(f, alice, api.FileWrite, f.write("app"))
	f.restart(nil)
	fail(f, api.Denied, alice, api.FileWrite, f.write("more"))
	f.grant(alice, f.more(60))
	f.restart(nil)
	succeed(f, alice, api.FileWrite, f.write("more"))
}

func TestPaddingHidesNoCommandFromTheAudit(t *testing.T) {
	f := newFixture(t)
	succeed(f, alice, api.JobStart, api.Command{Command: strings.Repeat(" ", 60_000) + "payload", Dir: f.top + "/app"})
	records := succeed(f, operator, api.AuditList, api.Page{})
	if last := records[len(records)-1]; !strings.HasSuffix(last.Target, "payload") {
		t.Errorf("the record of %s lacks the command", last.Operation)
	}
}
