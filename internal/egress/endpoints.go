package egress

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"agentsuite-provider/internal/refusal"
)

// CheckEndpoints refuses an endpoint that does not stand for one host: the
// kernel takes 0.0.0.0 for a local address, and multicast and broadcast reach
// many. It needs no privilege. An endpoint without a route is fine.
func CheckEndpoints(endpoints []netip.AddrPort) error {
	if len(endpoints) == 0 {
		return nil
	}
	for _, endpoint := range endpoints {
		switch address := endpoint.Addr(); {
		case !address.Is4():
			return endpointRefusal(endpoint, "is not an IPv4 address")
		case address.As4()[0] == 0:
			return endpointRefusal(endpoint, "is in 0.0.0.0/8, which names no host and is not a wildcard")
		case address.IsMulticast():
			return endpointRefusal(endpoint, "is a multicast address")
		case address.As4() == [4]byte{255, 255, 255, 255}:
			return endpointRefusal(endpoint, "is the broadcast address")
		}
	}
	broadcasts, err := broadcastRoutes()
	if err != nil {
		return refusal.New(refusal.Endpoint, fmt.Sprintf("cannot ask the kernel for its broadcast routes: %v", err),
			"allow route netlink sockets (systemd: AF_NETLINK in RestrictAddressFamilies=)")
	}
	// Sorted, so that many endpoints on a host with many networks stay cheap.
	sorted := slices.SortedFunc(slices.Values(endpoints), netip.AddrPort.Compare)
	for _, route := range broadcasts {
		i, _ := slices.BinarySearchFunc(sorted, netip.AddrPortFrom(route.Addr(), 0), netip.AddrPort.Compare)
		if i < len(sorted) && route.Contains(sorted[i].Addr()) {
			return endpointRefusal(sorted[i], "is a broadcast address on this host")
		}
	}
	return nil
}

func endpointRefusal(endpoint netip.AddrPort, fault string) error {
	return refusal.New(refusal.Endpoint, fmt.Sprintf("the endpoint %s cannot be allowed: %s %s", endpoint, endpoint.Addr(), fault),
		"list the server's own IPv4 address (127.0.0.1 for one on this host)")
}

// broadcastRoutes dumps the broadcast routes of the local table. Strict checking
// makes the kernel do the filtering, which matters on a router.
func broadcastRoutes() ([]netip.Prefix, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, err
	}
	defer func() { _ = unix.Close(fd) }()
	if err := unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_GET_STRICT_CHK, 1); err != nil {
		return nil, err
	}
	request := struct {
		header unix.NlMsghdr
		route  unix.RtMsg
	}{
		unix.NlMsghdr{Len: unix.SizeofNlMsghdr + unix.SizeofRtMsg, Type: unix.RTM_GETROUTE, Flags: unix.NLM_F_REQUEST | unix.NLM_F_DUMP},
		unix.RtMsg{Family: unix.AF_INET, Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_BROADCAST},
	}
	if _, err := unix.Write(fd, unsafe.Slice((*byte)(unsafe.Pointer(&request)), request.header.Len)); err != nil {
		return nil, err
	}

	var routes []netip.Prefix
	// The kernel sends no more at once than this or the reader's last buffer.
	buffer := make([]byte, 8<<10)
	for {
		size, err := unix.Read(fd, buffer)
		if err != nil {
			return nil, err
		}
		messages, err := syscall.ParseNetlinkMessage(buffer[:size])
		if err != nil {
			return nil, err
		}
		for _, message := range messages {
			if message.Header.Type != unix.RTM_NEWROUTE {
				// The end of the dump or an error, either with an errno. A new
				// network namespace has no local table yet.
				errno := unix.Errno(-int32(binary.NativeEndian.Uint32(message.Data)))
				if errno != 0 && errno != unix.ENOENT {
					return nil, errno
				}
				return routes, nil
			}
			route, err := destination(&message)
			if err != nil {
				return nil, err
			}
			routes = append(routes, route)
		}
	}
}

func destination(route *syscall.NetlinkMessage) (netip.Prefix, error) {
	attributes, err := syscall.ParseNetlinkRouteAttr(route)
	address := netip.IPv4Unspecified()
	for _, attribute := range attributes {
		if attribute.Attr.Type == unix.RTA_DST {
			address = netip.AddrFrom4([4]byte(attribute.Value))
		}
	}
	return netip.PrefixFrom(address, int(route.Data[unsafe.Offsetof(unix.RtMsg{}.Dst_len)])), err
}
