package authority

import (
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"agentsuite-provider/internal/broker/api"
	"agentsuite-provider/internal/broker/policy"
	"agentsuite-provider/internal/plan"
)

const (
	scoped = "mode: scoped\n"
	full   = "mode: full\nenabled: true\nfeatures: {full_mode_enabled: true}\n"
	rules  = `
filesystem: {read: [/srv/app/logs, /var/log], write: [/srv/app]}
shell: {enabled: true, cwd_roots: [/srv/app, /opt], max_tasks: 10}
services: {inspect: ["*.timer"], manage: ["app-*"], actions: [status, restart]}
docker: {inspect: ["*"], manage: [web]}
`
)

func under(t *testing.T, text string, asks ...api.Ask) Authority {
	t.Helper()
	p, err := policy.Parse("p", []byte("version: 1\n"+text), policy.Host{MaxTTL: time.Hour, CheckRoot: func(string) error { return nil }})
	if err != nil {
		t.Fatal(err)
	}
	a := Authority{Policy: p, Ceiling: "/srv"}
	for i, ask := range asks {
		a.Grants = append(a.Grants, api.Grant{ID: fmt.Sprint("g", i), Ask: ask, Approved: true, Expires: time.Unix(int64(1000+i), 0)})
	}
	return a
}

func capabilities(names ...string) api.Ask { return api.Ask{Capabilities: names, TTLSeconds: 60} }

// verdict is "" for success, the rule for a denial, and else the code.
func verdict(err error) string {
	if err == nil {
		return ""
	}
	if e := api.ErrorOf(err); e.Code != api.Denied {
		return string(e.Code)
	}
	return api.ErrorOf(err).Rule
}

func TestResources(t *testing.T) {
	plain, denied := under(t, scoped+rules), under(t, scoped+rules+"privilege: {admin: deny}")
	admin := under(t, full+rules, capabilities(policy.SystemdAdmin))
	for _, c := range []struct {
		a                  Authority
		kind               policy.Kind
		action, name, want string
	}{
		{plain, policy.Service, "restart", "app-1.service", ""},
		{plain, policy.Service, "status", "app-1.service", ""},
		{plain, policy.Service, "status", "a.timer", ""},
		{plain, policy.Service, "restart", "a.timer", "services.manage"},
		{plain, policy.Service, "status", "ssh.service", "services.inspect"},
		{plain, policy.Service, "stop", "app-1.service", "services.actions"},
		{plain, policy.Container, "inspect", "web", "docker.actions"},
		{denied, policy.Service, "restart", "app-1.service", "privilege.admin"},
		{denied, policy.Service, "status", "app-1.service", ""},
		{admin, policy.Service, "stop", "ssh.service", ""},
		{admin, policy.Container, "stop", "web", "docker.actions"},
	} {
		if got := verdict(c.a.Resource(c.kind, c.action, c.name)); got != c.want {
			t.Errorf("%s %s: got %q, want %q", c.action, c.name, got, c.want)
		}
	}
}

func TestRoots(t *testing.T) {
	a := under(t, full+rules, api.Ask{Root: "/srv/r", Access: "read"}, api.Ask{Root: "/srv/w", Access: "work"})
	anywhere := under(t, full+rules, capabilities(policy.ReadAny))
	for _, c := range []struct {
		a      Authority
		name   string
		access plan.Access
		want   string
	}{
		{a, "/srv/app/x", plan.Write, ""}, {a, "/srv/app/x", plan.Read, "filesystem.read"}, {a, "/srv/apple", plan.Write, "filesystem.write"},
		{a, "/srv/r/x", plan.Read, ""}, {a, "/srv/r/x", plan.Write, "filesystem.write"}, {a, "/srv/w", plan.Read, ""}, {a, "/srv/w/x", plan.Write, ""},
		{anywhere, "/srv/z", plan.Read, ""}, {anywhere, "/srv/z", plan.Write, "filesystem.write"}, {anywhere, "/etc/shadow", plan.Read, "filesystem.read"},
	} {
		if _, err := c.a.Root(c.name, c.access); verdict(err) != c.want {
			t.Errorf("%v %s: got %v, want %q", c.access, c.name, err, c.want)
		}
	}
	if got := verdict(a.FileAction("remove")); got != "filesystem.actions" {
		t.Errorf("a delegation widened the actions: %q", got)
	}
}

