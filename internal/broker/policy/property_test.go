package policy

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// checkInvariants holds for any bytes at all.
func checkInvariants(t rapid.TB, text []byte) {
	p, err := Parse("p.yaml", text, testHost)
	if err != nil {
		if problems := problemsOf(err); p != nil || len(problems) == 0 || problems[0].Line < 1 {
			t.Fatalf("a refusal without a line: %v", err)
		}
		return
	}
	for _, root := range slices.Concat(p.Read, p.Write, p.Shell.Dirs) {
		if !path.IsAbs(root) || root != path.Clean(root) || strings.ContainsAny(root, "*?[\x00") {
			t.Fatalf("accepted the root %q", root)
		}
	}
	if s := p.Shell; p.MaxTTL <= 0 || p.MaxTTL > testHost.MaxTTL || s.MaxRuntime <= 0 || s.MaxOutput == 0 || s.MaxMemory == 0 || s.MaxTasks == 0 {
		t.Fatalf("a limit is off: %+v", p)
	}
	if p.Elevation && p.Mode != Full || len(p.Describe()) == 0 {
		t.Fatalf("accepted %+v", p)
	}
}

func TestGeneratedPolicies(t *testing.T) {
	keys := []string{"filesystem.read", "filesystem.write", "filesystem.actions", "shell.cwd_roots", "shell.max_tasks",
		"shell.max_runtime_seconds", "grant.max_ttl_minutes", "network.destinations", "services.actions", "privilege.admin"}
	values := rapid.OneOf(
		rapid.SampledFrom([]string{"[]", "~", "true", "deny", "[read]", "['*']", "{a: b}", "&x [*x]", "!!binary AA==", "!!int x"}),
		rapid.Map(rapid.Int64(), func(n int64) string { return fmt.Sprint(n) }),
		rapid.Map(rapid.StringMatching(`(/(a|\.|\.\.|\*|\*\*|é|)){0,4}(:443)?`), func(s string) string { return fmt.Sprintf("[%q]", s) }))
	rapid.Check(t, func(t *rapid.T) {
		text := head
		for _, key := range rapid.SliceOfN(rapid.SampledFrom(keys), 1, 2).Draw(t, "keys") {
			section, name, _ := strings.Cut(key, ".")
			text += fmt.Sprintf("%s:\n  %s: %s\n", section, name, values.Draw(t, key))
		}
		checkInvariants(t, []byte(text))
	})
}

func TestUnknownKeyIsFoundOnItsLine(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		lines := strings.SplitAfter(sample, "\n")
		at := rapid.IntRange(0, len(lines)-1).Draw(t, "line")
		indent := lines[at][:len(lines[at])-len(strings.TrimLeft(lines[at], " "))]
		lines = slices.Insert(lines, at, indent+rapid.StringMatching(`x[a-z_]{0,9}`).Draw(t, "key")+": 1\n")
		_, err := Parse("p.yaml", []byte(strings.Join(lines, "")), testHost)
		if got := problemsOf(err); len(got) != 1 || got[0].Line != at+1 {
			t.Fatalf("want line %d, got %v", at+1, err)
		}
	})
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(sample))
	f.Add([]byte(head + "network: {mode: allowlist, destinations: ['*.a.b:443']}\nshell: {enabled: yes, max_tasks: 0x10}\n"))
	f.Fuzz(func(t *testing.T, text []byte) { checkInvariants(t, text) })
}
