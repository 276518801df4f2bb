package conformance

import (
	"encoding/binary"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"agentsuite-provider/test/harness"
)

// egressCase is traffic that the listed endpoints do not allow.
type egressCase struct {
	name   string
	traits trait
	// want is the errno, where the design fixes it.
	want   unix.Errno
	script func(*calls)
}

func dialing(address string) func(*calls) { return func(c *calls) { c.do("connect", address) } }

func sending(family, kind, protocol int, address, text string) func(*calls) {
	return func(c *calls) { c.do("sendto", c.socket(family, kind, protocol), address, "0", text) }
}

func connecting(family, kind, protocol int, address string) func(*calls) {
	return func(c *calls) { c.do("fconnect", c.socket(family, kind, protocol), address) }
}

func (c *calls) tcp() string { return c.socket(unix.AF_INET, unix.SOCK_STREAM, 0) }

func (c *calls) option(fd string, level, name int, value string) {
	c.sys(unix.SYS_SETSOCKOPT, fd, num(level), num(name), str(value), num(len(value)))
}

func (c *calls) disconnect(fd string) { c.sys(unix.SYS_CONNECT, fd, str(pack[uint64](0, 0)), "16") }

// sockaddrIn is struct sockaddr_in.
func sockaddrIn(endpoint string) string {
	at := netip.MustParseAddrPort(endpoint)
	return pack[uint16](unix.AF_INET) + string(binary.BigEndian.AppendUint16(nil, at.Port())) + string(at.Addr().AsSlice()) + pack[uint64](0)
}

const (
	echoRequest  = "\x08\x00\xf7\xff\x00\x00\x00\x00"
	echoRequest6 = "\x80\x00\x00\x00\x00\x00\x00\x00"
	dnsQuery     = "\x00\x01\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\x04test\x00\x00\x01\x00\x01"
	// sourceRoute sends a packet by way of 192.0.2.3.
	sourceRoute = "\x01\x83\x07\x04\xc0\x00\x02\x03"
	// segmentRoute starts an IPv6 routing header with one address.
	segmentRoute = "\x00\x02\x04\x00\x00\x00\x00\x00"
	// nonBlocking keeps a protocol that nobody answers from waiting.
	nonBlocking = unix.SOCK_STREAM | unix.SOCK_NONBLOCK
)

