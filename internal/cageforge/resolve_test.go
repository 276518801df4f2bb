package cageforge

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"agentsuite-provider/internal/plan"
	"agentsuite-provider/internal/refusal"
)

// wantVerdicts checks "read|write|deny PATH", "allow|block HOST:PORT" and "open|closed SOCKET".
func wantVerdicts(t *testing.T, p plan.Plan, verdicts ...string) {
	t.Helper()
	for _, verdict := range verdicts {
		want, subject, _ := strings.Cut(verdict, " ")
		var got string
		switch want {
		case "allow", "block":
			host, portText, _ := net.SplitHostPort(subject)
			port, _ := strconv.Atoi(portText)
			got = map[bool]string{true: "allow", false: "block"}[p.Host(host, uint16(port)).Allowed]
		case "open", "closed":
			got = map[bool]string{true: "open", false: "closed"}[p.Socket(subject).Allowed]
		default:
			got = plan.NewFileJudge(p.Files).Path(subject).Access.String()
		}
		if got != want {
			t.Errorf("%s: %s, want %s", subject, got, want)
		}
	}
}

func TestUpstreamExamples(t *testing.T) {
	files, _ := filepath.Glob("../../../shared/formats/examples/cageforge/*.toml")
	if len(files) == 0 {
		t.Skip("Cageforge's example files are not in ../shared")
	}
	examples := map[string]struct {
		verdicts []string
		env      string
		timeout  time.Duration
	}{
		"network-gateway.toml": {[]string{"deny /usr", "allow example.com:80", "allow a.b.example.com:443", "block example.org:443"}, "PATH=/bin", 0},
		"permission-preflight.toml": {[]string{"write /cwd/a", "read /cwd/.git/config", "read /usr/bin/sh", "read /etc/tool/config",
			"deny /etc/passwd", "deny /Library/Application Support/tool/config", "block example.com:443"}, "PATH=/bin", 0},
		"platform-targets-unix.toml": {[]string{"read /proj/project/a", "read /cwd/relative/workspace/src/secrets/k", "read /etc", "write /tmp/a",
			"read /tmp/a/.cargo/b", "read /tmp/workspace/.metadata", "write /tmp/.metadata", "deny /var/tmp/cageforge-example/a.json",
			"deny /proj/project/target/a/b.rlib", "allow api.example.com:80", "block blocked.example.com:443", "allow [2001:db8::1]:443",
			"block [2001:db8::1]:80", "open /var/run/cageforge-example.sock", "closed /var/run/other.sock"}, "PATH=/bin CARGO_HOME=/c", 30 * time.Second},
		"profile-inheritance.toml": {[]string{"write /proj/project/a", "write /proj/artifacts", "deny /proj/cache", "write /tmp/a",
			"allow blocked.example.com:443"}, "CI_JOB=cageforge", 0},
		"workspace-development.toml": {[]string{"write /proj/shared/a", "read /proj/generated/.env", "deny /proj/disabled", "read /lib64",
			"block example.com:443"}, "RUST_BACKTRACE=1", time.Minute},
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			data, _ := os.ReadFile(file)
			p, err := Load(file, data, "")
			if err != nil {
				t.Fatal(err)
			}
			launch := resolve(t, p, Context{Env: []string{"PATH=/bin", "CARGO_HOME=/c", "CARGO_TOKEN=x"}})
			want := examples[filepath.Base(file)]
			wantVerdicts(t, launch.Plan, want.verdicts...)
			if strings.Join(launch.Env, " ") != want.env || launch.Timeout != want.timeout {
				t.Errorf("environment %q, timeout %v", launch.Env, launch.Timeout)
			}
		})
	}
}

