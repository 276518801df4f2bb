package plan_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"agentsuite-provider/internal/plan"
)

func hostPatterns(t *testing.T, texts ...string) []plan.HostPattern {
	t.Helper()
	layer, err := plan.AllowDomains("test", texts)
	if err != nil {
		t.Fatal(err)
	}
	return layer.Allow
}

func domainPlan(layers ...plan.DomainLayer) plan.Plan { return plan.Plan{Domains: layers} }

func addresses(text string) []netip.Addr {
	var addrs []netip.Addr
	for field := range strings.FieldsSeq(text) {
		addrs = append(addrs, netip.MustParseAddr(field))
	}
	return addrs
}

func TestHostPatterns(t *testing.T) {
	for _, c := range []struct {
		pattern, host  string
		allows, denies bool
	}{
		{"*", "example.com", true, true},
		{"*", "2001:db8::1", true, true},
		{"Example.COM.", "EXAMPLE.com..", true, true},
		{"example.com", "a.example.com", false, false},
		{"*.example.com", "example.com", false, false},
		{"*.example.com", "a.b.example.com", true, true},
		{"*.example.com", "badexample.com", false, false},
		{"**.example.com", "example.com", true, true},
		{"**.example.com", "example.com.evil.test", false, false},
		{"region*.example.com", "region1.example.com", true, true},
		{"region*.example.com", "region.x.example.com", false, true},
		{"*.r*.example.com", "a.r.x.example.com", false, false},
		{"[a-c]?.test", "bz.test", true, true},
		{"[!x].test:443", "y.test", true, true},
		{"[!x].test", "x.test", false, false},
		{"example.com:443", "example.com", true, true},
		{"example.com:80", "example.com", false, true},
		{"example.com:0", "example.com", false, true},
		{"[2001:DB8::1]:443", "2001:db8:0::1", true, true},
		{"2001:db8::1", "[2001:db8::1]", true, true},
		{"192.0.2.1", "::ffff:192.0.2.1", true, true},
		{"192.0.2.1", "192.0.2.1.", true, true},
	} {
		rules := hostPatterns(t, c.pattern)
		if got := domainPlan(plan.DomainLayer{Allow: rules, AllowLocal: true}).Host(c.host, 443); got.Allowed != c.allows {
			t.Errorf("allow %s, asked %s: %+v", c.pattern, c.host, got)
		}
		deny := plan.DomainLayer{Allow: hostPatterns(t, "*"), Deny: rules, AllowLocal: true}
		if got := domainPlan(deny).Host(c.host, 443); got.Allowed == c.denies {
			t.Errorf("deny %s, asked %s: %+v", c.pattern, c.host, got)
		}
	}
}

func TestMalformedHosts(t *testing.T) {
	for _, text := range []string{"", ".", "a..b", ".a", "http://a", "a#b", "u@a", "a b", "a\x01", "a:", "a:65536", "a:+1", "[a", "bücher.test", "fe80::1%lo", "a:1:2", "a]b", "-a.test"} {
		if pattern, err := plan.ParseHostPattern(text); err == nil {
			t.Errorf("pattern %q read as %s", text, pattern)
		}
	}
	open := domainPlan(plan.DomainLayer{AllowOthers: true, AllowLocal: true})
	for _, host := range []string{"", "a..b", "-a.test", "a-.test", "*", "a\x00.test", "\u212a.test", "fe80::1%lo", strings.Repeat("a", 64), strings.Repeat("a.", 127) + "a"} {
		if open.Host(host, 443).Allowed {
			t.Errorf("host %q is allowed", host)
		}
	}
}

func TestPublic(t *testing.T) {
	for want, list := range map[bool]string{
		false: `0.1.2.3 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.2 169.254.1.1 172.16.0.0 172.31.255.255
			192.0.0.8 192.0.0.11 192.0.2.1 192.88.99.1 192.168.0.1 198.19.255.255 198.51.100.1 203.0.113.1 224.0.0.1 255.255.255.255
			:: ::1 64:ff9b:1::1 100::1 100:0:0:1::1 2001::1 2001:1::4 2001:1ff::1 2001:db8::1 2002::1 3fff:fff::1 5f00::1
			fd00::1 fe80::1 fec0::1 ff02::1 ::10.0.0.1 ::ffff:127.0.0.1 64:ff9b::192.168.0.1 2600::1%lo`,
		true: `1.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 192.0.0.9 192.0.0.10 198.20.0.0 223.255.255.255
			2001:1::1 2001:1::2 2001:1::3 2001:3::1 2001:4:112::1 2001:3f::1 2001:200::1 3fff:1000::1 ::11.0.0.1 ::ffff:11.0.0.1 64:ff9b::11.0.0.1`,
	} {
		for _, addr := range addresses(list) {
			if plan.Public(addr) != want {
				t.Errorf("Public(%s) = %v", addr, !want)
			}
		}
	}
}

