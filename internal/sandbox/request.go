// Package sandbox runs one command under a plan. It is the one place that
// joins the mechanisms, so a run and a check cannot disagree.
//
// Run and Check change process-wide state (signal handlers, the terminal,
// limits), so a long-lived program calls Run in a child process of its own.
package sandbox

import (
	"syscall"
	"time"

	"agentsuite-provider/internal/event"
	"agentsuite-provider/internal/plan"
)

// Request is a command and all that confines it. The command inherits the
// caller's descriptors 0 to 2.
type Request struct {
	Plan plan.Plan
	// Argv[0] is looked up in Env's PATH, inside the sandbox.
	Argv []string
	Env  []string
	// Dir is the absolute working directory; empty keeps the caller's.
	Dir string
	// User is USER[:GROUP]; empty means sudo's caller, else the caller.
	User    string
	KeepFDs []int
	// NoSetID keeps the command from giving files set-id bits, by which its
	// user's power would outlast the run. It also takes openat2 away.
	NoSetID bool
	// OwnFiles are absolute paths of the caller's existing regular files
	// (policies, report, log), which the command sees read-only.
	OwnFiles []string
	// Timeout ends the run; zero is no limit.
	Timeout time.Duration
	// Events receives what happens during the run; it may be nil.
	Events event.Sink
	// LogUnix and LogWrites trap calls that the kernel would judge alone,
	// so that their denials reach Events too.
	LogUnix, LogWrites bool
	// Ready, if set, is called once enforcement has been read back and before
	// the command's first instruction. An error from it refuses the launch.
	Ready func(Coverage) error
}

// Coverage is how this host enforces a plan.
type Coverage struct {
	Kernel      string
	LandlockABI int
	Privileged  bool
	User        string
	UID, GID    int
	// PID is the command's process id outside the sandbox; 0 in a check.
	PID          int
	Capabilities []Capability
	Paths        []Path
	// Boundary lists, in words, what is denied beyond the policy.
	Boundary []string
	// Limits lists, in words, the declared limits that apply to this run.
	Limits []string
}

// Capability is one covered capability.
type Capability struct {
	Name       string
	Mechanisms []string
	// Bypasses lists the ways round that are closed.
	Bypasses []string
}

// Path is one protected place, with symlinks resolved.
type Path struct {
	Path string
	// Kind is "anchored", "named" or "masked".
	Kind string
	// AliasOf is the protected path that this one shows through another mount.
	AliasOf string
}

// Ending is why a run ended.
type Ending string

// The endings of a run.
const (
	// Finished means that the command ended by itself or by a signal.
	Finished Ending = "finished"
	// NotStarted means that the program was not found or could not be executed.
	NotStarted  Ending = "not-started"
	HostChanged Ending = "host-changed"
	TimedOut    Ending = "timed-out"
)

// Outcome is the end of a run that was not refused.
type Outcome struct {
	Ending Ending
	// Status is the command's wait status, or else exit status 123 (host
	// changed), 124 (timed out), 126 or 127 (not started).
	Status syscall.WaitStatus
	// Detail says what happened, unless the command finished.
	Detail string
}