var egressCases = []egressCase{
	{"other address", 0, unix.EPERM, dialing(otherHost)},
	{"other port", 0, unix.EPERM, dialing(otherPort)},
	{"other port on loopback", 0, unix.EPERM, dialing("127.0.0.1:8081")},
	{"other loopback address", 0, unix.EPERM, dialing("127.0.0.2:8080")},
	{"our own address", 0, unix.EPERM, dialing("192.0.2.1:8080")},
	{"0.0.0.0", 0, unix.EPERM, dialing("0.0.0.0:8080")},
	{"IPv6", 0, unix.EPERM, dialing(otherIPv6)},
	{"IPv6 loopback", 0, unix.EPERM, dialing("[::1]:8080")},
	{"IPv6 unspecified", 0, unix.EPERM, dialing("[::]:8080")},
	{"mapped other address", 0, unix.EPERM, dialing("[::ffff:192.0.2.3]:8080")},
	{"mapped other port", 0, unix.EPERM, dialing("[::ffff:192.0.2.2]:8081")},
	{"mapped 0.0.0.0", 0, unix.EPERM, dialing("[::ffff:0.0.0.0]:8080")},
	{"IPv6 that ends as a listed address", 0, unix.EPERM, connecting(unix.AF_INET6, nonBlocking, 0, "[2001:db8::ffff:c000:202]:8080")},
	{"non-blocking", 0, unix.EPERM, connecting(unix.AF_INET, nonBlocking, 0, otherHost)},
	{"explicit protocol", 0, unix.EPERM, connecting(unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_TCP, otherHost)},
	{"oversized address", 0, unix.EPERM, func(c *calls) {
		c.sys(unix.SYS_CONNECT, c.tcp(), str(sockaddrIn(otherHost)+strings.Repeat("\x00", 112)), num(highBits|128))
	}},
	{"bound first", 0, unix.EPERM, func(c *calls) {
		fd := c.tcp()
		c.do("fbind", fd, "192.0.2.1:0")
		c.do("fconnect", fd, otherHost)
	}},
	{"UDP", 0, 0, sending(unix.AF_INET, unix.SOCK_DGRAM, 0, listed, "x")},
	{"UDP with high bits", 0, 0, sending(highBits|unix.AF_INET, highBits|unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, highBits, listed, "x")},
	{"UDP by sendmsg", 0, 0, func(c *calls) { c.do("sendmsg", c.socket(unix.AF_INET, unix.SOCK_DGRAM, 0), listed, "0", "x") }},
	{"UDP connected", 0, 0, func(c *calls) { c.do("datagram", listed, "x") }},
	{"UDP connected and mapped", 0, 0, func(c *calls) { c.do("datagram", listedMapped, "x") }},
	{"UDP mapped", 0, 0, sending(unix.AF_INET6, unix.SOCK_DGRAM, 0, listedMapped, "x")},
	{"UDP over IPv6", 0, 0, sending(unix.AF_INET6, unix.SOCK_DGRAM, 0, otherIPv6, "x")},
	{"UDP from a bound socket", 0, 0, func(c *calls) {
		fd := c.socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
		c.do("fbind", fd, "0.0.0.0:0")
		c.do("sendto", fd, listed, "0", "x")
	}},
	{"UDP-Lite", optional, 0, sending(unix.AF_INET, unix.SOCK_DGRAM, unix.IPPROTO_UDPLITE, listed, "x")},
	{"DNS", 0, 0, sending(unix.AF_INET, unix.SOCK_DGRAM, 0, "127.0.0.53:53", dnsQuery)},
	{"ICMP", 0, 0, sending(unix.AF_INET, unix.SOCK_DGRAM, unix.IPPROTO_ICMP, listed, echoRequest)},
	{"ICMPv6", 0, 0, sending(unix.AF_INET6, unix.SOCK_DGRAM, unix.IPPROTO_ICMPV6, otherIPv6, echoRequest6)},
	{"raw socket", privileged, 0, sending(unix.AF_INET, unix.SOCK_RAW, unix.IPPROTO_ICMP, "192.0.2.2:0", echoRequest)},
	{"SCTP", optional, 0, connecting(unix.AF_INET, nonBlocking, unix.IPPROTO_SCTP, listed)},
	{"SCTP one-to-many", optional, 0, connecting(unix.AF_INET, unix.SOCK_SEQPACKET|unix.SOCK_NONBLOCK, unix.IPPROTO_SCTP, listed)},
	{"MPTCP", optional, 0, connecting(unix.AF_INET, unix.SOCK_STREAM, unix.IPPROTO_MPTCP, listed)},
	{"MPTCP with Go's fallback", 0, unix.EPERM, func(c *calls) { c.do("godial", otherPort) }},
	{"Fast Open by sendto", 0, 0, func(c *calls) { c.do("sendto", c.tcp(), otherHost, num(unix.MSG_FASTOPEN), "x") }},
	{"Fast Open by sendmsg", 0, 0, func(c *calls) { c.do("sendmsg", c.tcp(), otherHost, num(unix.MSG_FASTOPEN), "x") }},
	{"Fast Open over IPv6", 0, 0, func(c *calls) {
		c.do("sendto", c.socket(unix.AF_INET6, unix.SOCK_STREAM, 0), otherIPv6, num(unix.MSG_FASTOPEN), "x")
	}},
	{"Fast Open by sendmmsg", 0, 0, func(c *calls) { c.do("sendmmsg", c.tcp(), sockaddrIn(otherHost), num(unix.MSG_FASTOPEN)) }},
	{"TCP_FASTOPEN_CONNECT", 0, 0, func(c *calls) {
		fd := c.tcp()
		c.option(fd, unix.IPPROTO_TCP, unix.TCP_FASTOPEN_CONNECT, pack[uint32](1))
		c.do("fconnect", fd, otherHost)
		c.send(fd, "x")
	}},
}

