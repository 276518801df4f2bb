package policy

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"
)

const head = "version: 1\nmode: scoped\n"

var testHost = Host{MaxTTL: 2 * time.Hour, CheckRoot: func(root string) error {
	if root == "/link" {
		return errors.New("it is a symlink")
	}
	return nil
}}

func mustParse(t *testing.T, text string) *Policy {
	t.Helper()
	p, err := Parse("p.yaml", []byte(text), testHost)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func problemsOf(err error) []Problem {
	if refusal, ok := errors.AsType[*Error](err); ok {
		return refusal.Problems
	}
	return nil
}

// Each file breaks one rule and no other, so the row fails if that rule goes.
func TestRefusals(t *testing.T) {
	for _, c := range []struct {
		text     string
		line     int
		key, why string
	}{
		{"", 1, "", "empty"},
		{"# only a comment\n", 1, "", "empty"},
		{"- a\n", 1, "", "must be a mapping"},
		{head + "shell: {\n", 4, "", "not valid YAML"},
		{head + "shell:\n\tenabled: true\n", 4, "", "not valid YAML"},
		{head + "\n# caf\xe9 au lait\n", 4, "", "save it as UTF-8"},
		{"\ufeffversion: 1\r\nmode: scoped\r\n\x1a", 3, "", "control characters"},
		{head + "shell: {run_as: '0:5'}\n", 3, "shell.run_as", "cannot be root"},
		{head + "---\nshell: {}\n", 4, "", "second YAML document"},
		{head + "#" + strings.Repeat("x", MaxBytes), 1, "", "larger than"},
		{head + "shell: " + strings.Repeat("[", 100_000), 3, "", "not valid YAML"},
		{"mode: scoped\n", 1, "version", "required"},
		{"mode: scoped\nversion: 2\n", 2, "version", "must be 1"},
		{"version: 1\n", 1, "mode", "required"},
		{"version: 1\nmode: Scoped\n", 2, "mode", "not one of"},
		{head + "mode: full\n", 3, "mode", "repeats the key on line 2"},
		{head + "lease: {}\n", 3, "", `unknown key "lease"`},
		{head + "shell:\n  enable: true\n", 4, "shell", `unknown key "enable"`},
		{head + "services: &s {}\ndocker:\n  <<: *s\n", 5, "docker", `unknown key "<<"`},
		{head + "compose:\n  other: []\n", 4, "compose", "unknown key"},
		{head + "shell: true\n", 3, "shell", "must be a mapping"},
		{head + "enabled: maybe\n", 3, "enabled", "true or false"},
		{head + "grant: {required: 3}\n", 3, "grant.required", "true or false"},
		{head + "replay: {require_idempotency_for_safe_writes: []}\n", 3, "replay.require_idempotency_for_safe_writes", "true or false"},
		{head + "network: {unrestricted_requires_separate_approval: x}\n", 3, "network.unrestricted_requires_separate_approval", "true or false"},
		{"version: 1\nmode: full\nenabled: true\n", 3, "enabled", "features.full_mode_enabled"},
		{head + "capabilities:\n  - shell.admin\n  - shell.root\n", 5, "capabilities", `"shell.root" is not one of`},
		{head + "capabilities: ['*']\n", 3, "capabilities", "not one of"},
		{head + "filesystem: {read: /srv}\n", 3, "filesystem.read", "must be a list"},
		{head + "filesystem: {read: [7]}\n", 3, "filesystem.read", "must be a string"},
		{head + "filesystem: {read: ['']}\n", 3, "filesystem.read", "1 to 4095 bytes"},
		{head + "filesystem: {read: [/" + strings.Repeat("x", 4095) + "]}\n", 3, "filesystem.read", "1 to 4095 bytes"},
		{head + "filesystem:\n  read:\n    -\n", 5, "filesystem.read", "empty entry"},
		{head + "filesystem: {read: [" + strings.Repeat("/a,", MaxEntries) + "/a]}\n", 3, "filesystem.read", "the limit is 1024"},
		{head + "filesystem:\n  read:\n    - /a\n    - srv\n", 6, "filesystem.read", "not absolute"},
		{head + "filesystem: {write: [/srv/../etc]}\n", 3, "filesystem.write", `".."`},
		{head + "filesystem: {write: [/srv/*]}\n", 3, "filesystem.write", "wildcard"},
		{head + "filesystem: {write: [/srv/**/**]}\n", 3, "filesystem.write", "wildcard"},
		{head + "filesystem: {write: [\"/a\\nb\"]}\n", 3, "filesystem.write", "control character"},
		{head + "shell: {cwd_roots: [/link/**]}\n", 3, "shell.cwd_roots", "symlink"},
		{head + "filesystem: {actions: [delete]}\n", 3, "filesystem.actions", "not one of"},
		{head + "filesystem: {actions: ['re*']}\n", 3, "filesystem.actions", "not one of"},
		{head + "services: {actions: [Restart]}\n", 3, "services.actions", "not one of"},
		{head + "docker: {actions: [reload]}\n", 3, "docker.actions", "not one of"},
		{head + "network: {mode: open}\n", 3, "network.mode", "not one of"},
		{head + "network: {destinations: [example.com]}\n", 3, "network.destinations", "HOST:PORT"},
		{head + "network: {destinations: ['https://example.com:443']}\n", 3, "network.destinations", "HOST:PORT"},
		{head + "network: {destinations: ['é.example:443']}\n", 3, "network.destinations", "ASCII"},
		{head + "network: {destinations: ['a:0']}\n", 3, "network.destinations", "1 to 65535"},
		{head + "network: {destinations: ['a:65536']}\n", 3, "network.destinations", "1 to 65535"},
		{head + "network: {destinations: ['[a:443']}\n", 3, "network.destinations", "malformed"},
		{head + "shell: {max_tasks: many}\n", 3, "shell.max_tasks", "whole number"},
		{head + "shell: {max_runtime_seconds: 1.5}\n", 3, "shell.max_runtime_seconds", "whole number"},
		{head + "shell: {max_runtime_seconds: 9999999999999}\n", 3, "shell.max_runtime_seconds", "above the limit"},
		{head + "shell: {max_memory_bytes: 18446744073709551615}\n", 3, "shell.max_memory_bytes", "too large"},
		{head + "shell: {max_output_bytes: 16777217}\n", 3, "shell.max_output_bytes", "above the limit"},
		{head + "shell: {max_memory_bytes: 512}\n", 3, "shell.max_memory_bytes", "is in bytes"},
		{head + "shell: {run_as: root}\n", 3, "shell.run_as", "cannot be root"},
		{head + "privilege: {admin: sudo}\n", 3, "privilege.admin", "not one of"},
		{head + "privilege: {admin: allow}\n", 3, "privilege.admin", "not supported"},
		{head + "replay: {blind_retry_non_replay_safe: true}\n", 3, "replay.blind_retry_non_replay_safe", "must be false"},
		{head + "grant: {max_ttl_minutes: -1}\n", 3, "grant.max_ttl_minutes", "negative"},
		{head + "grant: {max_ttl_minutes: 121}\n", 3, "grant.max_ttl_minutes", "server's maximum of 2h"},
		{head + "grant: {out_of_band_approval: true}\n", 3, "grant.out_of_band_approval", "not supported"},
		{head + "grant: {step_up_auth: true}\n", 3, "grant.step_up_auth", "not supported"},
		{head + "shell: {allow_host_read: true}\n", 3, "shell.allow_host_read", "not supported"},
		{head + "diagnostics: [system.disk]\n", 3, "diagnostics", "not supported"},
		{head + "compose: {inspect: [/srv]}\n", 3, "compose.inspect", "not supported"},
		{head + "packages: {manage: [vim]}\n", 3, "packages.manage", "not supported"},
		{head + "users: {actions: [add]}\n", 3, "users.actions", "not supported"},
		{head + "groups: {actions: [add]}\n", 3, "groups.actions", "not supported"},
		{head + "firewall: {actions: [status]}\n", 3, "firewall.actions", "not supported"},
	} {
		_, err := Parse("p.yaml", []byte(c.text), testHost)
		got := problemsOf(err)
		if len(got) != 1 || got[0].Line != c.line || got[0].Key != c.key || !strings.Contains(got[0].Text, c.why) ||
			!strings.HasPrefix(err.Error(), fmt.Sprintf("p.yaml:%d: %s", c.line, c.key)) {
			t.Errorf("%.80q: got %.200v; want line %d, key %q, %q", c.text, err, c.line, c.key, c.why)
		}
	}
}

func TestDefaults(t *testing.T) {
	want := &Policy{
		Mode: "scoped", FileActions: []string{"read", "write", "mkdir"}, Network: Network{Mode: Blocked}, MaxTTL: time.Hour,
		Shell: Shell{RunAs: "vps-agent-exec", MaxRuntime: 300 * time.Second, MaxOutput: 1 << 20, MaxMemory: 512 << 20, MaxTasks: 100},
	}
	for _, rest := range []string{
		"",
		"shell:\nfilesystem:\n  read:\n---\n",
		"filesystem: {actions: []}\nshell: {max_runtime_seconds: 0, max_tasks: -1, allow_host_read: false}\ngrant: {max_ttl_minutes: 0}\n",
		"enabled: true\ndiagnostics: []\ncompose: {inspect: [], manage: [], actions: []}\nprivilege: {admin: broker-only}\n",
	} {
		if got := mustParse(t, head+rest); !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %+v", rest, got)
		}
	}
	p, err := Parse("p.yaml", []byte(head), Host{MaxTTL: time.Minute})
	if err != nil || p.MaxTTL != time.Minute {
		t.Errorf("the default TTL must yield to the server's: %+v, %v", p, err)
	}
}

