// Package sockdiag asks the kernel which socket is behind an address.
//
// It builds its requests with netlink's nl package, because the ready-made calls
// give neither a socket's cgroup nor a Unix socket's file, and cannot list only
// the listeners or only one port.
package sockdiag

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Socket is what the kernel says of one socket.
type Socket struct {
	// Cookie is its SO_COOKIE, which is never reused.
	Cookie uint64
	// Cgroup is the id of its creator's cgroup, for a TCP socket.
	Cgroup uint64
	// Name is a Unix socket's sun_path, as it was bound.
	Name string
	// Device and Inode are a Unix socket's file: its superblock's device, and
	// the low 32 bits of its inode number.
	Device uint64
	Inode  uint32
}

// From linux/unix_diag.h and linux/inet_diag.h.
const (
	unixShowNameAndVFS = 0x1 | 0x2
	unixAttrName       = 0
	unixAttrVFS        = 1
	unixMessageSize    = 16
	inetAttrCgroup     = 21
	inetMessageSize    = 72
	stateListening     = 1 << unix.BPF_TCP_LISTEN
	stateAny           = ^uint32(0)
)

// Unix lists the Unix sockets that listen, or else all of them.
func Unix(listening bool) ([]Socket, error) {
	request := make([]byte, 24)
	request[0] = unix.AF_UNIX
	binary.NativeEndian.PutUint32(request[4:], stateAny)
	if listening {
		binary.NativeEndian.PutUint32(request[4:], stateListening)
	}
	binary.NativeEndian.PutUint32(request[12:], unixShowNameAndVFS)
	return ask(request, unix.NLM_F_DUMP, unixMessageSize, 8, func(s *Socket, attr uint16, value []byte) {
		switch attr {
		case unixAttrName:
			s.Name = string(value)
		case unixAttrVFS:
			device := binary.NativeEndian.Uint32(value[4:])
			s.Inode, s.Device = binary.NativeEndian.Uint32(value), unix.Mkdev(device>>20, device&(1<<20-1))
		}
	})
}

// Listeners lists the TCP sockets that listen on a port, or on any if it is 0.
func Listeners(port uint16) ([]Socket, error) {
	var all []Socket
	for _, family := range []byte{unix.AF_INET, unix.AF_INET6} {
		request := tcpRequest(family, stateListening)
		binary.BigEndian.PutUint16(request[8:], port)
		some, err := askTCP(request, unix.NLM_F_DUMP)
		if err != nil {
			return nil, err
		}
		all = append(all, some...)
	}
	return all, nil
}

// Connection returns the socket at the local end of a TCP connection over IPv4.
func Connection(local, remote netip.AddrPort) (Socket, error) {
	request := tcpRequest(unix.AF_INET, stateAny)
	binary.BigEndian.PutUint16(request[8:], local.Port())
	binary.BigEndian.PutUint16(request[10:], remote.Port())
	copy(request[12:], local.Addr().Unmap().AsSlice())
	copy(request[28:], remote.Addr().Unmap().AsSlice())
	binary.NativeEndian.PutUint64(request[48:], ^uint64(0)) // any cookie
	found, err := askTCP(request, 0)
	if err != nil {
		return Socket{}, err
	}
	if len(found) != 1 {
		return Socket{}, unix.ENOENT
	}
	return found[0], nil
}

func tcpRequest(family byte, states uint32) []byte {
	request := make([]byte, 56)
	request[0], request[1] = family, unix.IPPROTO_TCP
	binary.NativeEndian.PutUint32(request[4:], states)
	return request
}

func askTCP(request []byte, flags int) ([]Socket, error) {
	return ask(request, flags, inetMessageSize, 44, func(s *Socket, attr uint16, value []byte) {
		if attr == inetAttrCgroup {
			s.Cgroup = binary.NativeEndian.Uint64(value)
		}
	})
}

func ask(body []byte, flags, headerSize, cookieOffset int, attribute func(*Socket, uint16, []byte)) ([]Socket, error) {
	request := nl.NewNetlinkRequest(nl.SOCK_DIAG_BY_FAMILY, flags)
	request.AddRawData(body)
	messages, err := request.Execute(unix.NETLINK_SOCK_DIAG, nl.SOCK_DIAG_BY_FAMILY)
	if err != nil {
		return nil, fmt.Errorf("sock_diag: %w", err)
	}
	sockets := make([]Socket, len(messages))
	for i, message := range messages {
		sockets[i].Cookie = binary.NativeEndian.Uint64(message[cookieOffset:])
		attrs, err := nl.ParseRouteAttr(message[headerSize:])
		if err != nil {
			return nil, fmt.Errorf("sock_diag: %w", err)
		}
		for _, attr := range attrs {
			attribute(&sockets[i], attr.Attr.Type, attr.Value)
		}
	}
	return sockets, nil
}