func TestVerdicts(t *testing.T) {
	const (
		online     = "network.mode = 'enabled'\n"
		restricted = online + "network.domain_mode = 'restricted'\n"
		base       = "inherits = ['base']\n[profiles.base]\n"
		sockets    = "network.unix_sockets = [{path='/yes',access='allow'}, {path='/no',access='deny'}]\n"
	)
	at := func(access, path string) string {
		return `target="absolute",access="` + access + `",path="` + path + `"`
	}
	writeRoots := `target="workspace-root",access="write"`
	for name, c := range map[string][]string{
		"empty":      {"", "deny /", "block a.test:1", "closed /s"},
		"precedence": {fileRules(at("write", "/a"), at("read", "/a/r"), at("write", "/a/r/w"), at("deny", "/a/d"), at("write", "/a/d/w")), "write /a/rx", "read /a/r/x", "write /a/r/w", "deny /a/d/w", "deny /ab"},
		"git":        {fileRules(writeRoots), "read /w/.git", "read /w/sub/.git/hooks", "write /w/.github"},
		"git opt-out": {fileRules(writeRoots) + "filesystem.security.dangerously_allow_git_write = true\nfilesystem.additional_protected_paths = ['.git/hooks']",
			"write /w/.git/index", "read /w/.git/hooks/x"},
		"subpaths grant nothing": {fileRules(writeRoots + `,read_only_subpaths=[{target="absolute",path="/etc"},{target="workspace",path="ro"}]`), "deny /etc", "read /w/ro/x", "write /w/x"},
		"subpath above its rule": {fileRules(writeRoots + `,read_only_subpaths=[{target="root"}]`), "deny /etc", "read /w/x"},
		"globs": {"workspace_roots = { '/[a]{b}*\\' = true }\n" + fileRules(at("read", "/"), `target="workspace-glob",access="deny",pattern='**/*.{pem,key}'`, `target="absolute-glob",access="deny",pattern='/b\*'`),
			`deny /[a]{b}*\/x/.a.pem`, `read /ab\/a.pem`, "deny /w/a.key/x", `deny /b\x`, "read /b*"},
		"child widens":          {fileRules(at("write", "/a/")) + base + fileRules(at("deny", "/a"), at("read", "/b")), "write /a", "read /b"},
		"unrestricted discards": {"filesystem.mode = 'unrestricted'\n" + base + fileRules(at("deny", "/a")), "write /a/.git"},
		"child beats overlay":   {fileRules(at("read", "/a")) + base + "platforms.linux." + fileRules(at("write", "/a"), at("write", "/b")) + "platforms.macos." + fileRules(at("write", "/c")), "read /a", "write /b", "deny /c"},
		"ancestor placed once": {"inherits = ['l', 'r']\n[profiles.r]\ninherits = ['base']\n[profiles.l]\n" + fileRules(at("read", "/a")) + base + fileRules(at("write", "/a")),
			"read /a"},
		"allows restrict nothing":   {online + domains("allow a.test", "deny b.test:1"), "allow c.test:1", "block b.test:2", "block 10.0.0.1:1", "block localhost:1"},
		"ports":                     {restricted + domains("allow a.test:22", "allow a.test:443"), "allow a.test:22", "allow a.test:443", "block a.test:80"},
		"child replaces a host":     {domains("allow a.test:443") + base + restricted + domains("allow a.test"), "allow a.test:443", "block a.test:80"},
		"domains disabled":          {online + "network.domain_mode = 'disabled'\n" + domains("allow a.test"), "block a.test:1"},
		"external discards":         {"network.mode = 'external'\n" + base + restricted + sockets, "allow a.test:1", "closed /yes"},
		"sockets disabled":          {online + sockets, "closed /yes"},
		"sockets restricted":        {online + sockets + "network.unix_socket_mode = 'restricted'", "open /yes", "closed /yes/x", "closed /other"},
		"sockets enabled":           {online + sockets + "network.unix_socket_mode = 'enabled'", "open /other", "closed /no"},
		"sockets offline":           {sockets + "network.unix_socket_mode = 'enabled'", "closed /yes", "closed /other"},
		"local_ipc keeps IP closed": {sockets + "local_ipc.unix_sockets = ['/ipc', '/no']", "open /ipc", "closed /no", "closed /yes", "block a.test:1"},
	} {
		t.Run(name, func(t *testing.T) {
			wantVerdicts(t, resolve(t, load(t, header+c[0]), Context{Workspaces: []string{"/w"}}).Plan, c[1:]...)
		})
	}
}

func TestPresets(t *testing.T) {
	for name, verdicts := range map[string][]string{
		"read-only":   {"read /cwd", "read /tmp", "block a.test:1"},
		"workspace":   {"write /cwd/a", "read /cwd/.git", "write /tmp/a", "write /scratch/a", "read /etc", "block a.test:1"},
		"full-access": {"write /cwd/.git", "allow 10.0.0.1:1", "closed /run/docker.sock"},
	} {
		p, err := Preset(name)
		if err != nil {
			t.Fatal(err)
		}
		c := Context{Env: []string{"TMPDIR=/scratch/", "TERM=xterm"}}
		launch := resolve(t, p, c)
		wantVerdicts(t, launch.Plan, verdicts...)
		if !slices.Equal(launch.Env, c.Env) || len(launch.Plan.Domains) > 0 {
			t.Errorf("%s: %+v", name, launch)
		}
		wantVerdicts(t, resolve(t, p, Context{OtherNetworkPolicy: true}).Plan, "allow a.test:1")
	}
	wantVerdicts(t, resolve(t, load(t, header), Context{OtherNetworkPolicy: true}).Plan, "block a.test:1")
}

func TestCommand(t *testing.T) {
	p := load(t, header+`inherits = ["base"]
		command = { args = ["", "b c"], working_directory = "sub", stdio = { stdout = "null", stderr = "pipe" }, timeout.milliseconds = 0 }
		[profiles.base.command]
		program = "prog"
		args = ["x", "y", "z"]
		timeout = { mode = "limit", milliseconds = 5 }`)
	got := resolve(t, p, Context{})
	if !slices.Equal(got.Argv, []string{"prog", "", "b c"}) || got.Dir != "/cwd/sub" || got.NullStreams != [3]bool{1: true} || got.Timeout != time.Nanosecond || got.Env == nil {
		t.Errorf("%+v", got)
	}
	if got := resolve(t, p, Context{Argv: []string{"other"}}); !slices.Equal(got.Argv, []string{"other"}) {
		t.Errorf("%q", got.Argv)
	}
}

