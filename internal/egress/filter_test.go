package egress

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"agentsuite-provider/bpf"
	"agentsuite-provider/internal/refusal"
)

func at(address string, port uint16) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr(address), port)
}

// listen accepts TCP on every address of the test's network namespace.
func listen(t *testing.T) uint16 {
	t.Helper()
	listener, err := net.ListenTCP("tcp", nil)
	check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener.Addr().(*net.TCPAddr).AddrPort().Port()
}

// packetsSent counts all that IPv4 and IPv6 have sent through the loopback device.
func packetsSent(t *testing.T) uint64 {
	t.Helper()
	loopback, err := netlink.LinkByName("lo")
	check(t, err)
	return loopback.Attrs().Statistics.TxPackets
}

func manyEndpoints(count int, port uint16) []netip.AddrPort {
	endpoints := make([]netip.AddrPort, count)
	for i := range endpoints {
		endpoints[i] = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 1, byte(i >> 8), byte(i)}), port)
	}
	return endpoints
}

func inBothForms(t *testing.T, test func(t *testing.T, denied func(Denial))) {
	needRoot(t)
	t.Run("quiet", func(t *testing.T) { test(t, nil) })
	t.Run("logged", func(t *testing.T) { test(t, func(Denial) {}) })
}

func TestVerdicts(t *testing.T) {
	inBothForms(t, func(t *testing.T, denied func(Denial)) {
		port, other := listen(t), listen(t)
		group := newGroup(t)
		check(t, group.Filter([]netip.AddrPort{at("127.0.0.1", port), at("127.0.0.1", port), at("127.0.0.3", other)}, denied))
		runtime.GC()
		type attempt struct {
			protocol, verb string
			to             netip.AddrPort
		}
		allowed := []attempt{
			{"tcp", "connect", at("127.0.0.1", port)},
			{"tcp", "connect", at("127.0.0.3", other)},
			{"tcp", "connect", at("::ffff:127.0.0.1", port)},
		}
		forbidden := []attempt{
			{"tcp", "connect", at("127.0.0.1", other)},
			{"tcp", "connect", at("127.0.0.2", port)},
			{"tcp", "connect", at("0.0.0.0", port)},
			{"tcp", "connect", at("::ffff:127.0.0.2", port)},
			{"tcp", "connect", at("::1", port)},
			{"tcp", "connect", at("::", port)},
			{"tcp", "send", at("127.0.0.2", port)},
			{"tcp", "send", at("::1", port)},
		}
		for _, verb := range []string{"connect", "send"} {
			for _, address := range []string{"127.0.0.1", "::1"} {
				forbidden = append(forbidden, attempt{"udp", verb, at(address, port)}, attempt{"icmp", verb, at(address, port)})
			}
			forbidden = append(forbidden, attempt{"udp", verb, at("::ffff:127.0.0.1", port)})
		}

		inside, outside := startActor(t, group), startActor(t, nil)
		quietLoopback(t)
		before := packetsSent(t)
		for _, a := range forbidden {
			// The kernel hides this one's error from the sender; the packet count judges it.
			silent := a == attempt{"icmp", "send", at("::1", port)}
			if errno := inside.do(t, a.protocol, a.verb, a.to); errno != unix.EPERM && !silent {
				t.Errorf("%v: got %v, want EPERM", a, errno)
			}
		}
		if sent := packetsSent(t) - before; sent != 0 {
			t.Errorf("the denied calls sent %d packets", sent)
		}
		for _, a := range allowed {
			if errno := inside.do(t, a.protocol, a.verb, a.to); errno != 0 {
				t.Errorf("%v: %v", a, errno)
			}
		}
		for _, a := range forbidden {
			if errno := outside.do(t, a.protocol, a.verb, a.to); errno != 0 {
				t.Errorf("control %v: %v", a, errno)
			}
		}
	})
}

// quietLoopback waits out the delayed acknowledgements of earlier tests.
func quietLoopback(t *testing.T) {
	for last := ^uint64(0); last != packetsSent(t); time.Sleep(250 * time.Millisecond) {
		last = packetsSent(t)
	}
}

