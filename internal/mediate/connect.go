package mediate

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"strings"
	"unsafe"

	"agentsuite-provider/internal/capcheck"
	"agentsuite-provider/internal/event"
	"agentsuite-provider/internal/sockdiag"

	"golang.org/x/sys/unix"
)

// address is our copy of a struct sockaddr.
type address []byte

func (c *call) address(pointer, size uint64) (address, error) {
	const sizeofStorage = 128
	if uint32(size) > sizeofStorage {
		return nil, unix.EINVAL
	}
	a := make(address, uint32(size), sizeofStorage)
	return a, c.read(pointer, a)
}

func (a address) family() int {
	if len(a) < 2 {
		return -1
	}
	return int(binary.NativeEndian.Uint16(a))
}

// endpoint reads an IP address as the kernel does.
func (a address) endpoint() (netip.AddrPort, error) {
	var ip netip.Addr
	switch family := a.family(); {
	case family == unix.AF_INET && len(a) >= unix.SizeofSockaddrInet4:
		ip = netip.AddrFrom4([4]byte(a[4:]))
	case family == unix.AF_INET6 && len(a) >= 24:
		ip = netip.AddrFrom16([16]byte(a[8:])).Unmap()
	case family == unix.AF_INET, family == unix.AF_INET6, len(a) < unix.SizeofSockaddrInet4:
		return netip.AddrPort{}, unix.EINVAL
	default:
		return netip.AddrPort{}, unix.EAFNOSUPPORT
	}
	return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(a[2:])), nil
}

// to performs connect or bind.
func (a address) to(nr uintptr, socket int) error {
	_, _, errno := unix.Syscall(nr, uintptr(socket), uintptr(unsafe.Pointer(unsafe.SliceData(a))), uintptr(len(a)))
	return failure(errno)
}

// connect makes the connection on the command's own socket, so that its data
// and errors are native.
func connect(c *call, a args) error {
	socket, err := c.file(a[0])
	if err != nil {
		return err
	}
	to, err := c.address(a[1], a[2])
	if err != nil {
		return err
	}
	domain, err := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_DOMAIN)
	switch {
	case err != nil:
		return err
	case to.family() == unix.AF_UNSPEC:
		// A disconnection.
	case domain == unix.AF_UNIX:
		return c.connectUnix(socket, to)
	case domain != unix.AF_INET && domain != unix.AF_INET6:
	case c.How.Egress == capcheck.Mediator, c.How.Egress == capcheck.EBPF && !c.How.LandlockJudgesUnix():
		// eBPF would deny our own attempt too, but log it as ours.
		return c.connectIP(socket, to)
	default:
		if endpoint, err := to.endpoint(); err == nil {
			if err := c.noteDial(socket, endpoint); err != nil {
				return err
			}
		}
	}
	return c.connectFreely(socket, to)
}

// connectFreely is for a connection that we have nothing against. From ABI 9
// Landlock judges whatever the call may have turned into.
func (c *call) connectFreely(socket int, to address) error {
	if c.How.LandlockJudgesUnix() {
		return errContinue
	}
	return c.dial(socket, to)
}

func (c *call) dial(socket int, to address) error {
	return c.blocking(func() error { return to.to(unix.SYS_CONNECT, socket) })
}

func (c *call) connectIP(socket int, to address) error {
	endpoint, err := to.endpoint()
	if err != nil {
		return err
	}
	protocol, err := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_PROTOCOL)
	if err != nil {
		return err
	}
	_, listed := slices.BinarySearchFunc(c.Endpoints, endpoint, netip.AddrPort.Compare)
	operation := "connect"
	switch {
	case protocol != unix.IPPROTO_TCP:
		operation, err = "udp-connect", unix.EPERM
	case !listed:
		err = c.ownListener(endpoint)
	}
	if err == unix.EPERM && c.Events != nil {
		c.report(event.DeniedNetwork, operation, endpoint.String(), c.Plan.DirectDenial(endpoint))
	}
	if err == nil {
		err = c.noteDial(socket, endpoint)
	}
	if err != nil {
		return err
	}
	return c.dial(socket, to)
}

// noteDial records a socket on its way to the gateway. Without eBPF the gateway
// admits it by that record, and the log gets the process from it.
func (c *call) noteDial(socket int, endpoint netip.AddrPort) error {
	if endpoint != c.Gateway || c.How.Egress != capcheck.Mediator && c.Events == nil {
		return nil
	}
	cookie, err := cookieOf(socket)
	if err != nil {
		return err
	}
	var who Dialler
	if c.Events != nil {
		who.PID, who.Process = c.process()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dialled.add(cookie, who)
	return nil
}

// process returns the caller's process id and name, or zeros if it is gone.
func (c *call) process() (pid int, name string) {
	s, err := c.status()
	if err != nil {
		return 0, ""
	}
	line, _, _ := strings.Cut(string(s), "\n")
	return int(s.number("Tgid", 10)), strings.TrimPrefix(line, "Name:\t")
}

// ownListener passes a loopback endpoint behind which only the command listens.
// With nobody there, the error is the one that a client waiting for its server
// expects.
func (c *call) ownListener(endpoint netip.AddrPort) error {
	if !c.Plan.Exceptions.OwnListeners || endpoint.Port() == 0 || !endpoint.Addr().IsLoopback() && !endpoint.Addr().IsUnspecified() {
		return unix.EPERM
	}
	switch listeners, err := sockdiag.Listeners(endpoint.Port()); {
	case err != nil, !c.own.all(listeners):
		return unix.EPERM
	case len(listeners) == 0:
		return unix.ECONNREFUSED
	}
	return nil
}
