package cageforge

import (
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"agentsuite-provider/internal/plan"
	"agentsuite-provider/internal/refusal"
)

func pick(t *rapid.T, choices ...string) string { return rapid.SampledFrom(choices).Draw(t, "choice") }

func some(t *rapid.T, choices ...string) []string {
	return rapid.SliceOfNDistinct(rapid.SampledFrom(choices), 0, len(choices), rapid.ID).Draw(t, "choices")
}

func randomPath() *rapid.Generator[string] {
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "ab", ".git"}), 0, 4), func(parts []string) string {
		return "/" + path.Join(parts...)
	})
}

// modelRule is an absolute rule, for the format's evaluation written out step by step.
type modelRule struct {
	path, readOnly string
	access         plan.Access
}

func randomRules(t *rapid.T) (rules []modelRule, texts []string) {
	for _, name := range rapid.SliceOfNDistinct(randomPath(), 1, 5, rapid.ID).Draw(t, "paths") {
		rule := modelRule{path: name, access: rapid.SampledFrom([]plan.Access{plan.Write, plan.Write, plan.Read, plan.Deny}).Draw(t, "access")}
		text := fmt.Sprintf(`target="absolute",path=%q,access=%q`, name, rule.access)
		if rule.access == plan.Write && rapid.Bool().Draw(t, "subpath") {
			rule.readOnly = path.Join(name, pick(t, "a", "a/b", "."))
			text += fmt.Sprintf(`,read_only_subpaths=[{target="absolute",path=%q}]`, rule.readOnly)
		}
		rules, texts = append(rules, rule), append(texts, text)
	}
	return rules, texts
}

func modelAccess(rules []modelRule, name string) plan.Access {
	result, deepest := plan.Deny, -1
	for _, rule := range rules {
		if !plan.Within(name, rule.path) {
			continue
		}
		if rule.access == plan.Deny {
			return plan.Deny
		}
		access, depth := rule.access, len(rule.path)
		if rule.readOnly != "" && plan.Within(name, rule.readOnly) {
			access, depth = plan.Read, len(rule.readOnly)
		}
		if depth > deepest || depth == deepest && access == plan.Read {
			result, deepest = access, depth
		}
	}
	if slices.Contains(strings.Split(name, "/"), ".git") {
		return min(result, plan.Read)
	}
	return result
}

func randomProfile(t *rapid.T) string {
	text := header + "filesystem.mode = 'unrestricted'\n"
	if pick(t, "restricted", "restricted", "unrestricted") == "restricted" {
		_, rules := randomRules(t)
		rules = append(rules, some(t, `target="workspace-root",access="write"`, `target="workspace",path="b",access="deny"`,
			`target="workspace",path="a",access="read"`, `target="workspace-glob",pattern="**/ab",access="deny"`)...)
		text = header + fileRules(rules...) + "filesystem.security.dangerously_allow_git_write = " + pick(t, "true", "false") + "\n"
	}
	var rules []string
	for _, pattern := range some(t, "*", "a.test:1", "*.a.test", "**.a.test", "10.0.0.1", "localhost") {
		rules = append(rules, pick(t, "allow ", "allow ", "deny ")+pattern)
	}
	modes := []string{modeEnabled, modeRestricted, modeDisabled}
	return text + domains(rules...) + fmt.Sprintf(`network.mode = %q
		network.domain_mode = %q
		network.unix_socket_mode = %q
		network.local_network_access = %q
		network.unix_sockets = [{ path = %q, access = %q }]
		command = { program = "x", environment = { inherit = %q, filters = { %q = %q }, set = { %s = "1" } } }
		`, pick(t, modeEnabled, modeEnabled, modeDisabled), pick(t, modes...), pick(t, modes...), pick(t, "allow", "deny"),
		pick(t, "/s", "/t"), pick(t, "allow", "deny"), pick(t, "all", "core", "none"), pick(t, "*", "P*", "A"), pick(t, "include", "exclude"), pick(t, "A", "B", "PATH"))
}

