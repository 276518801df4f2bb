package plan

import (
	"net/netip"
	"slices"
)

// EgressLayer allows outbound TCP to exactly these IPv4 endpoints, and no
// other IP traffic. An empty list denies everything.
type EgressLayer struct {
	Source string
	Allow  []netip.AddrPort
}

// Endpoints returns the sorted endpoints that every egress layer allows.
// It means something only if the plan has such a layer.
func (p Plan) Endpoints() []netip.AddrPort {
	var common []netip.AddrPort
	for i, layer := range p.Egress {
		next := slices.Compact(slices.SortedFunc(slices.Values(layer.Allow), netip.AddrPort.Compare))
		if i > 0 {
			next = slices.DeleteFunc(next, func(e netip.AddrPort) bool {
				_, found := slices.BinarySearchFunc(common, e, netip.AddrPort.Compare)
				return !found
			})
		}
		common = next
	}
	return common
}

// Endpoint returns the egress layers' verdict for a TCP destination.
// An IPv4-mapped address is judged as its IPv4 address.
func (p Plan) Endpoint(to netip.AddrPort) Verdict {
	to = netip.AddrPortFrom(to.Addr().Unmap(), to.Port())
	verdict := Verdict{Allowed: true}
	for _, layer := range p.Egress {
		if !slices.Contains(layer.Allow, to) {
			return Verdict{false, Reason{layer.Source, "not an allowed endpoint"}}
		}
		verdict.Reason = Reason{layer.Source, "allow TCP " + to.String()}
	}
	return verdict
}

// DirectDenial names the policy that stopped the command's own connection or datagram.
func (p Plan) DirectDenial(to netip.AddrPort) Reason {
	if len(p.Domains) > 0 {
		return Reason{p.Domains[0].Source, "domain rules allow only the gateway"}
	}
	verdict := p.Endpoint(to)
	if verdict.Allowed {
		verdict.Rule = "only TCP is allowed"
	}
	return verdict.Reason
}
