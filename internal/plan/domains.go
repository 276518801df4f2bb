package plan

import (
	"cmp"
	"net/netip"
	"path"
	"slices"
	"time"
)

// DomainLayer is one policy's view of the hosts that the gateway may reach.
// A Deny match wins; then a match in Allow or Destinations; then AllowOthers.
type DomainLayer struct {
	Source string
	// Allow patterns that name a port cover only that port. Deny patterns
	// cover every port.
	Allow, Deny []HostPattern
	// Destinations are allowed too. Each is "*", or is equal to or matches
	// under [path.Match] the text host:port, with the host as the client wrote it.
	Destinations []string
	// AllowOthers allows the hosts that no rule names.
	AllowOthers bool
	// AllowLocal allows hosts with non-public addresses. Without it, only an
	// exact Allow pattern does: an IP literal for itself, localhost for loopback.
	AllowLocal bool
	Limits     GatewayLimits
}

// GatewayLimits bound the gateway's work. Zero leaves a limit to the other
// layers, and else to the gateway.
type GatewayLimits struct {
	Handshake, DNS, Connect, ResponseHeader, RelayIdle time.Duration
	Connections, Addresses, HeaderBytes                int64
	// RelayBytes is per connection, both directions summed.
	RelayBytes int64
}

// AllowDomains returns the layer that allows only these HOST[:PORT] patterns.
func AllowDomains(source string, patterns []string) (DomainLayer, error) {
	layer := DomainLayer{Source: source}
	for _, text := range patterns {
		pattern, err := ParseHostPattern(text)
		if err != nil {
			return DomainLayer{}, err
		}
		layer.Allow = append(layer.Allow, pattern)
	}
	return layer, nil
}

// GatewayLimits returns the tightest of each limit that a layer sets.
func (p Plan) GatewayLimits() GatewayLimits {
	var all GatewayLimits
	for _, layer := range p.Domains {
		l := layer.Limits
		all = GatewayLimits{
			Handshake:      tighter(all.Handshake, l.Handshake),
			DNS:            tighter(all.DNS, l.DNS),
			Connect:        tighter(all.Connect, l.Connect),
			ResponseHeader: tighter(all.ResponseHeader, l.ResponseHeader),
			RelayIdle:      tighter(all.RelayIdle, l.RelayIdle),
			Connections:    tighter(all.Connections, l.Connections),
			Addresses:      tighter(all.Addresses, l.Addresses),
			HeaderBytes:    tighter(all.HeaderBytes, l.HeaderBytes),
			RelayBytes:     tighter(all.RelayBytes, l.RelayBytes),
		}
	}
	return all
}

func tighter[T ~int64](a, b T) T {
	if a == 0 || b == 0 {
		return cmp.Or(a, b)
	}
	return min(a, b)
}

// Host returns the verdict for a name or an IP literal, as far as it can be
// told without a look-up. It is final for a literal and for a denial; an
// allowed name must still pass [Plan.Addresses].
func (p Plan) Host(host string, port uint16) Verdict {
	to, verdict := p.judgeName(host, port)
	if verdict.Allowed && to.addr.IsValid() {
		_, verdict = p.Addresses(host, port, []netip.Addr{to.addr})
	}
	return verdict
}

// Addresses judges a host together with the addresses that it resolved to,
// and returns those that may be dialled. One non-public address denies the
// whole name, whereas egress layers select among the addresses.
func (p Plan) Addresses(host string, port uint16, resolved []netip.Addr) ([]netip.AddrPort, Verdict) {
	to, verdict := p.judgeName(host, port)
	if !verdict.Allowed {
		return nil, verdict
	}
	denial := Verdict{false, Reason{"gateway", "the name has no address"}}
	var usable []netip.AddrPort
	for _, addr := range resolved {
		addr = addr.Unmap()
		for _, layer := range p.Domains {
			if !layer.allowsAddress(to, addr) {
				return nil, Verdict{false, Reason{layer.Source, "non-public address " + addr.String()}}
			}
		}
		endpoint := netip.AddrPortFrom(addr, port)
		if egress := p.Endpoint(endpoint); egress.Allowed {
			usable = append(usable, endpoint)
			verdict.Reason = cmp.Or(verdict.Reason, egress.Reason)
		} else {
			denial = egress
		}
	}
	if len(usable) == 0 {
		return nil, denial
	}
	return usable, verdict
}

// Query returns what to look up for an allowed host. A resolver completes a name
// with its search domains, into one that no rule has judged. So the name ends in
// a dot, unless every layer names it exactly or allows every name.
func (p Plan) Query(host string, port uint16) string {
	to, _ := parseDestination(host, port)
	if to.addr.IsValid() || !slices.ContainsFunc(p.Domains, func(l DomainLayer) bool { return !l.allowsSearch(to) }) {
		return to.name
	}
	return to.name + "."
}

func (l DomainLayer) allowsSearch(to destination) bool {
	everyName := l.AllowOthers || slices.Contains(l.Destinations, "*") ||
		slices.ContainsFunc(l.Allow, func(p HostPattern) bool { return p.host == "*" && p.coversPort(to.port) })
	return everyName && len(l.Deny) == 0 || l.allowsExactly(to) || slices.Contains(l.Destinations, to.String())
}

func (p Plan) judgeName(host string, port uint16) (destination, Verdict) {
	to, ok := parseDestination(host, port)
	if !ok {
		return to, Verdict{false, Reason{"gateway", "not a host name or an IP address"}}
	}
	verdict := Verdict{Allowed: true}
	for _, layer := range p.Domains {
		allowed, rule := layer.judge(to)
		if !allowed {
			return to, Verdict{false, Reason{layer.Source, rule}}
		}
		verdict.Reason = cmp.Or(verdict.Reason, Reason{layer.Source, rule})
	}
	for _, layer := range p.Egress {
		if !slices.ContainsFunc(layer.Allow, func(e netip.AddrPort) bool { return e.Port() == port }) {
			return to, Verdict{false, Reason{layer.Source, "not an allowed endpoint"}}
		}
	}
	return to, verdict
}

func (l DomainLayer) judge(to destination) (allowed bool, rule string) {
	for _, pattern := range l.Deny {
		if pattern.denies(to) {
			return false, "deny domain " + pattern.Host()
		}
	}
	if to.name == localhost && !l.AllowLocal && !l.allowsExactly(to) {
		return false, "localhost is on the local network"
	}
	for _, pattern := range l.Allow {
		if pattern.allows(to) {
			return true, "allow domain " + pattern.String()
		}
	}
	written := to.String()
	for _, glob := range l.Destinations {
		if matched, _ := path.Match(glob, written); matched || glob == written {
			return true, "allow destination " + glob
		}
	}
	if l.AllowOthers {
		return true, "domains are allowed unless denied"
	}
	return false, "not an allowed domain"
}

func (l DomainLayer) allowsAddress(to destination, addr netip.Addr) bool {
	switch {
	case l.AllowLocal || Public(addr):
		return true
	case addr == to.addr, to.name == localhost && addr.IsLoopback():
		return l.allowsExactly(to)
	}
	return false
}

func (l DomainLayer) allowsExactly(to destination) bool {
	return slices.ContainsFunc(l.Allow, func(p HostPattern) bool { return p.host == to.name && p.coversPort(to.port) })
}