func TestOnlyTCPAnswersInboundTraffic(t *testing.T) {
	port := uint16(2000)
	inBothForms(t, func(t *testing.T, denied func(Denial)) {
		group := newGroup(t)
		check(t, group.Filter(nil, denied))
		inside, outside := startActor(t, group), startActor(t, nil)
		for _, address := range []string{"127.0.0.1", "::1"} {
			for _, c := range []struct {
				server   *actor
				protocol string
				want     unix.Errno
			}{{inside, "tcp", 0}, {inside, "udp", unix.EPERM}, {outside, "udp", 0}} {
				port++
				if errno := c.server.do(t, c.protocol, "reply", at(address, port)); errno != 0 {
					t.Fatal(errno)
				}
				conn, err := net.Dial(c.protocol, at(address, port).String())
				check(t, err)
				_, err = conn.Write([]byte("x"))
				check(t, err)
				if errno := c.server.answer(t); errno != c.want {
					t.Errorf("%s reply on %s: got %v, want %v", c.protocol, address, errno, c.want)
				}
				patience := time.Minute
				if c.want != 0 {
					patience = 20 * time.Millisecond
				}
				check(t, conn.SetReadDeadline(time.Now().Add(patience)))
				if _, err := conn.Read(make([]byte, 1)); (err == nil) != (c.want == 0) {
					t.Errorf("%s reply on %s: the client read %v", c.protocol, address, err)
				}
				check(t, conn.Close())
			}
		}
	})
}

func TestLongestList(t *testing.T) {
	group, port := newGroup(t), listen(t)
	endpoints := manyEndpoints(4097, port)
	check(t, group.Filter(endpoints[:4096], nil))
	inside := startActor(t, group)
	for i, want := range map[int]unix.Errno{0: 0, 2049: 0, 4095: 0, 4096: unix.EPERM} {
		if errno := inside.do(t, "tcp", "connect", endpoints[i]); errno != want {
			t.Errorf("%v: got %v, want %v", endpoints[i], errno, want)
		}
	}
}

func TestMapIsFrozen(t *testing.T) {
	needRoot(t)
	spec, err := compiled()
	check(t, err)
	allowed, err := endpointMap(spec, manyEndpoints(1, 80))
	check(t, err)
	defer func() { _ = allowed.Close() }()
	if err := allowed.Put(bpf.FilterEndpoint{}, uint8(0)); !errors.Is(err, unix.EPERM) {
		t.Fatalf("update: got %v, want EPERM", err)
	}
}

func TestDenialsAreReported(t *testing.T) {
	group, port := newGroup(t), listen(t)
	var got []Denial
	arrived := make(chan struct{}, 16)
	check(t, group.Filter([]netip.AddrPort{at("127.0.0.1", port)}, func(d Denial) {
		got = append(got, d)
		arrived <- struct{}{}
	}))
	inside := startActor(t, group)
	inside.do(t, "tcp", "connect", at("127.0.0.1", port))
	pid := inside.pid
	if host, _ := inHostPIDNamespace(); !host {
		pid = 0
	}
	var want []Denial
	for _, c := range []struct{ protocol, verb, address, operation string }{
		{"tcp", "connect", "127.0.0.2", "connect"},
		{"tcp", "connect", "::ffff:127.0.0.4", "connect"},
		{"tcp", "connect", "::1", "connect"},
		{"udp", "connect", "127.0.0.1", "udp-connect"},
		{"udp", "send", "127.0.0.1", "udp-send"},
		{"udp", "send", "::1", "udp-send"},
		{"icmp", "send", "127.0.0.5", "icmp-send"},
		{"icmp", "send", "::1", "icmp-send"},
	} {
		to := at(c.address, port)
		inside.do(t, c.protocol, c.verb, to)
		denial := Denial{PID: pid, Process: "exe", Operation: c.operation, To: netip.AddrPortFrom(to.Addr().Unmap(), port)}
		if c.protocol == "icmp" {
			denial = Denial{Operation: c.operation, To: at(c.address, 0)}
		}
		want = append(want, denial)
		select {
		case <-arrived:
		case <-time.After(time.Minute):
			t.Fatalf("%v was not reported during the run", c)
		}
	}
	inside.stop()
	check(t, group.Close())
	if !slices.Equal(got, want) {
		t.Fatalf("got  %v\nwant %v", got, want)
	}
}

func TestFloodIsCountedAndNeverBlocks(t *testing.T) {
	group := newGroup(t)
	var seen, lost uint64
	flooded := make(chan struct{})
	check(t, group.Filter(nil, func(d Denial) {
		<-flooded
		if lost += d.Lost; d.Lost == 0 {
			seen++
		}
	}))
	inside := startActor(t, group)
	errno := inside.do(t, "tcp", "flood", at("127.0.0.1", 1))
	close(flooded)
	inside.stop()
	check(t, group.Close())
	if errno != unix.EPERM || lost == 0 || seen+lost != floodSize {
		t.Fatalf("%v; %d seen and %d lost of %d", errno, seen, lost, floodSize)
	}
}

