package cageforge

import (
	"cmp"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"

	"agentsuite-provider/internal/plan"
)

type network struct {
	mode, domainMode, socketMode, localAccess *node
	// domains holds the rules for each host pattern, whatever their ports.
	domains         keyed[[]domainRule]
	sockets         keyed[socketRule]
	localIPC, pipes keyed[*node]
	limits          keyed[*node]
}

type domainRule struct {
	at      *node
	pattern plan.HostPattern
	err     error
	allow   bool
}

type socketRule struct {
	at    *node
	allow bool
}

var limitKeys = []string{
	"handshake_timeout_ms", "dns_timeout_ms", "connect_timeout_ms", "response_header_timeout_ms",
	"relay_idle_timeout_ms", "max_concurrent_connections", "max_requests_per_connection",
	"max_resolved_addresses", "http_header_bytes", "relay_byte_limit",
}

func (n *network) apply(t, localIPC *node) {
	t.keys("mode", "domain_mode", "unix_socket_mode", "local_network_access", "domains", "unix_sockets", "gateway")
	mode := t.get("mode").oneOf(modeDisabled, modeEnabled, modeExternal)
	if mode.text() == modeExternal {
		*n = network{limits: n.limits}
	}
	override(&n.mode, mode)
	override(&n.domainMode, t.get("domain_mode").oneOf(modeDisabled, modeEnabled, modeRestricted))
	override(&n.socketMode, t.get("unix_socket_mode").oneOf(modeDisabled, modeEnabled, modeRestricted))
	override(&n.localAccess, t.get("local_network_access").oneOf("allow", "deny"))
	n.mergeDomains(t.get("domains"))
	n.sockets.merge(t.get("unix_sockets"), func(rule *node) (string, socketRule) {
		rule.keys("path", "access")
		name, at := rule.require("path").pathKey()
		return name, socketRule{at, allows(rule)}
	})

	t.get("gateway").keys(limitKeys...)
	n.limits.mergeTable(t.get("gateway"), func(limit *node) (string, *node) {
		if _, isText := limit.value.(string); isText && limit.key == "relay_byte_limit" {
			limit.oneOf("unlimited").value = int64(math.MaxInt64)
		}
		return limit.key, limit.unsigned()
	})

	localIPC.keys("unix_sockets", "named_pipes")
	n.localIPC.merge(localIPC.get("unix_sockets"), (*node).pathKey)
	n.pipes.merge(localIPC.get("named_pipes"), (*node).textKey)
}

func allows(rule *node) bool { return rule.require("access").oneOf("allow", "deny").text() == "allow" }

// mergeDomains replaces inherited rules by host. Within one list a host may
// recur only to allow further ports.
func (n *network) mergeDomains(list *node) {
	own := keyed[[]domainRule]{}
	seen := map[plan.HostPattern]bool{}
	for _, item := range list.list() {
		item.keys("pattern", "access")
		rule := domainRule{at: item.require("pattern"), allow: allows(item)}
		rule.pattern, rule.err = plan.ParseHostPattern(rule.at.text())
		host := cmp.Or(rule.pattern.Host(), rule.at.text())
		if others := own[host]; len(others) > 0 && (seen[rule.pattern] || !rule.allowsOnePort() || !others[0].allowsOnePort()) {
			item.fail("%q appears twice", host)
		}
		seen[rule.pattern] = true
		own[host] = append(own[host], rule)
	}
	if n.domains == nil {
		n.domains = own
	}
	maps.Copy(n.domains, own)
}

func (r domainRule) allowsOnePort() bool { return r.allow && r.pattern.HasPort() }

func (n *network) validate() {
	if n.mode.text() == modeExternal && (len(n.domains)+len(n.sockets)+len(n.localIPC)+len(n.pipes) > 0 ||
		n.domainPolicy() != modeDisabled || n.socketPolicy() != modeDisabled || n.allowsLocal()) {
		n.mode.fail(`mode "external" takes no rules, local_ipc entries or other modes`)
	}
	for text, rules := range n.domains.sorted() {
		if rule := rules[0]; rule.err != nil && isRange(text) {
			rule.at.fail("a range of addresses or ports, as in %q, %s", text, laterRelease)
		} else if rule.err != nil {
			rule.at.fail("%v", rule.err)
		}
	}
	for name, rule := range n.sockets.sorted() {
		checkAbsolute(rule.at, name)
	}
	for name, at := range n.localIPC.sorted() {
		checkAbsolute(at, name)
	}
	for key, limit := range n.limits.sorted() {
		if limit.atLeast(1); key == "http_header_bytes" {
			limit.atLeast(8192)
		}
	}
}