func TestLocalNetworkRule(t *testing.T) {
	for _, c := range []struct {
		rule, host, resolved string
		want                 bool
	}{
		{"a.test", "a.test", "11.0.0.1 2600::1", true},
		{"a.test", "a.test", "", false},
		{"a.test", "a.test", "11.0.0.1 10.0.0.1", false},
		{"a.test", "a.test", "::ffff:127.0.0.1", false},
		{"*", "10.0.0.1", "10.0.0.1", false},
		{"10.0.0.*", "10.0.0.1", "10.0.0.1", false},
		{"10.0.0.1", "10.0.0.1", "10.0.0.1", true},
		{"10.0.0.1:80", "10.0.0.1", "10.0.0.1", false},
		{"10.0.0.1", "a.test", "10.0.0.1", false},
		{"*", "localhost", "11.0.0.1", false},
		{"localhost", "LOCALHOST.", "127.0.0.1 ::1", true},
		{"localhost", "localhost", "127.0.0.1 10.0.0.1", false},
		{"localhost", "127.0.0.1", "127.0.0.1", false},
	} {
		p := domainPlan(plan.DomainLayer{Allow: hostPatterns(t, c.rule), AllowOthers: true})
		if usable, got := p.Addresses(c.host, 443, addresses(c.resolved)); got.Allowed != c.want || (len(usable) > 0) != c.want {
			t.Errorf("%+v: %v, %+v", c, usable, got)
		}
	}
}

func TestDestinations(t *testing.T) {
	p := domainPlan(plan.DomainLayer{Destinations: []string{"*.example.com:443", "db:*", "[::1]:80", "bare.test"}, AllowLocal: true})
	for _, c := range []struct {
		host string
		port uint16
		want bool
	}{
		{"a.b.example.com", 443, true}, {"a.example.com", 80, false}, {"a.EXAMPLE.com", 443, false},
		{"db", 5432, true}, {"::1", 80, true}, {"bare.test", 443, false},
	} {
		if got := p.Host(c.host, c.port); got.Allowed != c.want {
			t.Errorf("%+v: %+v", c, got)
		}
	}
}

func TestEgressSelectsAmongAddresses(t *testing.T) {
	endpoint := netip.MustParseAddrPort("11.0.0.2:443")
	p := domainPlan(plan.DomainLayer{AllowOthers: true})
	p.Egress = []plan.EgressLayer{{Source: "v2", Allow: []netip.AddrPort{endpoint}}}
	if usable, _ := p.Addresses("a.test", 443, addresses("2600::1 11.0.0.1 11.0.0.2")); !slices.Equal(usable, []netip.AddrPort{endpoint}) {
		t.Errorf("usable: %v", usable)
	}
	_, unlisted := p.Addresses("a.test", 443, addresses("11.0.0.1"))
	for _, got := range []plan.Verdict{unlisted, p.Host("a.test", 80), p.Host("11.0.0.1", 443)} {
		if got.Allowed || got.Source != "v2" {
			t.Errorf("%+v", got)
		}
	}
}

func TestGatewayLimitsTakeTheTightest(t *testing.T) {
	got := domainPlan(
		plan.DomainLayer{Limits: plan.GatewayLimits{DNS: time.Second, RelayBytes: 9}},
		plan.DomainLayer{},
		plan.DomainLayer{Limits: plan.GatewayLimits{DNS: time.Minute, RelayBytes: 5, Connections: 2}},
	).GatewayLimits()
	if want := (plan.GatewayLimits{DNS: time.Second, RelayBytes: 5, Connections: 2}); got != want {
		t.Errorf("%+v", got)
	}
}
