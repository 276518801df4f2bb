package conformance

import (
	"net"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"agentsuite-provider/test/harness"
)

func (c *calls) unixSocket(kind int) string { return c.socket(unix.AF_UNIX, kind, 0) }

// Before ABI 9 the mediator reports EACCES; Landlock's scope for abstract names reports EPERM.
func wantUnreachable(t *testing.T, probe *harness.Session, address string) {
	t.Helper()
	if got := probe.Do("connect", address); got.Errno != unix.EACCES && (address[0] != '@' || got.Errno != unix.EPERM) {
		t.Errorf("connect to %s: %s, want a denial", address, got)
	}
}

func TestHostSocketsAreUnreachable(t *testing.T) {
	eachPlan(t, func(t *testing.T, mode harness.Mode, p project, options []string) {
		probe, control := mode.Confined(t, options...), mode.Unconfined(t)
		// One starts after the launch, and one where the command's own socket was.
		wantEqual(t, "own socket", try(probe, func(c *calls) {
			c.keep(c.do("listen", p.dir+"/reused"))
			c.keep(c.do("listen", "@reused"))
			c.do("unlink", p.dir+"/reused")
		}), 0)
		for _, address := range []string{p.dir + "/free/daemon.sock", p.anchored + "/sock", p.dir + "/reused", "@daemon", "@reused"} {
			daemon := serve(t, "unix", address)
			wantUnreachable(t, probe, address)
			wantEqual(t, "connections to "+address, daemon.connections(t, "unix"), 0)
			control.Must("connect", address)
		}

		socket := p.dir + "/free/daemon.sock"
		probe.Must("symlink", socket, p.dir+"/free/symlink")
		probe.Must("chdir", p.dir+"/free")
		for _, alias := range []string{"symlink", "daemon.sock", byNumber(probe.Must("open", socket, num(unix.O_PATH)))} {
			wantUnreachable(t, probe, alias)
		}
		if probe.Do("link", socket, "link").Errno == 0 {
			wantUnreachable(t, probe, "link")
		}
	})
}

func TestHostDatagramSocketsAreUnreachable(t *testing.T) {
	eachPlan(t, func(t *testing.T, mode harness.Mode, p project, options []string) {
		probe, control := mode.Confined(t, options...), mode.Unconfined(t)
		for _, address := range []string{p.dir + "/log", "@log"} {
			log := newSocket(t, unix.AF_UNIX, unix.SOCK_DGRAM)
			harness.Check(t, unix.Bind(int(log.Fd()), &unix.SockaddrUnix{Name: address}))
			mode.Own(t, p.dir)
			fromPair := func(kind int) func(*calls) {
				return func(c *calls) {
					fd, _ := c.pair(unix.SYS_SOCKETPAIR, num(unix.AF_UNIX), num(kind), "0", out(8))
					c.do("sendmsg", fd, address, "0", "x")
				}
			}
			for name, script := range map[string]func(*calls){
				"connected":            func(c *calls) { c.do("datagram", address, "x") },
				"sendto":               sending(unix.AF_UNIX, unix.SOCK_DGRAM, 0, address, "x"),
				"SOCK_RAW":             sending(unix.AF_UNIX, unix.SOCK_RAW, 0, address, "x"),
				"from a pair":          fromPair(unix.SOCK_DGRAM),
				"from a SOCK_RAW pair": fromPair(unix.SOCK_RAW),
			} {
				for session, want := range map[*harness.Session]bool{probe: false, control: true} {
					wantEqual(t, name+" to "+address+" succeeds", try(session, script) == 0, want)
					_, _, err := unix.Recvfrom(int(log.Fd()), make([]byte, 1), unix.MSG_DONTWAIT)
					wantEqual(t, name+" to "+address+" arrives", err == nil, want)
				}
			}
		}
	})
}

// A daemon could act for the command, or pass it a descriptor from outside.
func TestDaemonCannotPassDescriptors(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		p, unlisted := newProject(t, mode), serve(t, "tcp", "127.0.0.1:0")
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: p.dir + "/daemon"})
		harness.Check(t, err)
		t.Cleanup(func() { harness.Check(t, listener.Close()) })
		mode.Own(t, p.dir)
		gifts := []*os.File{openFile(t, p.named, os.O_WRONLY), newSocket(t, unix.AF_INET, unix.SOCK_STREAM)}
		go func() {
			if conn, err := listener.AcceptUnix(); err == nil {
				for _, gift := range gifts {
					_, _, _ = conn.WriteMsgUnix([]byte{0}, unix.UnixRights(int(gift.Fd())), nil) // The control shows a failure.
				}
				_ = conn.Close()
			}
		}()
		script := func(c *calls) {
			fd := c.unixSocket(unix.SOCK_STREAM)
			c.do("fconnect", fd, p.dir+"/daemon")
			c.send(c.keep(c.do("recvfd", fd)), "changed")
			c.do("fconnect", c.keep(c.do("recvfd", fd)), unlisted.address)
		}
		before := p.snapshot(t)
		wantEqual(t, "confined", try(mode.Confined(t, p.options("--deny-network")...), script), unix.EACCES)
		before.Unchanged(t)
		wantEqual(t, "connections", unlisted.connections(t, "tcp"), 0)
		wantEqual(t, "unconfined", try(mode.Unconfined(t), script), 0)
	})
}