// isRange recognises "10.0.0.0/8", "[fd00::/8]:80" and "host:8000-8099".
func isRange(pattern string) bool {
	if before, _, found := strings.Cut(pattern, "/"); found {
		_, err := netip.ParseAddr(strings.TrimPrefix(before, "["))
		return err == nil
	}
	ports := pattern[strings.LastIndexByte(pattern, ':')+1:]
	return ports != pattern && strings.Trim(ports, "0123456789") == "-"
}

func (n *network) enabled() bool        { return n.mode.text() == modeEnabled }
func (n *network) allowsLocal() bool    { return n.localAccess.text() == "allow" }
func (n *network) socketPolicy() string { return cmp.Or(n.socketMode.text(), modeDisabled) }

func (n *network) domainPolicy() string {
	if n.enabled() {
		return cmp.Or(n.domainMode.text(), modeEnabled)
	}
	return cmp.Or(n.domainMode.text(), modeDisabled)
}

// ipLayers returns the rules for IP traffic.
func (n *network) ipLayers(source string) plan.Plan {
	switch {
	case n.mode.text() == modeExternal:
		return plan.Plan{}
	case !n.enabled() || n.domainPolicy() == modeDisabled:
		return plan.Plan{Egress: []plan.EgressLayer{{Source: source}}}
	}
	layer := plan.DomainLayer{
		Source:      source,
		AllowOthers: n.domainPolicy() == modeEnabled,
		AllowLocal:  n.allowsLocal(),
		Limits:      n.gatewayLimits(),
	}
	for _, rules := range n.domains.sorted() {
		for _, rule := range rules {
			if rule.allow {
				layer.Allow = append(layer.Allow, rule.pattern)
			} else {
				layer.Deny = append(layer.Deny, rule.pattern)
			}
		}
	}
	if layer.AllowOthers && layer.AllowLocal && len(layer.Deny) == 0 {
		// With nothing to filter, the command uses the host's network directly.
		return plan.Plan{}
	}
	return plan.Plan{Domains: []plan.DomainLayer{layer}}
}

// limitsOnly returns a layer that allows every host, for a profile that sets
// limits on a gateway which only other policies call for.
func (n *network) limitsOnly(source string) []plan.DomainLayer {
	if own := n.ipLayers(source); len(n.limits) == 0 || len(own.Domains)+len(own.Egress) > 0 {
		return nil
	}
	return []plan.DomainLayer{{Source: source, AllowOthers: true, AllowLocal: true, Limits: n.gatewayLimits()}}
}

// gatewayLimits has no count of requests: the gateway takes one per connection.
func (n *network) gatewayLimits() plan.GatewayLimits {
	limit := func(key string, standard int64) int64 { return cmp.Or(n.limits[key].number(), standard) }
	return plan.GatewayLimits{
		Handshake:      milliseconds(limit("handshake_timeout_ms", 10_000)),
		DNS:            milliseconds(limit("dns_timeout_ms", 10_000)),
		Connect:        milliseconds(limit("connect_timeout_ms", 10_000)),
		ResponseHeader: milliseconds(limit("response_header_timeout_ms", 30_000)),
		RelayIdle:      milliseconds(limit("relay_idle_timeout_ms", 300_000)),
		Connections:    limit("max_concurrent_connections", 128),
		Addresses:      limit("max_resolved_addresses", 64),
		HeaderBytes:    limit("http_header_bytes", 32<<10),
		RelayBytes:     limit("relay_byte_limit", 1<<30),
	}
}

func milliseconds(n int64) time.Duration {
	return min(time.Duration(n), math.MaxInt64/time.Millisecond) * time.Millisecond
}

// socketLayer is needed even when it allows nothing, or another policy's layer
// would answer alone.
func (n *network) socketLayer(source string) plan.SocketLayer {
	layer := plan.SocketLayer{Source: source, Allow: slices.Sorted(maps.Keys(n.localIPC))}
	// A local_ipc entry lifts the socket mode from disabled to restricted.
	rulesApply := n.enabled() && (n.socketPolicy() != modeDisabled || len(n.localIPC) > 0)
	layer.AllowOthers = n.enabled() && n.socketPolicy() == modeEnabled
	for name, rule := range n.sockets.sorted() {
		if !rule.allow {
			layer.Deny = append(layer.Deny, name)
		} else if rulesApply {
			layer.Allow = append(layer.Allow, name)
		}
	}
	return layer
}