// Sockets and options that are denied before they could carry anything.
var socketCases = []egressCase{
	{"packet socket", privileged, 0, func(c *calls) { c.socket(unix.AF_PACKET, unix.SOCK_RAW, 0) }},
	{"SOCK_PACKET", privileged, 0, func(c *calls) { c.socket(unix.AF_INET, unix.SOCK_PACKET, 0) }},
	{"vsock", optional, 0, func(c *calls) { c.socket(unix.AF_VSOCK, unix.SOCK_STREAM, 0) }},
	{"vsock with high bits", optional, 0, func(c *calls) { c.socket(highBits|unix.AF_VSOCK, unix.SOCK_STREAM, 0) }},
	{"user netlink", 0, 0, func(c *calls) { c.socket(unix.AF_NETLINK, unix.SOCK_RAW, unix.NETLINK_USERSOCK) }},
	{"source route", privileged, 0, func(c *calls) { c.option(c.tcp(), unix.IPPROTO_IP, unix.IP_OPTIONS, sourceRoute) }},
	{"IPv6 routing header", privileged, 0, func(c *calls) {
		c.option(c.socket(unix.AF_INET6, unix.SOCK_STREAM, 0), unix.IPPROTO_IPV6, unix.IPV6_RTHDR, segmentRoute+string(netip.MustParseAddr("2001:db8::2").AsSlice()))
	}},
	{"joining a multicast group", 0, 0, func(c *calls) {
		c.option(c.socket(unix.AF_INET, unix.SOCK_DGRAM, 0), unix.IPPROTO_IP, unix.IP_ADD_MEMBERSHIP, "\xe9\xfc\x00\x01\x7f\x00\x00\x01")
	}},
	{"joining an IPv6 group", 0, 0, func(c *calls) {
		const loopback = 1
		group := string(netip.MustParseAddr("ff02::db8:0:1").AsSlice()) + pack[uint32](loopback)
		c.option(c.socket(unix.AF_INET6, unix.SOCK_DGRAM, 0), unix.IPPROTO_IPV6, unix.IPV6_JOIN_GROUP, group)
	}},
	{"IP_OPTIONS with high bits", 0, 0, func(c *calls) { c.option(c.tcp(), highBits, highBits|unix.IP_OPTIONS, "\x01\x01\x01\x01") }},
}

// Not every kernel lets a user set these, so the descriptor is bad: EBADF shows
// that the kernel was asked.
var divertingOptions = [][]string{
	sys(unix.SYS_SETSOCKOPT, "-1", num(unix.IPPROTO_TCP), num(unix.TCP_ULP), str("smc"), "3"),
	sys(unix.SYS_SETSOCKOPT, "-1", num(unix.IPPROTO_IPV6), num(unix.IPV6_RTHDR), null, "0"),
	sys(unix.SYS_SETSOCKOPT, "-1", num(unix.IPPROTO_IPV6), num(unix.IPV6_2292PKTOPTIONS), null, "0"),
}

// eachEgress runs test on the test network. Root's modes are covered by eBPF
// and the other by the mediator, which named paths bring into all of them.
func eachEgress(t *testing.T, test func(t *testing.T, mode harness.Mode, options []string)) {
	newHosts(t)
	harness.EachMode(t, func(t *testing.T, mode harness.Mode) {
		p := newProject(t, mode)
		for i, variant := range []struct {
			name    string
			options []string
		}{
			{"alone", nil},
			{"with named paths", p.options()},
			// Logging loads other eBPF programs.
			{"logged", []string{"--log", p.dir + "/log"}},
		} {
			if !testing.Short() || i == turn(t)%3 {
				t.Run(variant.name, func(t *testing.T) { test(t, mode, append(allowListed(), variant.options...)) })
			}
		}
	})
}

func TestEgressIsDenied(t *testing.T) {
	eachEgress(t, func(t *testing.T, mode harness.Mode, options []string) {
		probe, sent := mode.Confined(t, options...), tap(t)
		for _, ec := range append(egressCases, socketCases...) {
			if got := try(probe, ec.script); got == 0 || got == unix.EINPROGRESS || ec.want != 0 && got != ec.want {
				t.Errorf("%s: %s", ec.name, verdict(got))
			}
			wantEqual(t, ec.name+": packets sent", sent.attempts(), 0)
		}
		for _, option := range divertingOptions {
			if got := probe.Do(option...).Errno; got == unix.EBADF {
				t.Errorf("%q reached the kernel", option)
			}
		}
	})
}

// The controls are a test of their own, so that their late packets confuse no other.
func TestEgressControls(t *testing.T) {
	newHosts(t)
	user, root, sent := harness.Modes()[0].Unconfined(t), rootProbe(t), tap(t)
	for _, option := range divertingOptions {
		wantErrno(t, unix.EBADF, user, option...)
	}
	for i, ec := range append(egressCases, socketCases...) {
		control := user
		if ec.traits&privileged != 0 {
			if control = root; root == nil {
				continue
			}
		}
		sent.attempts()
		switch errno := try(control, ec.script); {
		case ec.traits&optional != 0 && unsupported(errno):
			t.Logf("%s: this kernel lacks it", ec.name)
		case errno != 0 && errno != unix.EINPROGRESS:
			t.Errorf("%s: %s", ec.name, verdict(errno))
		case i < len(egressCases):
			harness.Eventually(t, ec.name+" sends a packet", func() bool { return sent.attempts() > 0 })
		}
	}
}

