package egress

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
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
	handle, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return nil, err
	}
	defer handle.Close()
	if err := handle.SetStrictCheck(true); err != nil {
		return nil, err
	}
	var routes []netip.Prefix
	err = handle.RouteListFilteredIter(netlink.FAMILY_V4,
		&netlink.Route{Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_BROADCAST}, netlink.RT_FILTER_TABLE|netlink.RT_FILTER_TYPE,
		func(route netlink.Route) bool {
			bits, _ := route.Dst.Mask.Size()
			routes = append(routes, netip.PrefixFrom(netip.AddrFrom4([4]byte(route.Dst.IP.To4())), bits))
			return true
		})
	// A new network namespace has no local table yet.
	if errors.Is(err, unix.ENOENT) {
		return nil, nil
	}
	return routes, err
}