func TestAsk(t *testing.T) {
	plain, elevated := under(t, scoped+rules), under(t, full+rules)
	noCeiling := plain
	noCeiling.Ceiling = ""
	network, root := capabilities(policy.NetworkUnrestricted), api.Ask{Root: "/srv/x/**", Access: "work"}
	for i, c := range []struct {
		a    Authority
		ask  api.Ask
		want string
	}{
		{plain, root, ""},
		{noCeiling, root, "--ceiling"},
		{under(t, scoped+"privilege: {admin: deny}"), root, "privilege.admin"},
		{plain, api.Ask{Root: "/srvx", Access: "read"}, "--ceiling"},
		{plain, api.Ask{Root: "/srv/../etc", Access: "read"}, "invalid_request"},
		{plain, api.Ask{Root: "/srv/\u202ex", Access: "read"}, "invalid_request"},
		{plain, api.Ask{Root: "/srv/x", Access: "read", Reason: "\x1b[2K"}, "invalid_request"},
		{plain, api.Ask{Root: "/srv/x", Access: "compose"}, "invalid_request"},
		{plain, api.Ask{Root: "/srv/x", Access: "read", TTLSeconds: 3601}, "grant.max_ttl_minutes"},
		{plain, api.Ask{}, "invalid_request"},
		{elevated, api.Ask{Root: "/srv/x", Access: "read", Capabilities: []string{policy.ShellAdmin}}, "invalid_request"},
		{plain, api.Ask{Root: "/srv/x", File: "/var/log/.env", Access: "read"}, "invalid_request"},
		{plain, api.Ask{File: "/var/log/.env", Access: "read"}, ""},
		{plain, api.Ask{File: "/var/log/.env", Access: "work"}, "filesystem.write"},
		{plain, api.Ask{File: "/root/.env", Access: "read"}, "filesystem.read"},
		{plain, capabilities(policy.ShellAdmin), "mode"},
		{under(t, "mode: full\n"), capabilities(policy.ShellAdmin), "mode"},
		{elevated, capabilities(" Shell.Admin"), ""},
		{elevated, capabilities("full"), ""},
		{elevated, api.Ask{Capabilities: []string{policy.ShellAdmin}}, "invalid_request"},
		{under(t, full+"capabilities: [docker.admin]"), capabilities(policy.ShellAdmin), "capabilities"},
		{under(t, full+"capabilities: []"), capabilities("full"), "capabilities"},
		{plain, network, "network.mode"},
		{elevated, network, "capabilities"},
		{under(t, scoped+"network: {mode: unrestricted}"), network, ""},
		{under(t, full+"capabilities: [network.unrestricted]"), network, ""},
		{under(t, full+"network: {mode: unrestricted}"), capabilities(policy.NetworkUnrestricted, policy.ShellAdmin), "invalid_request"},
	} {
		explicit, err := c.a.Ask(c.ask)
		if verdict(err) != c.want {
			t.Errorf("row %d: got %v, want %q", i, err, c.want)
		}
		if again, againErr := c.a.Ask(explicit); err == nil && (againErr != nil || !reflect.DeepEqual(again, explicit)) {
			t.Errorf("row %d: %+v became %+v, %v", i, explicit, again, againErr)
		}
	}
	got, _ := under(t, full+"capabilities: [network.unrestricted, shell.admin, docker.admin]").Ask(capabilities("full"))
	if !slices.Equal(got.Capabilities, []string{policy.DockerAdmin, policy.ShellAdmin}) {
		t.Errorf("full expanded into %v", got.Capabilities)
	}
	if got, _ := plain.Ask(api.Ask{File: "/var/log/.env", Access: "read"}); got.TTLSeconds != 900 {
		t.Errorf("a protected file is granted for %d s", got.TTLSeconds)
	}
}

