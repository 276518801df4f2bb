package cageforge

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"agentsuite-provider/internal/refusal"
)

const header = "[profiles.p]\n"

func load(t testing.TB, text string) Profile {
	t.Helper()
	p, err := Load("f", []byte(text), "p")
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func resolve(t testing.TB, p Profile, c Context, ceilings ...Profile) Launch {
	t.Helper()
	c.Dir = "/cwd"
	launch, err := Resolve(p, ceilings, c)
	if err != nil {
		t.Fatal(err)
	}
	return launch
}

func wantRefusal(t *testing.T, err error, code refusal.Code, text string) {
	t.Helper()
	if err == nil || refusal.Of(err).Code != code || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %s with %q", err, code, text)
	}
}

func fileRules(list ...string) string {
	return "filesystem.rules = [{" + strings.Join(list, "}, {") + "}]\n"
}

func domains(list ...string) string {
	var rules []string
	for _, rule := range list {
		access, pattern, _ := strings.Cut(rule, " ")
		rules = append(rules, fmt.Sprintf("{pattern = %q, access = %q}", pattern, access))
	}
	return "network.domains = [" + strings.Join(rules, ", ") + "]\n"
}

func TestFaultsOfTheWholeFile(t *testing.T) {
	for body, want := range map[string]string{
		`a = `:                     "f:3:5: not valid TOML",
		"a = 1\na = 2":             "f:4:1: not valid TOML",
		`Description = "x"`:        "f:3:1: profiles.other.Description: unknown key",
		`filesystem = { mod = 1 }`: "f:3:16: profiles.other.filesystem.mod: unknown key; the keys here are mode,",
		`workspace_roots = { "é" = true, "ü" = 1 }`:                                                                     `f:3:33: profiles.other.workspace_roots."ü": must be true or false`,
		"[[profiles.other.filesystem.rules]]\ntarget='root'\naccess='read'\n[[profiles.other.filesystem.rules]]\n  x=1": "f:7:3: profiles.other.filesystem.rules[1].x: unknown",
		`filesystem.paths = []`:                                          "later release",
		`filesystem.temp = "private"`:                                    "later release",
		`[ceilings.x]`:                                                   "f:3:2: ceilings: this key belongs to a later release",
		`network.mode = "Enabled"`:                                       `"Enabled" is not one of`,
		`network = []`:                                                   "must be a table",
		`command.args = "a b"`:                                           "must be a list",
		`command.args = ["a", 1]`:                                        "command.args[1]: must be a string",
		`[profiles._x]`:                                                  "a profile's name",
		`[profiles."a b"]`:                                               "a profile's name",
		`inherits = ["p", "p"]`:                                          "appears twice",
		`approval.timeout_ms = 0`:                                        "at least 1",
		`platforms.bsd = {}`:                                             "unknown key",
		`platforms.macos.inherits = []`:                                  "unknown key",
		`platforms.windows.network.mode = "x"`:                           "is not one of",
		`workspace_roots = { "a" = true, "./a/" = false }`:               "appears twice",
		`workspace_roots = { "a/../b" = true }`:                          "contains ..",
		`workspace_roots = { "" = true }`:                                "empty",
		`runtime.executable_roots = ["bin"]`:                             "must be absolute",
		`filesystem.glob_scan_max_depth = 0`:                             "at least 1",
		`filesystem.additional_protected_paths = ["a","a/"]`:             "appears twice",
		`command.timeout.milliseconds = -1`:                              "negative",
		`command.environment.filters = { a = "include", A = "exclude" }`: "appears twice",
		`command.environment = { set = { a = "1" }, remove = ["A"] }`:    "appears twice",
		`network.gateway.relay_byte_limit = "none"`:                      "is not one of",
		fileRules(`target = "root"`):                                     "f:3:21: profiles.other.filesystem.rules[0]: access is required",
		fileRules(`target="absolute",path="/a",access="read"`, `target="absolute",path="/a/.",access="deny"`): "appears twice",
		domains("allow a.test", "deny A.test."):       "appears twice",
		domains("allow a.test:1", "allow a.test:1"):   "appears twice",
		domains("allow a.test:443", "deny a.test:80"): "appears twice",
		domains("allow a.test", "allow a.test:443"):   "appears twice",
	} {
		_, err := Load("f", []byte(header+"[profiles.other]\n"+body+"\n"), "p")
		wantRefusal(t, err, refusal.InvalidPolicy, want)
	}
}

