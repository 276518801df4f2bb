// Package event describes what enforcement tells its caller during a run.
package event

import "agentsuite-provider/internal/plan"

// Kind is the class of an event.
type Kind string

// The kinds of event.
const (
	// DeniedNetwork is a denied IP connection or send, or a gateway denial.
	DeniedNetwork Kind = "denied-network"
	// DeniedUnix is a denied connection to a Unix socket of the host.
	DeniedUnix Kind = "denied-unix"
	// DeniedWrite is a denied change to a file.
	DeniedWrite Kind = "denied-write"
	// HostChange is a change by the host that stopped the run.
	HostChange Kind = "host-change"
	// Lost counts denials that the kernel's buffer had no room for.
	Lost Kind = "lost"
)

// Event is one occurrence. Process and Target hold untrusted bytes.
type Event struct {
	Kind Kind
	// PID is the process, as the provider's PID namespace numbers it; 0 if unknown.
	PID       int
	Process   string
	Operation string
	Target    string
	plan.Reason
	// Count is the number of denials in a Lost event.
	Count uint64
}

// Sink receives events from several goroutines. It must not block.
type Sink func(Event)