func TestJobRefusals(t *testing.T) {
	a := under(t, full+rules, api.Ask{Root: "/srv/r", Access: "read"})
	for want, c := range map[string]api.Command{
		"":                          {Command: "x", Dir: "/srv/app/sub", Tasks: 10},
		"invalid_request":           {Command: "x", Dir: "srv"},
		"shell.cwd_roots":           {Command: "x", Dir: "/srv/r"},
		"filesystem.read":           {Command: "x", Dir: "/opt"},
		"shell.admin":               {Command: "x", Dir: "/srv/app", Admin: true},
		"shell.max_tasks":           {Command: "x", Dir: "/srv/app", Tasks: 11},
		"shell.max_memory_bytes":    {Command: "x", Dir: "/srv/app", MemoryBytes: 1 << 30},
		"shell.max_runtime_seconds": {Command: "x", Dir: "/srv/app", RuntimeSeconds: 301},
	} {
		if _, err := a.Job(c); verdict(err) != want {
			t.Errorf("%+v: got %v, want %q", c, err, want)
		}
	}
	if _, err := under(t, scoped).Job(api.Command{Command: "x", Dir: "/"}); verdict(err) != "shell.enabled" {
		t.Errorf("got %v", err)
	}
}

func TestJobReliesOnlyOnGrantsThatItUses(t *testing.T) {
	const open = "network: {mode: unrestricted, destinations: ['a:1']}"
	command := api.Command{Command: "x", Dir: "/srv/app"}
	terms, err := under(t, full+rules+open, capabilities(policy.ShellAdmin, policy.WriteAny), api.Ask{Root: "/srv/app/in", Access: "work"}).Job(command)
	if err != nil || len(terms.Grants) != 0 || !reflect.DeepEqual(terms.Network, policy.Network{Mode: policy.Blocked}) ||
		!slices.Equal(terms.Read, []string{"/var/log"}) || !slices.Equal(terms.Write, []string{"/srv/app"}) {
		t.Errorf("got %+v, %v", terms, err)
	}
	command.Dir = "/srv/w"
	work := api.Ask{Root: "/srv/w", Access: "work"}
	wide, err := under(t, full+rules+open, capabilities(policy.NetworkUnrestricted), work, work).Job(command)
	if err != nil || !slices.Equal(wide.Grants, []string{"g0", "g2"}) || wide.Network.Mode != policy.Unrestricted {
		t.Errorf("got %+v, %v", wide, err)
	}
	if !terms.Within(wide) || wide.Within(terms) {
		t.Error("Within does not order the two")
	}
}

// A job gets just what its agent's roots give, and would get the same from
// the grants that it is said to rely on.
func TestJobScope(t *testing.T) {
	dirs := rapid.StringMatching(`/srv(/(app|a|a-b)){0,2}`)
	base := under(t, scoped+rules)
	rapid.Check(t, func(t *rapid.T) {
		a := base
		for i, root := range rapid.SliceOfN(dirs, 0, 5).Draw(t, "roots") {
			ask := api.Ask{Root: root, Access: rapid.SampledFrom([]string{"read", "work"}).Draw(t, "access")}
			a.Grants = append(a.Grants, api.Grant{ID: fmt.Sprint(i), Ask: ask, Expires: time.Unix(rapid.Int64Range(1, 3).Draw(t, "end"), 0)})
		}
		command := api.Command{Command: "x", Dir: "/srv/app"}
		terms, err := a.Job(command)
		name := dirs.Draw(t, "path")
		writable := covered(a.Roots(plan.Write), name)
		if err != nil || covered(terms.Write, name) != writable || !writable && covered(terms.Read, name) != covered(a.Roots(plan.Read), name) {
			t.Fatalf("%s under %+v, %v", name, terms, err)
		}
		a.Grants = slices.DeleteFunc(a.Grants, func(g api.Grant) bool { return !slices.Contains(terms.Grants, g.ID) })
		if again, _ := a.Job(command); !reflect.DeepEqual(again, terms) {
			t.Fatalf("%+v became %+v", terms, again)
		}
	})
}