func TestFullPreset(t *testing.T) {
	const full, gate = "version: 1\nmode: full\n", "features: {full_mode_enabled: true}\n"
	for text, want := range map[string]bool{full: false, full + gate: false, full + gate + "enabled: true\n": true} {
		p := mustParse(t, text)
		if p.Elevation != want || len(p.Capabilities) != 5 || slices.Contains(p.Capabilities, NetworkUnrestricted) {
			t.Errorf("%q: elevation %v with %v", text, p.Elevation, p.Capabilities)
		}
	}
	if p := mustParse(t, full+"capabilities: []\n"); len(p.Capabilities) != 0 {
		t.Errorf("an empty list became %v", p.Capabilities)
	}
	if p := mustParse(t, head+gate+"enabled: true\n"); p.Elevation {
		t.Error("elevation without mode: full")
	}
}

const sample = head + `filesystem:
  read: &roots [/srv/café/**, /var//log/, /**]
  write: *roots
  actions: [" Read ", LIST]
services:
  manage: [app-*]
  actions: ["re*", status]
`

func TestMeaning(t *testing.T) {
	p := mustParse(t, sample)
	for _, c := range [][2][]string{
		{p.Read, {"/srv/café", "/var/log", "/"}},
		{p.Write, p.Read},
		{p.FileActions, {"read", "list"}},
		{p.Services.Actions, {"restart", "reload", "status"}},
	} {
		if !slices.Equal(c[0], c[1]) {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
	if got := strings.Join(p.Describe(), "\n"); !strings.Contains(got, `status on "app-*"; restart, reload on "app-*"`) {
		t.Errorf("described as\n%s", got)
	}
}

func TestUnitNameWithoutATypeIsPointedOut(t *testing.T) {
	got := strings.Join(mustParse(t, head+"services: {manage: [nginx, app.service, 'web*'], actions: [restart]}\n").Describe(), "\n")
	if !strings.Contains(got, `no unit matches "nginx":`) {
		t.Errorf("described as\n%s", got)
	}
}

func TestFilesAsEditorsSaveThem(t *testing.T) {
	crlf := strings.ReplaceAll(sample, "\n", "\r\n")
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(crlf)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for _, text := range []string{crlf, "\ufeff" + sample, "---\n" + sample + "...\n", strings.TrimSpace(sample), string(wide)} {
		if got := mustParse(t, text); !reflect.DeepEqual(got, mustParse(t, sample)) {
			t.Errorf("%q: got %+v", text, got)
		}
	}
}

func TestPatterns(t *testing.T) {
	for _, c := range []struct {
		pattern, name string
		want          bool
	}{
		{"*", "a/b", true}, {"a*", "a/b", false}, {"app-*", "app-1.service", true}, {"nginx", "nginx.service", false},
		{"App", "app", false}, {"[a", "[a", true}, {"[a", "a", false},
	} {
		if got := (Patterns{c.pattern}).Match(c.name); got != c.want {
			t.Errorf("%q on %q: %v", c.pattern, c.name, got)
		}
	}
}
