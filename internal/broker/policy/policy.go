// Package policy reads the broker's YAML policy, schema version 1.
package policy

import (
	"path"
	"slices"
	"time"
)

// The capabilities that a grant can give.
const (
	ShellAdmin          = "shell.admin"
	ReadAny             = "filesystem.read:any"
	WriteAny            = "filesystem.write:any"
	DockerAdmin         = "docker.admin"
	SystemdAdmin        = "systemd.admin"
	NetworkUnrestricted = "network.unrestricted"
)

// The values of network.mode.
const (
	Blocked      = "blocked"
	Allowlist    = "allowlist"
	Unrestricted = "unrestricted"
)

// Full is the mode that allows capability grants, and the name of its preset.
const Full = "full"

// Policy is a valid policy with its defaults filled in and its wildcards for
// actions expanded. The zero Policy grants nothing.
type Policy struct {
	Mode string
	// Elevation is true when mode, enabled and features.full_mode_enabled all agree.
	Elevation    bool
	Capabilities []string
	// Read and Write are clean absolute directories.
	Read, Write      []string
	FileActions      []string
	Network          Network
	Services, Docker Resources
	Shell            Shell
	// AdminDenied is privilege.admin: deny.
	AdminDenied bool
	MaxTTL      time.Duration
}

// Network is what a shell job may reach.
type Network struct {
	Mode         string
	Destinations []string
}

// Resources is the section for services or for containers.
type Resources struct {
	Inspect, Manage Patterns
	Actions         []string
}

// Shell holds the rules for jobs.
type Shell struct {
	Enabled                        bool
	Dirs                           []string
	RunAs                          string
	MaxRuntime                     time.Duration
	MaxOutput, MaxMemory, MaxTasks uint64
}

// Patterns is a list of names with wildcards.
type Patterns []string

// Match reports whether a pattern covers name. A malformed one matches only itself.
func (p Patterns) Match(name string) bool {
	return slices.ContainsFunc(p, func(pattern string) bool {
		matched, _ := path.Match(pattern, name)
		return matched || pattern == "*" || pattern == name
	})
}

// Kind is a class of resource.
type Kind struct {
	// Key is its section of the policy.
	Key string
	// Admin is the capability that stands in for the section.
	Admin string
	// Reading actions accept a name from either list; Managing ones need manage.
	Reading, Managing []string
}

// The kinds of resource.
var (
	Service   = Kind{"services", SystemdAdmin, []string{"status", "inspect"}, []string{"logs", "start", "stop", "restart", "reload", "enable", "disable"}}
	Container = Kind{"docker", DockerAdmin, []string{"inspect", "logs"}, []string{"list", "start", "stop", "restart"}}
)

// Section returns the policy's rules for a kind of resource.
func (p *Policy) Section(kind Kind) Resources {
	if kind.Key == Service.Key {
		return p.Services
	}
	return p.Docker
}

// Preset returns what the full preset expands into.
func Preset() []string { return []string{ShellAdmin, ReadAny, WriteAny, DockerAdmin, SystemdAdmin} }