func TestAllowUnix(t *testing.T) {
	somePlans(t, func(t *testing.T, mode harness.Mode, p project, options []string) {
		agent, other := serve(t, "unix", p.dir+"/free/agent"), serve(t, "unix", p.dir+"/free/other")
		probe := mode.Confined(t, append(options, "--allow-unix", agent.address)...)
		try(probe, func(c *calls) {
			fd := c.unixSocket(unix.SOCK_STREAM)
			c.do("fconnect", fd, agent.address)
			wantEcho(t, c, fd)
		})
		wantUnreachable(t, probe, other.address)
		// The exception is for that socket, not for whatever the command gives its name.
		if probe.Do("rename", other.address, agent.address).Errno == 0 {
			wantUnreachable(t, probe, agent.address)
		}
	})
}

func TestOwnSocketsWork(t *testing.T) {
	eachPlan(t, func(t *testing.T, mode harness.Mode, p project, options []string) {
		probe := mode.Confined(t, options...)
		probe.Must("chdir", p.dir)
		for _, kind := range []int{unix.SOCK_STREAM, unix.SOCK_SEQPACKET} {
			for _, address := range []string{p.dir + "/sock", p.dir + "/free/sock", "relative", "@own"} {
				address += num(kind)
				wantEqual(t, address, try(probe, func(c *calls) {
					listener, client := c.unixSocket(kind), c.unixSocket(kind)
					c.do("fbind", listener, address)
					wantEqual(t, "getsockname", c.do("local", listener), address)
					c.sys(unix.SYS_LISTEN, listener, "4")
					c.do("fconnect", client, address)
					wantEqual(t, "getpeername", c.do("peer", client), address)
					c.send(client, "hello")
					accepted := c.keep(c.sys(unix.SYS_ACCEPT4, listener, null, null, "0"))
					wantEqual(t, "message", c.receive(accepted), "hello")
					peer := c.fetch(unix.SYS_GETSOCKOPT, accepted, num(unix.SOL_SOCKET), num(unix.SO_PEERCRED), out(12), str(pack[uint32](12)))
					wantEqual(t, "the peer's user and group", peer[min(4, len(peer)):], pack(uint32(mode.UID), uint32(mode.GID)))
					if kind == unix.SOCK_STREAM {
						c.do("clone", "0", "connect", address)
					}
				}), 0)
			}
			wantEqual(t, "pair", try(probe, func(c *calls) {
				a, b := c.pair(unix.SYS_SOCKETPAIR, num(unix.AF_UNIX), num(kind|unix.SOCK_CLOEXEC), "0", out(8))
				c.send(a, "hello")
				wantEqual(t, "message", c.receive(b), "hello")
			}), 0)
		}
		probe.Must("listen", "first")
		wantErrno(t, unix.EADDRINUSE, probe, "listen", "first")
		probe.Must("rename", "first", "free/second")
		probe.Must("connect", "free/second")
		wantErrno(t, unix.ENOENT, probe, "connect", "first")
		wantErrno(t, unix.ECONNREFUSED, probe, "connect", "sock"+num(unix.SOCK_STREAM))
		if landlockABI() >= landlockUnix {
			wantEqual(t, "datagram", try(probe, func(c *calls) {
				fd := c.unixSocket(unix.SOCK_DGRAM)
				c.do("fbind", fd, "datagrams")
				c.do("datagram", "datagrams", "hello")
				wantEqual(t, "message", c.receive(fd), "hello")
			}), 0)
		}
	})
}

func TestAnotherRunsSocketIsUnreachable(t *testing.T) {
	somePlans(t, func(t *testing.T, mode harness.Mode, p project, options []string) {
		first, second := mode.Confined(t, options...), mode.Confined(t, options...)
		for _, address := range []string{p.dir + "/sock", "@first"} {
			first.Must("listen", address)
			wantUnreachable(t, second, address)
			mode.Unconfined(t).Must("connect", address)
		}
	})
}
