package egress

import (
	"fmt"
	"net/netip"
	"runtime"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"agentsuite-provider/internal/refusal"
)

func TestCheckEndpoints(t *testing.T) {
	good := append(manyEndpoints(4096, 443), at("127.0.0.1", 1), at("127.2.0.255", 80), at("240.0.0.1", 80))
	check(t, CheckEndpoints(nil))
	check(t, CheckEndpoints(good))
	for address, cause := range map[string]string{
		"0.0.0.0":         "0.0.0.0/8",
		"0.255.0.1":       "0.0.0.0/8",
		"224.0.0.1":       "multicast",
		"239.255.255.255": "multicast",
		"255.255.255.255": "broadcast",
		"127.255.255.255": "broadcast",
		"::1":             "not an IPv4",
	} {
		wantRefusal(t, CheckEndpoints(append(good, at(address, 80))), refusal.Endpoint, cause)
	}
}

func TestBroadcastFollowsTheHostsNetworks(t *testing.T) {
	needRoot(t)
	// The thread ends with the test, and its network namespace with it.
	runtime.LockOSThread()
	check(t, unix.Unshare(unix.CLONE_NEWNET))
	last := []netip.AddrPort{at("10.0.199.127", 80)}
	check(t, CheckEndpoints(last))

	check(t, raiseLoopback())
	loopback, err := netlink.LinkByName("lo")
	check(t, err)
	// Enough networks for a dump in several parts.
	for i := range 200 {
		address, err := netlink.ParseAddr(fmt.Sprintf("10.0.%d.1/25", i))
		check(t, err)
		check(t, netlink.AddrAdd(loopback, address))
	}
	wantRefusal(t, CheckEndpoints(last), refusal.Endpoint, "10.0.199.127 is a broadcast")
	check(t, CheckEndpoints([]netip.AddrPort{at("10.0.199.126", 80), at("10.0.199.255", 80)}))
}
