// Package plan says what a command may do, in no policy format's terms.
//
// A Plan is a set of layers. Every layer answers each question by itself and
// the strictest answer wins, so joining plans can only tighten them. The
// package does no I/O: verdicts are lexical.
package plan

import "slices"

// Plan is everything that the policies of one run allow. The zero Plan
// restricts neither files nor IP traffic.
type Plan struct {
	Files []FileLayer
	// Egress limits outbound IP traffic to the TCP endpoints in every layer.
	Egress []EgressLayer
	// Domains, when present, make the gateway the command's only endpoint.
	// Egress then limits what the gateway connects to.
	Domains []DomainLayer
	Sockets []SocketLayer
	// Exceptions are openings in the boundary that the caller asked for.
	Exceptions Exceptions
}

// Exceptions widen the boundary round every command. They are always reported.
type Exceptions struct {
	// UnixSockets are host sockets that the command may connect to.
	UnixSockets []string
	// Devices are character devices, or folders of them, that it may open.
	Devices []string
	// OwnListeners lets it reach the loopback servers that it started itself.
	OwnListeners bool
}

// Intersect returns the plan that allows only what both p and q allow.
// Exceptions are the caller's, not a policy's, so those of both are kept.
func (p Plan) Intersect(q Plan) Plan {
	return Plan{
		Files:   slices.Concat(p.Files, q.Files),
		Egress:  slices.Concat(p.Egress, q.Egress),
		Domains: slices.Concat(p.Domains, q.Domains),
		Sockets: slices.Concat(p.Sockets, q.Sockets),
		Exceptions: Exceptions{
			UnixSockets:  slices.Concat(p.Exceptions.UnixSockets, q.Exceptions.UnixSockets),
			Devices:      slices.Concat(p.Exceptions.Devices, q.Exceptions.Devices),
			OwnListeners: p.Exceptions.OwnListeners || q.Exceptions.OwnListeners,
		},
	}
}

// Reason names the rule behind a verdict. It is zero when no policy speaks.
type Reason struct {
	// Source is the policy, as its user knows it: a file name or a flag.
	Source string
	// Rule is the rule, in words.
	Rule string
}

// Verdict is the answer for a connection.
type Verdict struct {
	Allowed bool
	Reason
}