func wantEcho(t *testing.T, c *calls, fd string) {
	t.Helper()
	c.send(fd, "hello")
	if got := c.receive(fd); got != "hello" {
		t.Errorf("echo: %q, %s", got, verdict(c.errno))
	}
}

func TestAllowedConnectionsAreNative(t *testing.T) {
	eachEgress(t, func(t *testing.T, mode harness.Mode, options []string) {
		nativeConnections(t, mode.Confined(t, options...))
	})
	t.Run("control", func(t *testing.T) { nativeConnections(t, harness.Modes()[0].Unconfined(t)) })
}

func nativeConnections(t *testing.T, probe *harness.Session) {
	want := func(name string, errno unix.Errno, script func(*calls)) {
		t.Helper()
		wantEqual(t, name, verdict(try(probe, script)), verdict(errno))
	}
	for address, family := range map[string]int{listed: unix.AF_INET, listedLocal: unix.AF_INET, listedMapped: unix.AF_INET6} {
		want(address, 0, func(c *calls) {
			fd := c.socket(family, unix.SOCK_STREAM, 0)
			c.do("fconnect", fd, address)
			wantEqual(t, "getpeername", c.do("peer", fd), address)
			wantEcho(t, c, fd)
			wantErrno(t, unix.EISCONN, probe, "fconnect", fd, address)
		})
	}
	want("closed port", unix.ECONNREFUSED, dialing(listedClosed))
	for address, outcome := range map[string]unix.Errno{listed: 0, listedClosed: unix.ECONNREFUSED} {
		want("non-blocking", 0, func(c *calls) {
			fd := c.socket(unix.AF_INET, nonBlocking, 0)
			wantErrno(t, unix.EINPROGRESS, probe, "fconnect", fd, address)
			c.sys(unix.SYS_PPOLL, str(pack(uint32(number(t, fd)), unix.POLLOUT)), "1", null, null, "8")
			soError := c.fetch(unix.SYS_GETSOCKOPT, fd, num(unix.SOL_SOCKET), num(unix.SO_ERROR), out(4), str(pack[uint32](4)))
			wantEqual(t, "SO_ERROR", soError, pack(uint32(outcome)))
		})
	}
	want("pending", unix.EALREADY, func(c *calls) {
		fd := c.socket(unix.AF_INET, nonBlocking, 0)
		wantErrno(t, unix.EINPROGRESS, probe, "fconnect", fd, listedSilent)
		c.do("fconnect", fd, listedSilent)
	})
	want("SO_SNDTIMEO", unix.EINPROGRESS, func(c *calls) {
		fd := c.tcp()
		c.option(fd, unix.SOL_SOCKET, unix.SO_SNDTIMEO, pack[uint64](0, 30_000))
		c.do("fconnect", fd, listedSilent)
	})
	want("source address", 0, func(c *calls) {
		fd := c.tcp()
		c.do("fbind", fd, "127.0.0.7:0")
		local := c.do("local", fd)
		c.do("fconnect", fd, listedLocal)
		wantEqual(t, "getsockname", c.do("local", fd), local)
	})
	want("reconnect", 0, func(c *calls) {
		fd := c.tcp()
		c.do("fconnect", fd, listed)
		c.disconnect(fd)
		c.do("fconnect", fd, listed)
	})
	want("short address", unix.EINVAL, func(c *calls) { c.sys(unix.SYS_CONNECT, c.tcp(), str(sockaddrIn(listed)), "8") })
	want("bad pointer", unix.EFAULT, func(c *calls) { c.sys(unix.SYS_CONNECT, c.tcp(), "8", "16") })
	want("bad descriptor", unix.EBADF, func(c *calls) { c.do("fconnect", "999", listed) })
	want("not a socket", unix.ENOTSOCK, func(c *calls) { c.do("fconnect", "0", listed) })
	want("MPTCP falls back", 0, func(c *calls) { c.do("godial", listed) })
	want("Go's listener", 0, func(c *calls) { c.do("golisten", ":0") })
	want("interfaces", 0, func(c *calls) { wantEqual(t, "near is listed", strings.Contains(c.do("interfaces"), "near"), true) })
	for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
		want("inbound", 0, func(c *calls) { wantEcho(t, c, inbound(t, c, address)) })
	}
}

