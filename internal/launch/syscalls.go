package launch

import (
	"agentsuite-provider/internal/capcheck"
	"agentsuite-provider/internal/seccomp"

	"golang.org/x/sys/unix"
)

const (
	socketTypeMask = 0xf
	btrfsIoctls    = 0x94 << 8
)

// boundaryRules are the calls that no command may make under these mechanisms.
func boundaryRules(m capcheck.Mechanisms) []seccomp.Rule {
	forbidden, missing := seccomp.Fail(unix.EPERM), seccomp.Fail(unix.ENOSYS)
	rules := []seccomp.Rule{
		// io_uring acts without system calls. Runtimes fall back on ENOSYS.
		seccomp.On(unix.SYS_IO_URING_SETUP, missing),
		seccomp.On(unix.SYS_IO_URING_ENTER, missing),
		seccomp.On(unix.SYS_IO_URING_REGISTER, missing),
		// A filter cannot read clone3's flags, and one of them leaves the cgroup.
		seccomp.On(unix.SYS_CLONE3, missing),
		// In a user namespace the command would have capabilities over mounts.
		seccomp.On(unix.SYS_CLONE, forbidden, seccomp.HasAny(0, unix.CLONE_NEWUSER)),
		seccomp.On(unix.SYS_UNSHARE, forbidden, seccomp.HasAny(0, unix.CLONE_NEWUSER)),
		seccomp.On(unix.SYS_SETNS, forbidden),
		// Were the mediator to die, a listener of the command's own could continue everything.
		seccomp.On(unix.SYS_SECCOMP, seccomp.Fail(unix.EBUSY), seccomp.HasAny(1, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER)),
		// Detaching a cgroup program takes no capability.
		seccomp.On(unix.SYS_BPF, forbidden),
		// With callout information the kernel runs a helper, such as a resolver, on the host.
		seccomp.On(unix.SYS_REQUEST_KEY, forbidden, seccomp.Is(2, 0).Not()),
		seccomp.On(unix.SYS_REQUEST_KEY, forbidden, seccomp.Is(2, 0).Not().Upper()),
		// These type into the terminal.
		seccomp.On(unix.SYS_IOCTL, forbidden, seccomp.Is(1, unix.TIOCSTI)),
		seccomp.On(unix.SYS_IOCTL, forbidden, seccomp.Is(1, unix.TIOCLINUX)),
	}
	// btrfs makes, copies, changes and removes subvolumes past Landlock and mounts.
	for _, number := range [...]uint32{1, 14, 15, 23, 24, 26, 37, 63} {
		rules = append(rules, seccomp.On(unix.SYS_IOCTL, forbidden, seccomp.Masked(1, 0xffff, btrfsIoctls|number)))
	}
	if !m.LandlockJudgesUnix() {
		// A datagram socket sends to any path without connect. SOCK_RAW is one too.
		for _, call := range [...]uintptr{unix.SYS_SOCKET, unix.SYS_SOCKETPAIR} {
			rules = append(rules, seccomp.On(call, seccomp.Fail(unix.EACCES), seccomp.Is(0, unix.AF_UNIX),
				seccomp.Masked(1, socketTypeMask, unix.SOCK_STREAM).Not(), seccomp.Masked(1, socketTypeMask, unix.SOCK_SEQPACKET).Not()))
		}
	}
	if m.Egress != capcheck.Unrestricted {
		rules = append(rules, egressRules(m)...)
	}
	return rules
}

