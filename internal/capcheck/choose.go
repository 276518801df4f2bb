package capcheck

import (
	"errors"
	"fmt"
	"slices"

	"agentsuite-provider/internal/plan"
	"agentsuite-provider/internal/refusal"

	"golang.org/x/sys/unix"
)

// The capabilities that a plan can need. The first two are AgentSuite's.
const (
	DenyWrite   = "filesystem/deny-write/v1"
	EgressAllow = "network/egress-allow/v1"
	DenyRead    = "filesystem/deny-read"
	DomainAllow = "network/domain-allow"
)

// The Landlock ABI that brought each thing that we use.
const (
	ABIRefer    = 2
	ABITruncate = 3
	ABITCP      = 4
	ABIScopes   = 6
	ABIUnix     = 9
	ABIUDP      = 10
)

// Egress is how outbound IP traffic is held.
type Egress uint8

// The egress mechanisms.
const (
	Unrestricted Egress = iota
	EBPF
	Mediator
)

// Mechanisms is how a host enforces a plan. Whether files need the mediator
// depends on the tree too, and is for fsdeny to say.
type Mechanisms struct {
	LandlockABI   int
	UserNamespace bool
	Egress        Egress
	// MediateUnix means that the mediator judges connections to Unix sockets.
	MediateUnix bool
}

// LandlockJudgesUnix reports whether the kernel keeps the host's Unix sockets
// out of reach by itself.
func (m Mechanisms) LandlockJudgesUnix() bool { return m.LandlockABI >= ABIUnix }

// Choose picks the mechanisms for a plan, or refuses it.
func Choose(p plan.Plan, h Host) (Mechanisms, error) {
	m := Mechanisms{LandlockABI: h.LandlockABI, UserNamespace: !h.Privileged()}
	if h.LandlockABI < ABIRefer {
		return m, noLandlock(h)
	}
	switch {
	case len(p.Egress) == 0 && len(p.Domains) == 0:
	case m.UserNamespace, h.Contained, p.Exceptions.OwnListeners:
		// A map of endpoints cannot tell whose listener is behind one.
		m.Egress = Mediator
	default:
		m.Egress = EBPF
	}
	// Landlock can allow a socket, but not all but a few.
	allowsOthers := len(p.Sockets) > 0 && !slices.ContainsFunc(p.Sockets, func(l plan.SocketLayer) bool { return !l.AllowOthers })
	m.MediateUnix = !m.LandlockJudgesUnix() || allowsOthers
	return m, nil
}

func noLandlock(h Host) error {
	switch {
	case errors.Is(h.LandlockErr, unix.EOPNOTSUPP):
		return refusal.New(refusal.Landlock, "Landlock is built into this kernel but switched off", "add landlock to the lsm= list on the kernel command line, and reboot")
	case h.LandlockErr != nil:
		return refusal.New(refusal.Landlock, fmt.Sprintf("Landlock is not available (%v)", h.LandlockErr),
			"use Linux 6.1 or later built with CONFIG_SECURITY_LANDLOCK; in a container, let the seccomp profile allow the landlock calls")
	}
	return refusal.New(refusal.Landlock, fmt.Sprintf("Linux %s has Landlock ABI %d, and %d is needed", h.Kernel, h.LandlockABI, ABIRefer), "use Linux 6.1 or later")
}

// Needed lists the capabilities that a plan needs.
func Needed(p plan.Plan) []string {
	var needed []string
	if len(p.Files) > 0 {
		needed = append(needed, DenyWrite)
	}
	if slices.ContainsFunc(p.Files, func(l plan.FileLayer) bool {
		return l.Default == plan.Deny || len(l.DenyGlobs) > 0 || slices.ContainsFunc(l.Rules, func(r plan.FileRule) bool { return r.Access == plan.Deny })
	}) {
		needed = append(needed, DenyRead)
	}
	if len(p.Egress) > 0 {
		needed = append(needed, EgressAllow)
	}
	if len(p.Domains) > 0 {
		needed = append(needed, DomainAllow)
	}
	return needed
}