func TestProgramsOnAnAncestor(t *testing.T) {
	for _, c := range []struct {
		name  string
		kind  ebpf.ProgramType
		hook  ebpf.AttachType
		flags uint32
		cause string
	}{
		{"connect4", ebpf.CGroupSockAddr, ebpf.AttachCGroupInet4Connect, unix.BPF_F_ALLOW_MULTI, "rewrite"},
		{"connect6", ebpf.CGroupSockAddr, ebpf.AttachCGroupInet6Connect, unix.BPF_F_ALLOW_MULTI, "rewrite"},
		{"exclusive", ebpf.CGroupSKB, ebpf.AttachCGroupInetEgress, 0, "allows no other"},
		{"overridable", ebpf.CGroupSKB, ebpf.AttachCGroupInetEgress, unix.BPF_F_ALLOW_OVERRIDE, "stop applying"},
		{"IPAddressDeny out", ebpf.CGroupSKB, ebpf.AttachCGroupInetEgress, unix.BPF_F_ALLOW_MULTI, ""},
		{"IPAddressDeny in", ebpf.CGroupSKB, ebpf.AttachCGroupInetIngress, unix.BPF_F_ALLOW_MULTI, ""},
		{"SocketBindDeny", ebpf.CGroupSockAddr, ebpf.AttachCGroupInet4Bind, unix.BPF_F_ALLOW_MULTI, ""},
		{"DevicePolicy", ebpf.CGroupDevice, ebpf.AttachCGroupDevice, unix.BPF_F_ALLOW_MULTI, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			ancestor := newGroup(t)
			copies := 1
			if c.flags == unix.BPF_F_ALLOW_MULTI {
				copies = 10
			}
			for range copies {
				program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: c.kind, AttachType: c.hook,
					Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 1), asm.Return()}})
				check(t, err)
				check(t, link.RawAttachProgram(link.RawAttachProgramOptions{
					Target: ancestor.FD(), Program: program, Attach: c.hook, Flags: c.flags}))
				check(t, program.Close())
			}
			parent, err := os.Open(ancestor.path)
			check(t, err)
			group, err := newBeneath(parent)
			check(t, errors.Join(err, parent.Close()))
			t.Cleanup(func() { check(t, group.Close()) })

			err = group.Filter(nil, nil)
			if c.cause != "" {
				wantRefusal(t, err, refusal.BPF, c.cause)
				return
			}
			check(t, err)
			if errno := startActor(t, group).do(t, "udp", "send", at("127.0.0.1", 9)); errno != unix.EPERM {
				t.Fatalf("got %v, want EPERM", errno)
			}
		})
	}
}

func TestCapabilitiesThatFilterNeeds(t *testing.T) {
	filterWith := func(capabilities uint64) error {
		group := newGroup(t)
		result := make(chan error)
		go func() {
			// The thread ends with the goroutine, and its capabilities with it.
			runtime.LockOSThread()
			sets := [2]unix.CapUserData{
				{Effective: uint32(capabilities), Permitted: uint32(capabilities)},
				{Effective: uint32(capabilities >> 32), Permitted: uint32(capabilities >> 32)},
			}
			err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
			if err == nil {
				err = group.Filter(manyEndpoints(1, 80), func(Denial) {})
			}
			result <- err
		}()
		return <-result
	}
	check(t, filterWith(1<<unix.CAP_BPF|1<<unix.CAP_NET_ADMIN|1<<unix.CAP_PERFMON))
	wantRefusal(t, filterWith(0), refusal.BPF, "not permitted")
	wantRefusal(t, filterWith(1<<unix.CAP_BPF), refusal.BPF, "not permitted")
}

func TestFilterAfterClose(t *testing.T) {
	group := newGroup(t)
	check(t, group.Close())
	wantRefusal(t, group.Filter(nil, nil), refusal.BPF, "closed")
}

func BenchmarkSetUp(b *testing.B) {
	needRoot(b)
	for _, c := range []struct {
		endpoints int
		denied    func(Denial)
	}{{16, nil}, {16, func(Denial) {}}, {4096, nil}} {
		b.Run(fmt.Sprintf("endpoints=%d/logged=%t", c.endpoints, c.denied != nil), func(b *testing.B) {
			endpoints := manyEndpoints(c.endpoints, 443)
			for b.Loop() {
				check(b, CheckEndpoints(endpoints))
				group, err := NewCgroup()
				check(b, err)
				check(b, errors.Join(group.Filter(endpoints, c.denied), group.Close()))
			}
		})
	}
}
