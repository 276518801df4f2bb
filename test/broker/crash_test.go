package broker

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"agentsuite-provider/internal/broker/api"
	"agentsuite-provider/test/harness"
)

// crashes kills a broker during mutations, and keeps what it acknowledged.
type crashes struct {
	*broker
	random *rand.Rand
	// window holds, for each operation, the time in which to kill. It shrinks
	// after a kill that came late and grows after one that came early.
	window map[string]time.Duration
	// completed holds invocation ids.
	completed        []string
	granted, revoked []api.Grant
	cut, unknown     int
}

// during runs f, kills the broker at a random point in or just after it, and
// starts the broker again.
func (c *crashes) during(operation string, f func() error) error {
	process, killed := c.process, make(chan struct{})
	window := cmp.Or(c.window[operation], 5*time.Millisecond)
	delay := unix.NsecToTimespec(c.random.Int64N(int64(window)))
	go func() {
		defer close(killed)
		// time.Sleep would round up to a millisecond.
		_ = unix.Nanosleep(&delay, nil)
		_ = process.Cmd.Process.Kill()
	}()
	err := f()
	if err == nil {
		c.window[operation] = window * 4 / 5
	} else {
		c.cut, c.window[operation] = c.cut+1, window*5/4
	}
	<-killed
	process.Wait()
	c.start()
	return err
}

// mutate interrupts a mutation, repeats it, and checks how often it took effect.
func mutate[Request api.Subject, Result any](c *crashes, id string, op api.Op[Request, Result], r Request, effects func() int) {
	var first Result
	firstErr := c.during(op.Name, func() (err error) {
		first, err = call(c.broker, alice, id, op, r)
		return err
	})
	again, err := call(c.broker, alice, id, op, r)
	switch n := effects(); {
	case err == nil && n == 1 && (firstErr != nil || reflect.DeepEqual(first, again)):
		c.completed = append(c.completed, id)
	case code(err) == api.ReconcileRequired && firstErr != nil && n <= 1:
		c.unknown++
	default:
		c.t.Fatalf("%s: first %v, %v; then %v, %v; %d effects", id, first, firstErr, again, err, n)
	}
}

func (c *crashes) approve(name string, ttl uint32) {
	ask := api.Ask{Root: c.top + "/more/" + name, Access: api.AccessWork, TTLSeconds: ttl}
	g := succeed(c.broker, bob, api.GrantRequest, ask)
	if c.during(api.GrantApprove.Name, func() (err error) {
		g, err = call(c.broker, root, "", api.GrantApprove, api.ID{ID: g.ID})
		return err
	}) == nil {
		c.granted = append(c.granted, g)
	} else {
		// Unacknowledged requests would otherwise fill the agent's quota.
		for _, other := range succeed(c.broker, root, api.GrantList, api.None{}) {
			if !other.Approved {
				succeed(c.broker, root, api.GrantDeny, api.ID{ID: other.ID})
			}
		}
	}
}

func (c *crashes) revoke() {
	g := succeed(c.broker, bob, api.GrantRequest, api.Ask{Root: c.top + "/more/revoked" + fmt.Sprint(c.random.Int()), Access: api.AccessWork})
	succeed(c.broker, root, api.GrantApprove, api.ID{ID: g.ID})
	if c.during(api.GrantRevoke.Name, func() error {
		_, err := call(c.broker, bob, "", api.GrantRevoke, api.ID{ID: g.ID})
		return err
	}) == nil {
		c.revoked = append(c.revoked, g)
	}
}

// checkGrants returns how many acknowledged grants have expired.
func (c *crashes) checkGrants() (expired int) {
	before := time.Now()
	listed := succeed(c.broker, root, api.GrantList, api.None{})
	holds := func(g api.Grant) bool {
		return slices.ContainsFunc(listed, func(l api.Grant) bool { return l.ID == g.ID && l.Approved })
	}
	for _, g := range c.granted {
		switch timed := !g.Expires.IsZero(); {
		case timed && before.After(g.Expires):
			if expired++; holds(g) {
				c.t.Fatalf("an expired grant is back: %+v", g)
			}
		case (!timed || time.Now().Before(g.Expires)) && !holds(g):
			c.t.Fatalf("an acknowledged grant is lost: %+v", g)
		}
	}
	if i := slices.IndexFunc(c.revoked, holds); i >= 0 {
		c.t.Fatalf("a revoked grant is back: %+v", c.revoked[i])
	}
	return expired
}

func TestKilledDuringMutations(t *testing.T) {
	c := &crashes{broker: startBroker(t), random: rand.New(rand.NewPCG(1, 2)), window: map[string]time.Duration{}}
	ledger := c.top + "/app/ledger"
	harness.Check(t, os.WriteFile(ledger, []byte("END"), 0o644))
	for i := range 200 {
		switch id := fmt.Sprintf("web%d.", i); i % 5 {
		case 0, 1:
			mutate(c, id, api.ContainerRestart, api.Named{Name: id}, func() int { return c.docker.count(id) })
		case 2:
			mutate(c, id, api.FilePatch, api.Patch{Path: ledger, Old: "END", New: id + "END"}, func() int {
				text, err := os.ReadFile(ledger)
				harness.Check(t, err)
				return strings.Count(string(text), id)
			})
		case 3:
			c.approve(id, uint32(i%2))
		case 4:
			c.revoke()
		}
		c.checkGrants()
	}

	// The worst point, for certain: after the action and before its record.
	process := c.process
	c.docker.setOnRestart(func() { _ = process.Cmd.Process.Kill() })
	for _, want := range []api.Code{"none", api.ReconcileRequired} {
		if _, err := call(c.broker, alice, "last", api.ContainerRestart, api.Named{Name: "web"}); code(err) != want || c.docker.count("web") != 1 {
			t.Fatalf("got %v after %d restarts, want %s", err, c.docker.count("web"), want)
		}
		if want == "none" {
			process.Wait()
			c.start()
		}
	}

	harness.Eventually(t, "a grant expires", func() bool { return c.checkGrants() > 0 })
	for _, g := range c.granted {
		ended := !g.Expires.IsZero() && time.Now().After(g.Expires)
		_, err := call(c.broker, bob, g.ID, api.FileMkdir, api.Path{Path: g.Root})
		if ended && code(err) != api.Denied || g.Expires.IsZero() && err != nil {
			t.Errorf("under %+v: %v", g, err)
		}
	}
	trail := succeed(c.broker, root, api.AuditList, api.Page{})
	for _, id := range c.completed {
		if n := len(slices.DeleteFunc(slices.Clone(trail), func(r api.Record) bool { return r.Invocation != id })); n != 1 {
			t.Errorf("%s has %d audit records", id, n)
		}
	}
	if unknown := succeed(c.broker, root, api.JournalUnknown, api.None{}); len(unknown) != c.unknown+1 {
		t.Errorf("the operator sees %d unknown outcomes, and the agent %d", len(unknown), c.unknown+1)
	}
	t.Logf("of 200 kills, %d came before the answer, and %d left an unknown outcome", c.cut, c.unknown)
	if c.cut < 10 || c.cut > 190 {
		t.Error("the kills were not spread over the mutations")
	}
}
