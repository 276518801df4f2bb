// Package load turns the policies that a command line names into one plan.
package load

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"agentsuite-provider/internal/callerfile"
	"agentsuite-provider/internal/plan"
	"agentsuite-provider/internal/policy"
	"agentsuite-provider/internal/refusal"
)

// Options are the policy flags, as typed.
type Options struct {
	Payloads, Policies []string
	Admin              string
	Suite, Agent       string
	DenyWrite          []string
	AllowTCP           []string
	DenyNetwork        bool
	ExpectDigests      []string

	DenyRead          []string
	AllowDomains      []string
	AllowUnix         []string
	AllowDevices      []string
	AllowOwnListeners bool

	ProfileOptions
}

// Policy identifies one policy of a run.
type Policy struct {
	// Source is a file name or a flag.
	Source string
	// Format is the policy's version, or the name of another format.
	Format string
	// Digest is the contract's digest; other formats have none.
	Digest string
}

// Set is all the policies of a run.
type Set struct {
	Plan     plan.Plan
	Policies []Policy
	Command  Command
	// Unenforceable, if set, is why nothing may run. Plan can still be explained.
	Unenforceable error
}

// Command is what to run and how. A profile may supply or change any of it.
type Command struct {
	Argv, Env []string
	// Dir is absolute, or empty to keep the caller's.
	Dir     string
	Timeout time.Duration
	// NullStreams marks the standard streams that are /dev/null for the command.
	NullStreams [3]bool
}

// Load reads and verifies every policy. With an error, the Set holds those
// that had been read by then.
func Load(files *callerfile.Table, o Options, command Command) (Set, error) {
	set := Set{Command: command}
	documents, err := Documents(files, o)
	for _, d := range documents {
		set.add(Policy{d.Source, d.Payload.Version, d.Payload.PolicyDigest}, d.plan())
	}
	if err != nil {
		return set, err
	}
	if err := refusePatterns(documents, o); err != nil {
		return set, err
	}
	if err := set.addDenyRead(o.DenyRead); err != nil {
		return set, err
	}
	if err := set.addDomains(o.AllowDomains); err != nil {
		return set, err
	}
	if err := set.addProfile(files, o.ProfileOptions); err != nil {
		return set, err
	}
	if len(set.Policies) == 0 {
		return set, errNoPolicy()
	}
	set.Plan.Exceptions, err = exceptions(o)
	return set, err
}

func (s *Set) add(identity Policy, p plan.Plan) {
	s.Policies = append(s.Policies, identity)
	s.Plan = s.Plan.Intersect(p)
}

func (d Document) plan() plan.Plan {
	if d.Policy.Version == policy.SchemaVersion {
		return plan.Plan{Files: []plan.FileLayer{plan.DenyWrite(d.Source, d.Policy.DenyWritePaths)}}
	}
	allow := make([]netip.AddrPort, len(d.Policy.Network.EgressAllow))
	for i, endpoint := range d.Policy.Network.EgressAllow {
		allow[i] = endpoint.AddrPort()
	}
	return plan.Plan{Egress: []plan.EgressLayer{{Source: d.Source, Allow: allow}}}
}

func errNoPolicy() error {
	return usage("no policy was given", "name one with --payload, --policy, --deny-write, --deny-network or another flag that --help lists")
}

func usage(cause, remedy string) error { return refusal.New(refusal.Usage, cause, remedy) }

// expect requires the policies' digests and the expected ones to be the same set.
func expect(documents []Document, expected []string) error {
	if len(expected) == 0 {
		return nil
	}
	const remedy = "give one --expect-digest for each policy, with the policyDigest that compile prints"
	for _, d := range documents {
		if !slices.Contains(expected, d.Payload.PolicyDigest) {
			return refusal.New(refusal.DigestMismatch, fmt.Sprintf("%s: its digest %s is not an expected one", d.Source, d.Payload.PolicyDigest), remedy)
		}
	}
	for _, digest := range expected {
		if !slices.ContainsFunc(documents, func(d Document) bool { return d.Payload.PolicyDigest == digest }) {
			return refusal.New(refusal.DigestMismatch, "no policy has the expected digest "+digest, remedy)
		}
	}
	return nil
}
