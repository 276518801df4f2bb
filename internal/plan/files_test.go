package plan

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestFileVerdicts(t *testing.T) {
	judge := NewFileJudge([]FileLayer{
		{Source: "profile", Default: Deny, Protected: []string{".git"}, DenyGlobs: []string{"/work/**/*.pem"}, Rules: []FileRule{
			{Path: "/usr", Access: Read}, {Path: "/work", Access: Write}, {Path: "/work/docs", Access: Read},
			{Path: "/work/docs/draft", Access: Write}, {Path: "/work/secret", Access: Deny}, {Path: "/work/secret/open", Access: Write},
			{Path: "/work/tie", Access: Write}, {Path: "/work/tie", Access: Read},
		}},
		DenyWrite("payload", []string{"/work/vendor"}),
	})
	for name, want := range map[string]FileVerdict{
		"/etc/passwd":        {Deny, Reason{"profile", "no rule grants it"}},
		"/usr/bin/env":       {Read, Reason{"profile", "read-only /usr"}},
		"/usrlocal":          {Deny, Reason{"profile", "no rule grants it"}},
		"/work/main.go":      {Write, Reason{"profile", "write /work"}},
		"/work/docs/draft/a": {Write, Reason{"profile", "write /work/docs/draft"}},
		"/work/secret/open":  {Deny, Reason{"profile", "deny /work/secret"}},
		"/work/tie":          {Read, Reason{"profile", "read-only /work/tie"}},
		"/work/a/.git/HEAD":  {Read, Reason{"profile", "protected path .git"}},
		"/work/a/.github":    {Write, Reason{"profile", "write /work"}},
		"/work/a/b.pem/c":    {Deny, Reason{"profile", "deny glob /work/**/*.pem"}},
		"/work/vendor/x":     {Read, Reason{"payload", "read-only /work/vendor"}},
	} {
		if got := judge.Path(name); got != want {
			t.Errorf("%s: got %v, want %v", name, got, want)
		}
	}
}

func TestJoiningFileLayersTakesTheStricterAnswer(t *testing.T) {
	name := rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "ab", "b"}), 0, 4), func(parts []string) string { return "/" + strings.Join(parts, "/") })
	access := rapid.SampledFrom([]Access{Deny, Read, Write})
	one := rapid.Custom(func(t *rapid.T) Plan {
		layer := FileLayer{Default: access.Draw(t, "default")}
		for _, path := range rapid.SliceOfN(name, 0, 5).Draw(t, "paths") {
			layer.Rules = append(layer.Rules, FileRule{Path: path, Access: access.Draw(t, "access")})
		}
		return Plan{Files: []FileLayer{layer}}
	})
	rapid.Check(t, func(t *rapid.T) {
		p, q, at := one.Draw(t, "p"), one.Draw(t, "q"), name.Draw(t, "at")
		both := NewFileJudge(p.Intersect(q).Files)
		if want := min(NewFileJudge(p.Files).Access(at), NewFileJudge(q.Files).Access(at)); both.Access(at) != want || both.Path(at).Access != want {
			t.Fatalf("got %v, want %v", both.Path(at), want)
		}
	})
}

func TestEndpointsIntersect(t *testing.T) {
	a, b, c := netip.MustParseAddrPort("10.0.0.1:80"), netip.MustParseAddrPort("10.0.0.1:443"), netip.MustParseAddrPort("10.0.0.2:80")
	p := Plan{Egress: []EgressLayer{{"one", []netip.AddrPort{c, a, b, a}}, {"two", []netip.AddrPort{b, a}}}}
	if got := p.Endpoints(); !slices.Equal(got, []netip.AddrPort{a, b}) {
		t.Errorf("endpoints: %v", got)
	}
	if v := p.Endpoint(c); v.Allowed || v.Source != "two" {
		t.Errorf("an endpoint that one layer lacks: %v", v)
	}
	if v := p.Endpoint(netip.MustParseAddrPort("[::ffff:10.0.0.1]:80")); !v.Allowed {
		t.Errorf("a mapped address: %v", v)
	}
}

func TestSocketVerdicts(t *testing.T) {
	p := Plan{
		Sockets:    []SocketLayer{{Source: "one", AllowOthers: true, Deny: []string{"/denied"}}, {Source: "two", Allow: []string{"/listed", "/denied"}}},
		Exceptions: Exceptions{UnixSockets: []string{"/excepted", "/denied"}},
	}
	for name, want := range map[string]bool{"/listed": true, "/excepted": true, "/denied": false, "/other": false} {
		if got := p.Socket(name); got.Allowed != want {
			t.Errorf("%s: %v", name, got)
		}
	}
	if (Plan{}).Socket("/any").Allowed {
		t.Error("a plan without rules reaches the host's sockets")
	}
}
