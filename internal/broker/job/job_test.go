package job

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"agentsuite-provider/internal/broker/authority"
	"agentsuite-provider/internal/broker/policy"
	"agentsuite-provider/internal/broker/tail"
	"agentsuite-provider/internal/plan"
	"agentsuite-provider/test/harness"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == Subcommand {
		if Launch() != nil {
			os.Exit(1)
		}
		return
	}
	if len(os.Args) == 2 && os.Args[1] == setIDCommand {
		makeSetID()
		return
	}
	harness.Main(m)
}

func TestPlan(t *testing.T) {
	terms := authority.Terms{Read: []string{"/r"}, Write: []string{"/w", "/etc"}, Exposed: []string{"/w/.env"}}
	judge := plan.NewFileJudge(planFor(terms, []string{"/w/.env", "/r/.env"}, []string{"/etc/broker"}).Files)
	for name, want := range map[string]plan.Access{
		"/usr/bin/sh": plan.Read, "/r/f": plan.Read, "/w/f": plan.Write, "/etc/hosts": plan.Write, "/w/.env": plan.Write,
		"/r/.env": plan.Deny, "/etc/broker/f": plan.Deny, "/home": plan.Deny,
	} {
		if got := judge.Path(name).Access; got != want {
			t.Errorf("%s: %v, want %v", name, got, want)
		}
	}
	for _, c := range []struct {
		mode, destinations, host string
		gateway, allowed         bool
	}{
		{policy.Blocked, "", "10.0.0.1", false, false},
		{policy.Allowlist, "", "10.0.0.1", false, false},
		{policy.Allowlist, "10.0.0.1:443", "10.0.0.1", false, true},
		{policy.Allowlist, "10.0.0.1:80", "10.0.0.1", false, false},
		{policy.Allowlist, "10.0.0.1:443 *.example.com:443", "10.0.0.1", true, true},
		{policy.Allowlist, "*.example.com:443", "a.b.example.com", true, true},
		{policy.Allowlist, "*.example.com:443", "example.com", true, false},
		{policy.Unrestricted, "", "10.0.0.1", false, true},
	} {
		p := networkPlan(policy.Network{Mode: c.mode, Destinations: strings.Fields(c.destinations)})
		if (len(p.Domains) > 0) != c.gateway || p.Host(c.host, 443).Allowed != c.allowed {
			t.Errorf("%+v: got %+v", c, p)
		}
	}
}

// site is a directory with the roots rw and ro. Its jobs have no cgroup, so they
// run on hosts without the controllers too; the systemd guest tests the limits.
type site struct {
	order
	t   *testing.T
	top string
}

func newSite(t *testing.T, entries ...string) *site {
	if !harness.Root() {
		t.Skip("only root can run a job as another user")
	}
	mode := harness.Modes()[0]
	top := mode.TempDir(t)
	mode.Populate(t, top, append(entries, "rw/", "ro/file", "outside")...)
	harness.Check(t, os.Chmod(top, 0o755))
	return &site{t: t, top: top, order: order{Terms: authority.Terms{
		Dir: top + "/rw", User: "65534:65534", Read: []string{top + "/ro"}, Write: []string{top + "/rw", top + "/absent"},
		Network: policy.Network{Mode: policy.Blocked}, Runtime: harness.Patience,
	}}}
}

func (s *site) start(ctx context.Context, command string) (func() End, *tail.Buffer, error) {
	output := tail.New(1 << 16)
	s.Terms.Command = command
	wait, err := start(ctx, s.order, output)
	return wait, output, err
}

func (s *site) run(command string) (End, string) {
	s.t.Helper()
	wait, output, err := s.start(s.t.Context(), command)
	harness.Check(s.t, err)
	return wait(), string(output.Content().Content)
}

// try runs each command in one job, and checks whether it succeeds.
func (s *site) try(want map[string]bool) {
	s.t.Helper()
	var script string
	for command := range want {
		script += fmt.Sprintf("(%s) >/dev/null 2>&1; echo \"[%[1]s] $?\"\n", command)
	}
	_, output := s.run(script)
	for command, succeeds := range want {
		if !strings.Contains(output, "["+command+"] ") || strings.Contains(output, "["+command+"] 0\n") != succeeds {
			s.t.Errorf("%s: want success %v, in\n%s", command, succeeds, output)
		}
	}
}