func TestFileVerdictsFollowTheFormat(outer *testing.T) {
	rapid.Check(outer, func(t *rapid.T) {
		rules, texts := randomRules(t)
		judge := plan.NewFileJudge(resolve(outer, load(outer, header+fileRules(texts...)), Context{}).Plan.Files)
		for _, name := range rapid.SliceOfN(randomPath(), 30, 30).Draw(t, "queries") {
			if got, want := judge.Path(name).Access, modelAccess(rules, name); got != want {
				t.Fatalf("%s: %s, want %s", name, got, want)
			}
		}
	})
}

func TestCeilingIsNeverWiderThanEitherSide(outer *testing.T) {
	rapid.Check(outer, func(t *rapid.T) {
		c := Context{Workspaces: []string{pick(t, "/a", "/a/b", "/a/a")}, Env: []string{"PATH=p", "A=a"}}
		ceilingRoots, ceilingContext := "", c
		if rapid.Bool().Draw(t, "ceiling has roots") {
			ceilingRoots, ceilingContext = "workspace_roots = { '/a' = true }", Context{}
		}
		request, ceiling := load(outer, randomProfile(t)), load(outer, randomProfile(t)+ceilingRoots)
		alone, both := resolve(outer, request, c), resolve(outer, request, c, ceiling)
		plans := [3]plan.Plan{both.Plan, alone.Plan, resolve(outer, ceiling, ceilingContext).Plan}
		// A ceiling with roots of its own also denies under the request's, so it may be narrower.
		check := func(what string, exact bool, allowed func(plan.Plan) bool) {
			got, want := allowed(plans[0]), allowed(plans[1]) && allowed(plans[2])
			if got && !want || exact && got != want {
				t.Fatalf("%s: allowed %v, want %v", what, got, want)
			}
		}
		for _, name := range rapid.SliceOfN(randomPath(), 20, 20).Draw(t, "queries") {
			for _, access := range []plan.Access{plan.Read, plan.Write} {
				check(name, ceilingRoots == "", func(p plan.Plan) bool { return plan.NewFileJudge(p.Files).Path(name).Access >= access })
			}
		}
		for _, host := range []string{"a.test", "b.a.test", "c.test", "localhost", "10.0.0.1"} {
			addrs := []netip.Addr{netip.MustParseAddr(pick(t, "11.0.0.1", "10.0.0.1", "127.0.0.1"))}
			port := rapid.Uint16Range(1, 2).Draw(t, "port")
			check(host, true, func(p plan.Plan) bool {
				_, verdict := p.Addresses(host, port, addrs)
				return verdict.Allowed
			})
		}
		check("socket", true, func(p plan.Plan) bool { return p.Socket("/s").Allowed })
		for _, entry := range both.Env {
			if !slices.ContainsFunc(alone.Env, func(e string) bool { return variableName(e) == variableName(entry) }) {
				t.Fatalf("the ceiling added %s", entry)
			}
		}
	})
}

// checkAnyInput holds for any bytes: a refusal that names the file, or a plan
// of clean absolute paths.
func checkAnyInput(t rapid.TB, data []byte) {
	p, err := Load("f", data, "p")
	var launch Launch
	if err == nil {
		launch, err = Resolve(p, []Profile{p}, Context{Dir: "/cwd", Env: []string{"A=1"}})
	}
	if err != nil && (refusal.Of(err).Code != refusal.InvalidPolicy || !strings.HasPrefix(err.Error(), "f")) {
		t.Fatalf("%q: %v", data, err)
	}
	for _, layer := range launch.Plan.Files {
		for _, rule := range layer.Rules {
			if rule.Path != path.Join("/", rule.Path) || strings.Contains(rule.Path, "\x00") {
				t.Fatalf("%q gave the path %q", data, rule.Path)
			}
		}
	}
}

func TestDamagedFiles(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pieces := strings.Split(randomProfile(t), `"`)
		pieces[rapid.IntRange(0, len(pieces)-1).Draw(t, "at")] = pick(t, "", "..", "/", "a//b/", `\u0000`, `",x="`, "\xff", "=1,", "=[{}],")
		checkAnyInput(t, []byte(strings.Join(pieces, `"`)))
	})
}

func FuzzLoad(f *testing.F) {
	for seed := range 8 {
		f.Add([]byte(rapid.Custom(randomProfile).Example(seed)))
	}
	f.Fuzz(func(t *testing.T, data []byte) { checkAnyInput(t, data) })
}