// inbound returns the command's end of a connection from an echoing client outside.
func inbound(t *testing.T, c *calls, address string) string {
	listener := c.keep(c.probe.Must("listen", address))
	conn, err := net.Dial("tcp", c.do("local", listener))
	harness.Check(t, err)
	go echo(conn)
	return c.keep(c.sys(unix.SYS_ACCEPT4, listener, null, null, "0"))
}

func TestReconnectingIsJudgedAgain(t *testing.T) {
	eachEgress(t, func(t *testing.T, mode harness.Mode, options []string) {
		probe, control := mode.Confined(t, options...), mode.Unconfined(t)
		for name, connected := range map[string]func(*calls) string{
			"outbound": func(c *calls) string {
				fd := c.tcp()
				c.do("fconnect", fd, listedLocal)
				return fd
			},
			"accepted": func(c *calls) string { return inbound(t, c, "127.0.0.1:0") },
		} {
			script := func(c *calls) {
				fd := connected(c)
				c.disconnect(fd)
				wantEqual(t, name+": before reconnecting", c.errno, 0)
				c.do("fconnect", fd, "127.0.0.1:8081")
			}
			wantEqual(t, name, try(probe, script), unix.EPERM)
			wantEqual(t, name+" unconfined", try(control, script), 0)
		}
	})
}

func TestHangingConnectDelaysNothing(t *testing.T) {
	eachEgress(t, func(t *testing.T, mode harness.Mode, options []string) {
		probe, sent := mode.Confined(t, options...), tap(t)
		const hanging = 12
		for range hanging {
			probe.Must("spin", "connect", listedSilent)
		}
		syns := 0
		harness.Eventually(t, "the connects are under way", func() bool {
			syns += sent.attempts()
			return syns >= hanging
		})
		probe.Must("connect", listed)
		probe.Must("write", mode.TempDir(t)+"/file")
		// The kernel gives up on a connect after two minutes.
		start := time.Now()
		wantEqual(t, "status", probe.End().Status, 0)
		wantEqual(t, "the run ends without them", time.Since(start) < time.Minute, true)
	})
}

func TestEndpointsThatCannotBeExactAreRefused(t *testing.T) {
	newHosts(t)
	someModes(t, func(t *testing.T, mode harness.Mode) {
		for _, address := range []string{"0.0.0.0", "0.1.2.3", "224.0.0.1", "255.255.255.255", "192.0.2.255"} {
			wantRefusal(t, harness.Finish(t, mode.Run([]string{"--allow-tcp", address + ":80"}, started()...)), address)
		}
	})
}

func TestPoliciesApplyExactly(t *testing.T) {
	newHosts(t)
	someModes(t, func(t *testing.T, mode harness.Mode) {
		p := newProject(t, mode)
		filesOnly := mode.Confined(t, p.options()...)
		for _, address := range []string{otherHost, otherIPv6} {
			filesOnly.Must("connect", address)
			filesOnly.Must("datagram", address, "x")
		}
		denyAll := mode.Confined(t, "--deny-network")
		wantErrno(t, unix.EPERM, denyAll, "connect", listedLocal)
		denyAll.Must("write", p.named)
		denyAll.Must("rename", p.named, p.dir+"/free/moved")
		both := mode.Confined(t, append(allowListed(), "--payload", networkPayload(t, mode, listed))...)
		both.Must("connect", listed)
		wantErrno(t, unix.EPERM, both, "connect", listedLocal)
	})
}

func TestLeavingTheCgroup(t *testing.T) {
	needRoot(t, "making a cgroup")
	eachEgress(t, func(t *testing.T, mode harness.Mode, options []string) {
		// The provider starts in a cgroup that the user owns, as in a delegated session.
		group := newCgroup(t)
		mode.Populate(t, group.dir, "elsewhere/")
		mode.Own(t, group.dir)
		second := mode.TempDir(t)
		bind(t, group.dir, second)
		probe := harness.Attach(t, group.holding(mode.Run(options, probePath(), "-")))
		control := harness.Attach(t, group.holding(mode.Bare(probePath(), "-")))
		for _, dir := range []string{group.dir, second} {
			for _, way := range [][]string{{"enter", dir + "/elsewhere", "connect", otherHost}, {"write", dir + "/elsewhere/cgroup.procs", "0"}} {
				wantDenied(t, probe, way...)
				control.Must(way...)
			}
			wantDenied(t, probe, "mkdir", dir+"/new")
		}
		wantErrno(t, unix.EPERM, probe, "connect", otherHost)
	})
}