func TestFilesOfAJob(t *testing.T) {
	for _, admin := range []bool{false, true} {
		s := newSite(t, "rw/.env", "rw/granted/.env", "rw/etc/policy", "rw/state/db", "rw/.env.example", "ro/linked")
		harness.Check(t, os.Link(s.top+"/ro/linked", s.top+"/rw/linked"))
		harness.Succeed(t, harness.Modes()[1].Bare("sh", "-c", "cd $0; for f in $(find . -type f); do echo text > $f; done; chmod -R a+rwX .", s.top))
		s.Terms.Admin, s.Terms.Exposed = admin, []string{s.top + "/rw/granted/.env"}
		s.Reserved = []string{s.top + "/rw/etc/policy", s.top + "/rw/state"}
		before := harness.Snapshot(t, s.top+"/ro", s.top+"/outside", s.top+"/rw/.env", s.top+"/rw/etc/policy", s.top+"/rw/state")
		s.try(map[string]bool{
			"echo x > new": true, "grep text ../ro/file": true, "grep text .env.example": true, "grep text granted/.env": true, "mktemp": true,
			"echo x > etc/other": true, "id -u | grep -x 0": admin,
			"echo x > ../ro/file": false, "grep text ../outside": false, "grep text .env": false, "grep text linked": false, "ls /var/lib": false,
			"grep text etc/policy": false, "echo x > etc/policy": false, "mv etc moved": false, "grep text state/db": false, "rm .env": false,
		})
		before.Unchanged(t)
	}
}

func TestAdminJobCannotRewriteASetIDProgram(t *testing.T) {
	s := newSite(t)
	harness.Succeed(t, harness.Modes()[1].Bare("sh", "-ec", "cd $0; chmod 777 .; echo text | tee plain program; chmod 4755 program", s.top+"/rw"))
	s.Terms.Admin = true
	s.try(map[string]bool{"true 3<> plain": true, "grep text program": true, "true 3<> program": false, "ls /var/lib": false})
}

func TestEndsOfAJob(t *testing.T) {
	s := newSite(t)
	if end, output := s.run("echo out > /dev/stdout; echo err >&2; exit 7"); end != (End{Status: 7}) || output != "out\nerr\n" {
		t.Errorf("got %+v, %q", end, output)
	}
	if end, _ := s.run("kill -TERM $$"); end != (End{Status: 143}) {
		t.Errorf("got %+v", end)
	}
	if end, output := s.run("echo forged >&4"); end.Status == 0 || end.Detail != "" {
		t.Errorf("the launcher's pipe reached the command: %+v, %q", end, output)
	}

	ctx, cancel := context.WithCancelCause(t.Context())
	wait, output, err := s.start(ctx, "sleep 999 & echo up; wait")
	harness.Check(t, err)
	harness.Eventually(t, "the job runs", func() bool { return len(output.Content().Content) > 0 })
	cancel(errors.New("revoked"))
	// wait returns only once every process has closed the output.
	if end := wait(); end.Detail != "revoked" {
		t.Errorf("got %+v", end)
	}

	s.Terms.Runtime = time.Second / 10
	if end, _ := s.run("sleep 999"); !strings.Contains(end.Detail, "time limit") {
		t.Errorf("got %+v", end)
	}
}

func TestRefusedJobs(t *testing.T) {
	for why, spoil := range map[string]func(*site){
		"symlink":      func(s *site) { harness.Check(t, os.Symlink("ro", s.top+"/absent")) },
		"uid 0":        func(s *site) { s.Terms.User = "0" },
		"no-such-user": func(s *site) { s.Terms.User = "no-such-user" },
	} {
		s := newSite(t)
		spoil(s)
		if _, _, err := s.start(t.Context(), "touch ran"); err == nil || !strings.Contains(err.Error(), why) {
			t.Errorf("%s: got %v", why, err)
		}
		if _, err := os.Stat(s.top + "/rw/ran"); err == nil {
			t.Errorf("%s: the job ran", why)
		}
	}
}

func TestNetworkOfAJob(t *testing.T) {
	s := newSite(t)
	s.Terms.Read = append(s.Terms.Read, filepath.Dir(harness.Probe.Path()))
	var endpoints [2]string
	for i := range endpoints {
		listener, err := net.Listen("tcp4", "127.0.0.1:0")
		harness.Check(t, err)
		t.Cleanup(func() { _ = listener.Close() })
		endpoints[i] = listener.Addr().String()
	}
	connect := harness.Probe.Path() + " connect "
	for _, network := range []policy.Network{{Mode: policy.Blocked}, {Mode: policy.Allowlist, Destinations: endpoints[:1]}, {Mode: policy.Unrestricted}} {
		s.Terms.Network = network
		s.try(map[string]bool{connect + endpoints[0]: network.Mode != policy.Blocked, connect + endpoints[1]: network.Mode == policy.Unrestricted})
	}
}