func TestEnvironment(t *testing.T) {
	profile := func(environment string) Profile {
		return load(t, header+"command.program = 'x'\ncommand.environment = {"+environment+"}")
	}
	const all = "inherit = 'all'"
	for _, c := range [][3]string{
		{"", all, "PATH=p"},
		{all, "", "PATH=p"},
		{"inherit = 'none', set = { A = 'b=c' }", all, "A=b=c"},
		{all + ", filters = { '*TOKEN' = 'exclude' }, remove = ['path']", all, "foo=1"},
		{all + ", filters = { 'F?O' = 'include' }, set = { FOO = '2', B = '3' }", all, "FOO=2"},
		{"filters = { '*' = 'exclude' }, set = { PATH = 'q' }", all, "PATH=q"},
		{"set = { A = '1' }", "set = { PATH = 'q', NEW = '1' }", "A=1 PATH=q"},
	} {
		got := resolve(t, profile(c[0]), Context{Env: []string{"PATH=p", "foo=1", "npm_//host/:_token=s"}}, profile(c[1])).Env
		if strings.Join(got, " ") != c[2] {
			t.Errorf("{%s} under {%s}: %q", c[0], c[1], got)
		}
	}
}

func TestUnenforceable(t *testing.T) {
	for body, want := range map[string]string{
		"filesystem.mode = 'external'":      "filesystem.mode: mode \"external\"",
		"network.mode = 'external'":         "--external-sandbox",
		"approval.mode = 'on-demand'":       `approval mode "on-demand"`,
		"runtime.executable_roots = ['/a']": "macOS",
		"local_ipc.named_pipes = ['a']":     "Windows",
	} {
		p := load(t, header+body)
		wantRefusal(t, resolve(t, p, Context{}).Unenforceable, refusal.Unenforceable, want)
		if err := resolve(t, p, Context{ExternalSandbox: true}).Unenforceable; (err == nil) != strings.Contains(body, "external") {
			t.Errorf("%s with another sandbox: %v", body, err)
		}
	}
}

func TestCeilingRoots(t *testing.T) {
	write := `target="workspace-root",access="write"`
	request := load(t, header+fileRules(write))
	ceiling := load(t, header+"workspace_roots = { '/w' = true }\n"+fileRules(write, `target="workspace",path="secret",access="deny"`))
	wantVerdicts(t, resolve(t, request, Context{Workspaces: []string{"/w/a", "/w/secret"}}, ceiling).Plan,
		"write /w/a/x", "deny /w/b", "deny /w/secret/x", "deny /w/a/secret")

	_, err := Resolve(request, []Profile{ceiling}, Context{Dir: "/", Workspaces: []string{"/wx"}})
	wantRefusal(t, err, refusal.InvalidPolicy, "outside the roots of the ceiling")
	_, err = Resolve(load(t, header+"network.mode = 'external'"), []Profile{ceiling}, Context{Dir: "/", ExternalSandbox: true})
	wantRefusal(t, err, refusal.InvalidPolicy, `network mode "external"`)
}

func resolveUnder(t *testing.T, c Context, bodies ...string) plan.Plan {
	t.Helper()
	sides := make([]Profile, len(bodies))
	for i, body := range bodies {
		var err error
		if sides[i], err = Load("f", []byte("[profiles.p]\n"+body), "p"); err != nil {
			t.Fatal(err)
		}
	}
	launch, err := Resolve(sides[0], sides[1:], c)
	if err != nil {
		t.Fatal(err)
	}
	return launch.Plan
}

func TestLimitsOfAnOpenNetworkHoldWhereThereIsAGateway(t *testing.T) {
	const open = `network = { mode = "enabled", local_network_access = "allow", gateway.relay_byte_limit = 7 }`
	const filtered = `network.mode = "enabled"`
	for name, p := range map[string]plan.Plan{
		"ceiling":      resolveUnder(t, Context{}, filtered, open),
		"profile":      resolveUnder(t, Context{}, open, filtered),
		"other policy": resolveUnder(t, Context{OtherGateway: true}, open),
	} {
		if got := p.GatewayLimits().RelayBytes; got != 7 {
			t.Errorf("%s: the limit is %d", name, got)
		}
	}
	if p := resolveUnder(t, Context{}, open, open); len(p.Domains) > 0 {
		t.Errorf("a gateway with nothing to filter: %v", p.Domains)
	}
}

func TestGlobsAreSearchedToTheLargerDepth(t *testing.T) {
	const glob = `filesystem.rules = [{ target = "absolute-glob", pattern = "/a/**/k", access = "deny" }]` + "\n"
	const depth = "filesystem.glob_scan_max_depth = "
	for ceiling, want := range map[string]int{"": 2, depth + "1": 2, depth + "5": 5, glob: 0} {
		if got := resolveUnder(t, Context{}, glob+depth+"2", ceiling).Files[0].GlobDepth; got != want {
			t.Errorf("under %q: depth %d, want %d", ceiling, got, want)
		}
	}
}
