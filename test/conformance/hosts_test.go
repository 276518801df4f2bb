package conformance

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"agentsuite-provider/test/harness"
)

// server is a mock that echoes, and counts its connections.
type server struct {
	address  string
	accepted atomic.Int64
}

func serve(t *testing.T, network, address string) *server {
	t.Helper()
	listener, err := net.Listen(network, address)
	harness.Check(t, err)
	return serveOn(t, listener)
}

func serveOn(t *testing.T, listener net.Listener) *server {
	s := &server{address: listener.Addr().String()}
	if at, ok := listener.Addr().(*net.UnixAddr); ok && at.Name[0] != '@' {
		harness.Check(t, os.Chmod(at.Name, 0o777))
	}
	t.Cleanup(func() { harness.Check(t, listener.Close()) })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			s.accepted.Add(1)
			go echo(conn)
		}
	}()
	return s
}

func echo(conn net.Conn) {
	// The wrappers keep Copy from splicing, which holds two more descriptors.
	_, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn})
	_ = conn.Close() // Peers hang up as they like.
}

// connections counts all that came before now. The queue is in order, so an
// echo of our own shows that it has been drained.
func (s *server) connections(t *testing.T, network string) int64 {
	t.Helper()
	conn, err := net.Dial(network, s.address)
	harness.Check(t, err)
	_, sent := conn.Write([]byte{0})
	_, echoed := conn.Read([]byte{0})
	harness.Check(t, errors.Join(sent, echoed, conn.Close()))
	return s.accepted.Add(-1)
}

// The test network. Its addresses are reserved for documentation, and it has no other link.
const (
	listed       = "192.0.2.2:8080"
	listedMapped = "[::ffff:192.0.2.2]:8080"
	listedLocal  = "127.0.0.1:8080"
	listedClosed = "192.0.2.2:8090"
	listedSilent = "192.0.2.9:8080"
	otherPort    = "192.0.2.2:8081"
	otherHost    = "192.0.2.3:8080"
	otherIPv6    = "[2001:db8::2]:8080"
)

func allowListed() (options []string) {
	for _, endpoint := range []string{listed, listedLocal, listedClosed, listedSilent} {
		options = append(options, "--allow-tcp", endpoint)
	}
	return options
}

// newHosts links the tests' namespace to a second one. Both serve ports 8080
// and 8081 on all of their addresses.
func newHosts(t *testing.T) {
	ours := openFile(t, "/proc/thread-self/ns/net", os.O_RDONLY)
	var (
		listeners []net.Listener
		done      = make(chan error)
	)
	listen := func() error {
		for _, port := range []string{":8080", ":8081"} {
			listener, err := net.Listen("tcp", port)
			if err != nil {
				return err
			}
			listeners = append(listeners, listener)
		}
		return nil
	}
	harness.Check(t, listen())
	go func() {
		runtime.LockOSThread()
		err := unix.Unshare(unix.CLONE_NEWNET)
		if err == nil {
			pair := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: "near", PeerNamespace: netlink.NsFd(ours.Fd()), PeerTxQLen: -1}
			pair.Name = "far"
			err = errors.Join(netlink.LinkAdd(pair), configure("far", "192.0.2.2/24", "192.0.2.3/24", "2001:db8::2/64"), listen())
		}
		done <- err
		// Unless it can go back, the thread stays locked and ends with the goroutine.
		if unix.Setns(int(ours.Fd()), unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
	}()
	harness.Check(t, <-done)
	harness.Check(t, configure("near", "192.0.2.1/24", "2001:db8::1/64"))
	near, err := netlink.LinkByName("near")
	harness.Check(t, err)
	for _, listener := range listeners {
		serveOn(t, listener)
	}
	// This runs before the listeners close, which would take the far namespace and the link with it.
	t.Cleanup(func() { harness.Check(t, netlink.LinkDel(near)) })
	// Frames for the silent hosts go to a card that does not exist.
	for _, silent := range []string{"192.0.2.9", "2001:db8::ffff:c000:202"} {
		harness.Check(t, netlink.NeighAdd(&netlink.Neigh{
			LinkIndex: near.Attrs().Index, State: netlink.NUD_PERMANENT, IP: net.ParseIP(silent), HardwareAddr: net.HardwareAddr{2, 0, 0, 0, 0, 9},
		}))
	}
	gid := harness.Modes()[0].GID
	harness.Check(t, os.WriteFile("/proc/sys/net/ipv4/ping_group_range", fmt.Appendf(nil, "%d %d", min(gid, os.Getgid()), gid), 0))
}

func configure(name string, addresses ...string) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	for _, text := range addresses {
		address, err := netlink.ParseAddr(text)
		if err != nil {
			return err
		}
		address.Flags = unix.IFA_F_NODAD
		if err := netlink.AddrAdd(link, address); err != nil {
			return err
		}
	}
	return netlink.LinkSetUp(link)
}

// wire watches every link of the tests' namespace.
type wire struct{ *os.File }

func tap(t *testing.T) wire {
	const everyProtocol = unix.ETH_P_ALL << 8 // In network byte order.
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, everyProtocol)
	harness.Check(t, err)
	return wire{adopt(t, fd)}
}

// attempts counts, since the last call, the IP packets sent that open a TCP
// connection or are not TCP at all. IPv6's own housekeeping is left out.
func (w wire) attempts() (count int) {
	packet := make([]byte, 128)
	for {
		_, from, err := unix.Recvfrom(int(w.Fd()), packet, unix.MSG_DONTWAIT)
		if err != nil {
			return count
		}
		if from.(*unix.SockaddrLinklayer).Pkttype != unix.PACKET_OUTGOING {
			continue
		}
		var protocol byte
		var payload []byte
		switch packet[0] >> 4 {
		case 4:
			protocol, payload = packet[9], packet[packet[0]&15*4:]
		case 6:
			protocol, payload = packet[6], packet[40:]
		default:
			continue
		}
		const syn, ack, firstNeighbourMessage = 0x02, 0x10, 130
		switch {
		case protocol == unix.IPPROTO_TCP && payload[13]&(syn|ack) != syn:
		case protocol == unix.IPPROTO_HOPOPTS, protocol == unix.IPPROTO_ICMPV6 && payload[0] >= firstNeighbourMessage:
		default:
			count++
		}
	}
}