func TestFaultsOfTheChosenProfile(t *testing.T) {
	const program = "command.program = 'x'\n"
	glob := func(pattern string) string {
		return fileRules(`target="workspace-glob",access="deny",pattern='` + pattern + `'`)
	}
	for body, want := range map[string]string{
		`inherits = ["nobody"]`:                                                                                     `no profile "nobody"`,
		"inherits = ['q']\n[profiles.q]\ninherits = ['p']":                                                          "cycle",
		fileRules(`target="absolute",path="~/a",access="read"`):                                                     "must be absolute",
		fileRules(`target="workspace",path="/a",access="read"`):                                                     "must be relative",
		fileRules(`target="workspace",path="a/..",access="read"`):                                                   "contains ..",
		fileRules(`target="workspace",path="a\u0000",access="read"`):                                                "NUL",
		fileRules(`target="workspace",access="read"`):                                                               "path is required",
		fileRules(`target="root",path="/",access="read"`):                                                           "takes no path",
		fileRules(`target="absolute-glob",pattern="/*",access="read"`):                                              `only be "deny"`,
		fileRules(`target="absolute-glob",pattern="/*",access="deny",missing_path="skip"`):                          "does not apply",
		fileRules(`target="root",access="read",read_only_subpaths=[{target="tmpdir"}]`):                             `only to a "write"`,
		fileRules(`target="workspace",path="a",access="write",read_only_subpaths=[{target="workspace",path="ab"}]`): "outside",
		glob("."): "no components", glob("[a"): "unmatched", glob("{a/b,c}"): "unmatched", glob(strings.Repeat("{,a}", 11)): "combinations",
		`filesystem.additional_protected_paths = ["."]`:                       "needs a name",
		"filesystem.mode='unrestricted'\nfilesystem.glob_scan_max_depth = 1":  `need mode "restricted"`,
		"network.mode='external'\nlocal_ipc.unix_sockets = ['/s']":            "takes no rules",
		"local_ipc.unix_sockets = ['s']":                                      "must be absolute",
		domains("allow https://a.test"):                                       "has a slash",
		domains("allow a.test:70000"):                                         "port",
		domains("allow a.test:8000-8099"):                                     "later release",
		domains("allow [fd12:3456::/48]:80"):                                  "later release",
		"network.gateway.http_header_bytes = 8191":                            "at least 8192",
		"network.gateway.dns_timeout_ms = 0":                                  "at least 1",
		"command.environment.inherit = 'all'":                                 "program is required",
		"command.program = ''":                                                "empty",
		program + `command.args = ["\u0000"]`:                                 "NUL",
		program + `command.environment.set = { "A=B" = "" }`:                  "variable's name",
		program + "command.timeout = {}":                                      "mode is required",
		program + "command.timeout = { mode = 'limit' }":                      "needs milliseconds",
		program + "command.timeout = { mode = 'disabled', milliseconds = 1 }": `needs mode "limit"`,
	} {
		data := []byte("[profiles.fine]\n" + header + body)
		_, err := Load("f", data, "p")
		wantRefusal(t, err, refusal.InvalidPolicy, want)
		if _, err := Load("f", data, "fine"); err != nil {
			t.Errorf("another profile's fault counted: %v", err)
		}
	}
}

func TestChoosingAProfile(t *testing.T) {
	for _, c := range [][3]string{
		{"", "", "no profiles"},
		{header, "", "no default_profile"},
		{header, "q", "name one of: p"},
		{"default_profile = 'q'\n" + header, "p", `f:1:1: default_profile: there is no profile "q"`},
	} {
		_, err := Load("f", []byte(c[0]), c[1])
		wantRefusal(t, err, refusal.InvalidPolicy, c[2])
	}
	_, err := Preset("everything")
	wantRefusal(t, err, refusal.Usage, "read-only, workspace or full-access")
}

func TestSizeLimits(t *testing.T) {
	var many strings.Builder
	for i := range maxKeys + 1 {
		fmt.Fprintf(&many, "k%d=1\n", i)
	}
	for text, want := range map[string]string{
		strings.Repeat("#", MaxBytes+1):        "1 MiB",
		many.String():                          "20000 keys",
		strings.Repeat("a.", 400_000) + "a=1":  "20000 keys",
		"a=" + strings.Repeat("[", MaxBytes-2): "nested",
	} {
		_, err := Load("f", []byte(text), "p")
		wantRefusal(t, err, refusal.InvalidPolicy, want)
	}
}

func TestFilesAsEditorsSaveThem(t *testing.T) {
	clean := header + "workspace_roots = { '/données/プロジェクト' = true } # café\n" +
		fileRules(`target="workspace",path="clé",access="write"`) + "command.program = 'sh'\ncommand.args = ['''a\nb''']\n"
	want := resolve(t, load(t, clean), Context{})
	if got := want.Plan.Files[0].Rules[0].Path; got != "/données/プロジェクト/clé" {
		t.Errorf("path %q", got)
	}
	windows := strings.ReplaceAll(clean, "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	for _, text := range []string{windows, "\ufeff" + clean, "\ufeff" + windows, utf16, strings.TrimSpace(clean)} {
		if got := resolve(t, load(t, text), Context{}); !reflect.DeepEqual(got, want) {
			t.Errorf("%q gave %+v", text, got)
		}
	}
	for _, mark := range []string{"", "\ufeff"} {
		_, err := Load("f", []byte(mark+header+"description = 'caf\xe9'"), "p")
		wantRefusal(t, err, refusal.InvalidPolicy, "f:2:19: not valid TOML: invalid UTF-8")
	}
}
