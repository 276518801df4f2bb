package egress

import (
	"net/netip"

	"golang.org/x/sys/unix"

	"agentsuite-provider/bpf"
)

// Denial is one denied call or, if Lost is not zero, only a count of denials
// that the kernel's buffer had no room for.
type Denial struct {
	// PID is the process, or 0 if it is unknown: for ICMP sends, and when we
	// are not in the host's PID namespace, by which the kernel numbers it.
	PID int
	// Process is the name that the calling thread gave itself: untrusted bytes.
	Process string
	// Operation is "connect" for TCP, and otherwise names the protocol too, as
	// in "udp-connect", "udp-send" or "icmp-send".
	Operation string
	// To is the destination, with an IPv4-mapped address shown as IPv4.
	To   netip.AddrPort
	Lost uint64
}

func denialOf(record bpf.FilterDenial, hostPIDs bool) Denial {
	denial := Denial{
		Process:   unix.ByteSliceToString(record.Process[:]),
		Operation: "connect",
		To:        netip.AddrPortFrom(netip.AddrFrom16(record.Address).Unmap(), record.Port),
	}
	if hostPIDs {
		denial.PID = int(record.Pid)
	}
	if record.Send {
		denial.Operation = "send"
	}
	switch record.Protocol {
	case unix.IPPROTO_UDP, unix.IPPROTO_UDPLITE:
		denial.Operation = "udp-" + denial.Operation
	case unix.IPPROTO_ICMP, unix.IPPROTO_ICMPV6:
		denial.Operation = "icmp-" + denial.Operation
	}
	return denial
}

func inHostPIDNamespace() (bool, error) {
	// PROC_PID_INIT_INO, which the kernel fixes.
	const hostNamespace = 0xEFFFFFFC
	var stat unix.Stat_t
	err := unix.Stat("/proc/self/ns/pid", &stat)
	return stat.Ino == hostNamespace, err
}