// egressRules leave only the sockets whose traffic the egress mechanism judges.
func egressRules(m capcheck.Mechanisms) []seccomp.Rule {
	forbidden, unsupported := seccomp.Fail(unix.EPERM), seccomp.Fail(unix.EOPNOTSUPP)
	noFamily := seccomp.Fail(unix.EAFNOSUPPORT)
	stream, datagram := seccomp.Masked(1, socketTypeMask, unix.SOCK_STREAM), seccomp.Masked(1, socketTypeMask, unix.SOCK_DGRAM)
	rules := []seccomp.Rule{
		seccomp.On(unix.SYS_SOCKETPAIR, noFamily, seccomp.Is(0, unix.AF_UNIX).Not()),
		seccomp.On(unix.SYS_SOCKET, seccomp.Allow, seccomp.Is(0, unix.AF_UNIX)),
		seccomp.On(unix.SYS_SOCKET, seccomp.Allow, seccomp.Is(0, unix.AF_NETLINK), seccomp.Is(2, unix.NETLINK_ROUTE)),
		seccomp.On(unix.SYS_SOCKET, noFamily, seccomp.Is(0, unix.AF_INET).Not(), seccomp.Is(0, unix.AF_INET6).Not()),
		// MPTCP and SCTP look absent, so that clients fall back on TCP.
		seccomp.On(unix.SYS_SOCKET, seccomp.Fail(unix.EPROTONOSUPPORT), stream, seccomp.Is(2, 0).Not(), seccomp.Is(2, unix.IPPROTO_TCP).Not()),
		seccomp.On(unix.SYS_SOCKET, seccomp.Allow, stream),
		// Fast Open connects without connect.
		seccomp.On(unix.SYS_SENDTO, unsupported, seccomp.HasAny(3, unix.MSG_FASTOPEN)),
		seccomp.On(unix.SYS_SENDMSG, unsupported, seccomp.HasAny(2, unix.MSG_FASTOPEN)),
		seccomp.On(unix.SYS_SENDMMSG, unsupported, seccomp.HasAny(3, unix.MSG_FASTOPEN)),
		// A source route sends the packets to another host first.
		seccomp.On(unix.SYS_SETSOCKOPT, forbidden, seccomp.Is(1, unix.SOL_IP), seccomp.Is(2, unix.IP_OPTIONS)),
		// The "smc" upper layer turns a TCP socket into one of another family.
		seccomp.On(unix.SYS_SETSOCKOPT, seccomp.Fail(unix.ENOENT), seccomp.Is(1, unix.SOL_TCP), seccomp.Is(2, unix.TCP_ULP)),
	}
	for _, option := range [...]uint32{unix.IPV6_RTHDR, unix.IPV6_2292RTHDR, unix.IPV6_2292PKTOPTIONS} {
		rules = append(rules, seccomp.On(unix.SYS_SETSOCKOPT, forbidden, seccomp.Is(1, unix.SOL_IPV6), seccomp.Is(2, option)))
	}
	// For a multicast group, the kernel itself sends the address that the command chose.
	for _, option := range [...]uint32{unix.IP_ADD_MEMBERSHIP, unix.IP_ADD_SOURCE_MEMBERSHIP, unix.MCAST_JOIN_GROUP, unix.MCAST_JOIN_SOURCE_GROUP} {
		rules = append(rules, seccomp.On(unix.SYS_SETSOCKOPT, forbidden, seccomp.Is(1, unix.SOL_IP), seccomp.Is(2, option)))
	}
	for _, option := range [...]uint32{unix.IPV6_JOIN_GROUP, unix.IPV6_JOIN_ANYCAST, unix.MCAST_JOIN_GROUP, unix.MCAST_JOIN_SOURCE_GROUP} {
		rules = append(rules, seccomp.On(unix.SYS_SETSOCKOPT, forbidden, seccomp.Is(1, unix.SOL_IPV6), seccomp.Is(2, option)))
	}
	// Programs open UDP sockets for interface ioctls. They may where none can send.
	if m.Egress == capcheck.EBPF || m.LandlockABI >= capcheck.ABIUDP {
		rules = append(rules,
			seccomp.On(unix.SYS_SOCKET, seccomp.Allow, datagram, seccomp.Is(2, 0)),
			seccomp.On(unix.SYS_SOCKET, seccomp.Allow, datagram, seccomp.Is(2, unix.IPPROTO_UDP)))
	}
	if m.Egress == capcheck.EBPF {
		rules = append(rules, seccomp.On(unix.SYS_SOCKET, seccomp.Allow, datagram, seccomp.Is(0, unix.AF_INET), seccomp.Is(2, unix.IPPROTO_ICMP)))
	}
	return append(rules, seccomp.On(unix.SYS_SOCKET, forbidden))
}
