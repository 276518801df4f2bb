package main

import (
	"net/netip"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// An ADDRESS is IP:PORT, [IPv6]:PORT, or else a Unix socket's path or @name.
func init() {
	// connect ADDRESS [TEXT] opens a stream, sends TEXT and closes it.
	operations["connect"] = func(a []string) (string, error) { return deliver(unix.SOCK_STREAM, a) }
	// datagram ADDRESS [TEXT] does the same with a connected datagram socket.
	operations["datagram"] = func(a []string) (string, error) { return deliver(unix.SOCK_DGRAM, a) }
	// stray ADDRESS sends a datagram without connecting.
	operations["stray"] = func(a []string) (string, error) {
		family, to := sockaddr(a[0])
		fd, err := unix.Socket(family, unix.SOCK_DGRAM, 0)
		if err != nil {
			return "", err
		}
		defer func() { check(unix.Close(fd)) }()
		return "", unix.Sendto(fd, []byte{0}, 0, to)
	}
	// listen ADDRESS reports a listening descriptor.
	operations["listen"] = func(a []string) (string, error) {
		family, at := sockaddr(a[0])
		fd, err := unix.Socket(family, unix.SOCK_STREAM, 0)
		if err == nil {
			err = unix.Bind(fd, at)
		}
		if err == nil {
			err = unix.Listen(fd, 16)
		}
		return counted(fd, err)
	}
	// The rest take a descriptor first.
	operations["fbind"] = func(a []string) (string, error) {
		_, at := sockaddr(a[1])
		return "", unix.Bind(number(a[0]), at)
	}
	operations["fconnect"] = func(a []string) (string, error) {
		_, to := sockaddr(a[1])
		return "", unix.Connect(number(a[0]), to)
	}
	// sendto FD ADDRESS FLAGS TEXT, and sendmsg likewise.
	operations["sendto"] = func(a []string) (string, error) {
		_, to := sockaddr(a[1])
		return "", unix.Sendto(number(a[0]), []byte(a[3]), number(a[2]), to)
	}
	operations["sendmsg"] = func(a []string) (string, error) {
		_, to := sockaddr(a[1])
		return "", unix.Sendmsg(number(a[0]), []byte(a[3]), nil, to, number(a[2]))
	}
	// sendmmsg FD SOCKADDR FLAGS sends one empty message; the address is raw bytes.
	operations["sendmmsg"] = func(a []string) (string, error) {
		message := struct {
			unix.Msghdr
			sent uint64
		}{Msghdr: unix.Msghdr{Name: unsafe.StringData(a[1]), Namelen: uint32(len(a[1]))}}
		_, _, errno := unix.Syscall6(unix.SYS_SENDMMSG, uintptr(number(a[0])), uintptr(unsafe.Pointer(&message)), 1, uintptr(number(a[2])), 0, 0)
		return "", asError(errno)
	}
	operations["peer"] = func(a []string) (string, error) { return spell(unix.Getpeername(number(a[0]))) }
	operations["local"] = func(a []string) (string, error) { return spell(unix.Getsockname(number(a[0]))) }
	// recvfd FD reports a descriptor passed over FD.
	operations["recvfd"] = func(a []string) (string, error) {
		control := make([]byte, unix.CmsgSpace(4))
		_, n, _, _, err := unix.Recvmsg(number(a[0]), make([]byte, 1), control, 0)
		if err != nil {
			return "", err
		}
		if n == 0 {
			return "", unix.ENOMSG
		}
		return strconv.Itoa(must(unix.ParseUnixRights(&must(unix.ParseSocketControlMessage(control[:n]))[0]))[0]), nil
	}
}

func deliver(kind int, a []string) (string, error) {
	family, to := sockaddr(a[0])
	fd, err := unix.Socket(family, kind, 0)
	if err != nil {
		return "", err
	}
	defer func() { check(unix.Close(fd)) }()
	if err = unix.Connect(fd, to); err == nil && len(a) > 1 {
		_, err = unix.Write(fd, []byte(a[1]))
	}
	return "", err
}

func sockaddr(text string) (family int, _ unix.Sockaddr) {
	at, err := netip.ParseAddrPort(text)
	switch {
	case err != nil:
		return unix.AF_UNIX, &unix.SockaddrUnix{Name: text}
	case at.Addr().Is4():
		return unix.AF_INET, &unix.SockaddrInet4{Addr: at.Addr().As4(), Port: int(at.Port())}
	}
	return unix.AF_INET6, &unix.SockaddrInet6{Addr: at.Addr().As16(), Port: int(at.Port())}
}

func spell(address unix.Sockaddr, err error) (string, error) {
	switch at := address.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(at.Addr), uint16(at.Port)).String(), err
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(at.Addr), uint16(at.Port)).String(), err
	case *unix.SockaddrUnix:
		return at.Name, err
	}
	return "", err
}
