// Package policy implements the AgentSuite policy contract: strict decoding,
// administrative composition, canonical bytes, digests and payloads.
//
//	authored, err := policy.DecodeSuitePolicy(data)
//	effective, err := policy.Resolve(authored, policy.AdministrativePolicy{})
//	payload, err := effective.Payload()
//	effective, err = policy.VerifyPayload(payload)
//
// The package does no I/O. Every error is an [*Error].
package policy

// The schema versions, and the one capability that each requires.
const (
	SchemaVersion       = "agentsuite.policy/v1"
	SchemaVersionV2     = "agentsuite.policy/v2"
	FilesystemDenyWrite = "filesystem/deny-write/v1"
	NetworkEgressAllow  = "network/egress-allow/v1"
)

// ProtocolTCP is the only protocol that an endpoint may name.
const ProtocolTCP = "TCP"

// The limits on input.
const (
	// MaxPolicyBytes bounds an authored or administrative policy, and canonical bytes.
	MaxPolicyBytes = 4 << 20
	// MaxPayloadBytes leaves room for the largest policy in base64, escapes included.
	MaxPayloadBytes = 8 << 20
	// MaxEntries bounds a supplied list before duplicates collapse, and a composed one after.
	MaxEntries = 4096
	maxDepth   = 100
)

// SuitePolicy is a policy as its author wrote it. Version 1 has DenyWritePaths
// and version 2 has Network; the other field is nil.
type SuitePolicy struct {
	Version              string
	DenyWritePaths       []string
	Network              *NetworkPolicy
	RequiredCapabilities []string
}

// EffectivePolicy is a policy after administrative restrictions.
type EffectivePolicy SuitePolicy

// AdministrativePolicy tightens a policy. A nil field has no effect.
type AdministrativePolicy struct {
	DenyWritePaths []string
	Network        *NetworkPolicy
}

// NetworkPolicy lists the only allowed destinations. An empty list denies
// everything; a nil list is a missing field.
type NetworkPolicy struct {
	EgressAllow []NetworkEndpoint
}

// NetworkEndpoint is one IPv4 address and TCP port.
type NetworkEndpoint struct {
	Address  string
	Protocol string
	Port     int
}

// DenyWrite returns the version 1 policy for paths.
func DenyWrite(paths []string) SuitePolicy {
	return SuitePolicy{Version: SchemaVersion, DenyWritePaths: paths, RequiredCapabilities: []string{FilesystemDenyWrite}}
}

// EgressAllow returns the version 2 policy that allows only endpoints.
func EgressAllow(endpoints []NetworkEndpoint) SuitePolicy {
	return SuitePolicy{
		Version:              SchemaVersionV2,
		Network:              &NetworkPolicy{EgressAllow: append([]NetworkEndpoint{}, endpoints...)},
		RequiredCapabilities: []string{NetworkEgressAllow},
	}
}
