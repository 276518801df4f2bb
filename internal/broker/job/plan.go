package job

import (
	"net/netip"
	"slices"

	"agentsuite-provider/internal/broker/authority"
	"agentsuite-provider/internal/broker/policy"
	"agentsuite-provider/internal/plan"
)

const source = "the broker's policy"

// systemPaths is what any program needs. /etc/ssl is not here whole, because a
// shell.admin job could read its private keys.
var systemPaths = []string{
	"/usr", "/bin", "/sbin", "/lib", "/lib64",
	"/etc/passwd", "/etc/group", "/etc/nsswitch.conf", "/etc/hosts", "/etc/resolv.conf",
	"/etc/localtime", "/etc/timezone", "/etc/alternatives", "/etc/ld.so.cache",
	"/etc/ca-certificates", "/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/openssl.cnf",
}

// planFor returns the plan of a job, given the protected files in its roots.
func planFor(t authority.Terms, protected, reserved []string) plan.Plan {
	layer := plan.FileLayer{Source: source, Default: plan.Deny}
	for _, name := range systemPaths {
		// A deeper rule would take writing away from a root above it.
		if !slices.ContainsFunc(t.Write, func(root string) bool { return plan.Within(name, root) }) {
			layer.Rules = append(layer.Rules, plan.FileRule{Path: name, Access: plan.Read})
		}
	}
	for _, root := range t.Read {
		layer.Rules = append(layer.Rules, plan.FileRule{Path: root, Access: plan.Read, NoSymlinks: true})
	}
	for _, root := range t.Write {
		layer.Rules = append(layer.Rules, plan.FileRule{Path: root, Access: plan.Write, NoSymlinks: true})
	}
	hidden := slices.DeleteFunc(slices.Clone(protected), func(name string) bool { return slices.Contains(t.Exposed, name) })
	for _, name := range slices.Concat(hidden, reserved) {
		layer.Rules = append(layer.Rules, plan.FileRule{Path: name, Access: plan.Deny})
	}
	p := networkPlan(t.Network)
	p.Files = []plan.FileLayer{layer}
	return p
}

// readOnly returns a plan that only keeps some files from being written.
func readOnly(names []string) plan.Plan {
	if len(names) == 0 {
		return plan.Plan{}
	}
	layer := plan.FileLayer{Source: source, Default: plan.Write}
	for _, name := range names {
		layer.Rules = append(layer.Rules, plan.FileRule{Path: name, Access: plan.Read})
	}
	return plan.Plan{Files: []plan.FileLayer{layer}}
}

// networkPlan leaves plain IPv4 endpoints to the kernel, where any program can
// dial them. Any other destination needs the gateway, which then serves them all.
func networkPlan(n policy.Network) plan.Plan {
	if n.Mode == policy.Unrestricted {
		return plan.Plan{}
	}
	layer := plan.EgressLayer{Source: source}
	for _, destination := range n.Destinations {
		endpoint, err := netip.ParseAddrPort(destination)
		if err != nil || !endpoint.Addr().Is4() {
			return plan.Plan{Domains: []plan.DomainLayer{{Source: source, Destinations: n.Destinations, AllowLocal: true}}}
		}
		layer.Allow = append(layer.Allow, endpoint)
	}
	return plan.Plan{Egress: []plan.EgressLayer{layer}}
}
