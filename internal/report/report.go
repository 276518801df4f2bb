// Package report is the evidence of a launch: what is enforced, or why nothing
// started. schemas/report.schema.json describes its JSON form.
package report

import (
	"agentsuite-provider/internal/load"
	"agentsuite-provider/internal/plan"
	"agentsuite-provider/internal/refusal"
	"agentsuite-provider/internal/sandbox"
)

// Version identifies the format.
const Version = "agentsuite-provider.report/v1"

// Status says whether the policies are covered.
type Status string

// The statuses.
const (
	// Enforced means that the command is about to start under its policies.
	Enforced Status = "enforced"
	// Covered is a check's answer where a run would say Enforced.
	Covered Status = "covered"
	Refused Status = "refused"
)

// Report is the whole document. It has a Refusal or an Enforcement, never both.
type Report struct {
	Version         string   `json:"version"`
	ProviderVersion string   `json:"providerVersion"`
	Status          Status   `json:"status"`
	Policies        []Policy `json:"policies"`
	Refusal         *Refusal `json:"refusal,omitempty"`
	*Enforcement
}

// Policy identifies one policy.
type Policy struct {
	Source string `json:"source"`
	Format string `json:"format"`
	Digest string `json:"digest,omitempty"`
}

// Refusal is why nothing started.
type Refusal struct {
	Code       refusal.Code `json:"code"`
	Capability string       `json:"capability,omitempty"`
	Cause      string       `json:"cause"`
	Remedy     string       `json:"remedy"`
}

// Enforcement is how the host keeps the policies.
type Enforcement struct {
	Kernel       string       `json:"kernel"`
	LandlockABI  int          `json:"landlockABI"`
	Privileged   bool         `json:"privileged"`
	User         User         `json:"user"`
	PID          int          `json:"pid,omitempty"`
	Capabilities []Capability `json:"capabilities"`
	Paths        []Path       `json:"paths"`
	Boundary     []string     `json:"boundary"`
	Limits       []string     `json:"limits"`
	Exceptions   []Exception  `json:"exceptions"`
}

// User is who the command runs as.
type User struct {
	Name string `json:"name"`
	UID  int    `json:"uid"`
	GID  int    `json:"gid"`
}

// Capability is one covered capability.
type Capability struct {
	Name           string   `json:"name"`
	Mechanisms     []string `json:"mechanisms"`
	BypassCoverage []string `json:"bypassCoverage"`
}

// Path is one protected place.
type Path struct {
	Path    string `json:"path"`
	Kind    string `json:"kind"`
	AliasOf string `json:"aliasOf,omitempty"`
}

// Exception is one opening in the boundary, by the flag that asks for it.
type Exception struct {
	Flag  string `json:"flag"`
	Value string `json:"value,omitempty"`
}

// New returns the report of a launch that is not yet decided.
func New(providerVersion string, policies []load.Policy) Report {
	r := Report{Version: Version, ProviderVersion: providerVersion, Policies: []Policy{}}
	for _, p := range policies {
		r.Policies = append(r.Policies, Policy(p))
	}
	return r
}

// Refuse returns r with err as its refusal.
func (r Report) Refuse(err error) Report {
	cause := Refusal(*refusal.Of(err))
	r.Status, r.Refusal = Refused, &cause
	return r
}

// Cover returns r with the coverage of a run or a check.
func (r Report) Cover(status Status, c sandbox.Coverage, exceptions []Exception) Report {
	r.Status, r.Enforcement = status, &Enforcement{
		Kernel:       c.Kernel,
		LandlockABI:  c.LandlockABI,
		Privileged:   c.Privileged,
		User:         User{c.User, c.UID, c.GID},
		PID:          c.PID,
		Capabilities: []Capability{},
		Paths:        []Path{},
		Boundary:     list(c.Boundary),
		Limits:       list(c.Limits),
		Exceptions:   list(exceptions),
	}
	for _, capability := range c.Capabilities {
		r.Capabilities = append(r.Capabilities, Capability{capability.Name, list(capability.Mechanisms), list(capability.Bypasses)})
	}
	for _, path := range c.Paths {
		r.Paths = append(r.Paths, Path{path.Path, path.Kind, path.AliasOf})
	}
	return r
}

// Exceptions lists a plan's exceptions.
func Exceptions(e plan.Exceptions) []Exception {
	var all []Exception
	for _, path := range e.UnixSockets {
		all = append(all, Exception{"--allow-unix", path})
	}
	for _, path := range e.Devices {
		all = append(all, Exception{"--allow-device", path})
	}
	if e.OwnListeners {
		all = append(all, Exception{Flag: "--allow-own-listeners"})
	}
	return all
}

// Err returns the refusal as an error.
func (r Refusal) Err() error { return (*refusal.Error)(&r) }

// list keeps an empty list from being written as null.
func list[T any](entries []T) []T { return append([]T{}, entries...) }
