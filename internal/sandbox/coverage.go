package sandbox

import (
	"slices"

	"agentsuite-provider/internal/capcheck"
	"agentsuite-provider/internal/plan"
)

// coverage describes the sandbox as it was built.
func (s *sandbox) coverage(pid int) Coverage {
	c := Coverage{
		Kernel: s.host.Kernel, LandlockABI: s.host.LandlockABI, Privileged: !s.how.UserNamespace,
		User: s.user.String(), UID: s.user.UID, GID: s.user.GID, PID: pid,
		Boundary: s.boundary(), Limits: s.limits(),
	}
	for _, name := range capcheck.Needed(s.Plan) {
		c.Capabilities = append(c.Capabilities, s.capability(name))
	}
	for _, p := range s.layout.Protected {
		c.Paths = append(c.Paths, Path(p))
	}
	return c
}

// when returns items if they apply.
func when(applies bool, items ...string) []string {
	if applies {
		return items
	}
	return nil
}

func (s *sandbox) capability(name string) Capability {
	fileBypasses := []string{"renamed-ancestors", "symlinks", "hard-links", "other-mounts", "submounts", "later-mounts", "overlay-layers",
		"proc-magic-links", "inherited-descriptors", "nested-namespaces", "raw-devices", "host-daemons", "host-changes"}
	networkBypasses := []string{"ipv6", "mapped-addresses", "udp", "icmp", "other-socket-families", "mptcp", "fast-open", "source-routes",
		"io_uring", "foreign-abis", "inherited-sockets", "host-daemons", "provider-death"}
	egress := slices.Concat(when(s.how.Egress == capcheck.EBPF, "cgroup-ebpf"), when(s.how.Egress == capcheck.Mediator, "mediator"),
		when(s.how.Egress == capcheck.Mediator && s.how.LandlockABI >= capcheck.ABITCP, "landlock"), []string{"seccomp"})
	switch name {
	case capcheck.DenyWrite:
		return Capability{name, append([]string{"read-only-mounts", "landlock", "seccomp"}, when(s.layout.Mediated, "mediator")...), fileBypasses}
	case capcheck.DenyRead:
		return Capability{name, []string{"masking-mounts", "landlock", "seccomp"}, fileBypasses}
	case capcheck.DomainAllow:
		return Capability{name, append(egress, "gateway"), append(networkBypasses, "direct-connections", "dns-rebinding")}
	}
	return Capability{name, egress, append(networkBypasses, when(s.how.Egress == capcheck.EBPF, "leaving-the-cgroup")...)}
}

func (s *sandbox) boundary() []string {
	return slices.Concat([]string{
		"capabilities, set-user-ID programs and new namespaces",
		"seeing or signalling processes outside the run",
		"writing to /sys, cgroups and kernel settings in /proc",
		"devices other than the usual ones, and the host's other terminals",
		"typing into the terminal",
		"the host's Unix sockets",
		"io_uring, bpf, clone3, seccomp listeners, btrfs subvolume changes, foreign system call ABIs and unknown calls",
	},
		when(len(s.layout.Protected) > 0, "moving or removing a directory above a denied path"),
		when(!s.how.LandlockJudgesUnix(), "Unix datagram sockets, which cannot be judged before Landlock ABI 9"),
		when(s.how.Egress == capcheck.Mediator && s.how.LandlockABI < capcheck.ABIUDP, "creating UDP sockets"),
		when(s.mediation.Performs(), "Landlock, which looks unavailable to the command"),
		when(s.layout.Mediated, "turning on fs-verity or encryption; setxattrat, removexattrat and file_setattr look unavailable"),
		when(s.layout.Mediated && s.how.LandlockABI < capcheck.ABITruncate, "openat2, which looks unavailable"),
		when(s.how.Egress != capcheck.Unrestricted, "joining multicast groups, and upper-layer protocols such as kernel TLS"),
	)
}

func (s *sandbox) limits() []string {
	selects := slices.ContainsFunc(s.Plan.Files, func(l plan.FileLayer) bool { return len(l.DenyGlobs)+len(l.Protected) > 0 })
	return slices.Concat(
		[]string{"mounts that the host makes after the launch are not seen"},
		when(len(s.layout.Protected) > 0, "if the host removes or replaces a denied directory or one above it, the run stops a moment later",
			"a hard link that the host makes to a denied file during the run is not noticed"),
		when(selects, "globs and nested protected paths select what exists at launch"),
		when(s.how.Egress != capcheck.Unrestricted, "an endpoint is what the command dials; the host's NAT beyond that is not judged"),
		when(len(s.mediation.Sockets.Allowed) > 0, "an allowed Unix socket is the one that exists at launch, and its server is trusted"),
		when(s.mediator != nil, "a signal whose handler lacks SA_RESTART may fail a trapped call with EINTR, and no effect"),
	)
}
