package egress

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// actor is a process that makes the network calls that it is asked for.
type actor struct {
	pid     int
	asks    io.Writer
	answers *bufio.Reader
	// stop ends it and waits; a second call does nothing.
	stop func()
}

// startActor starts one in group, or unconfined if that is nil.
func startActor(t *testing.T, group *Cgroup) *actor {
	t.Helper()
	cmd := self("actor", group)
	asks, err := cmd.StdinPipe()
	check(t, err)
	answers, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	stop := func() { _, _ = asks.Close(), cmd.Wait() }
	t.Cleanup(stop)
	return &actor{cmd.Process.Pid, asks, bufio.NewReader(answers), stop}
}

func (a *actor) ask(t *testing.T, protocol, verb string, to netip.AddrPort) {
	t.Helper()
	_, err := fmt.Fprintln(a.asks, protocol, verb, to)
	check(t, err)
}

func (a *actor) answer(t *testing.T) (errno unix.Errno) {
	t.Helper()
	_, err := fmt.Fscanln(a.answers, &errno)
	check(t, err)
	return errno
}

func (a *actor) do(t *testing.T, protocol, verb string, to netip.AddrPort) unix.Errno {
	t.Helper()
	a.ask(t, protocol, verb, to)
	return a.answer(t)
}

func act() error {
	for asks := bufio.NewReader(os.Stdin); ; {
		var protocol, verb, to string
		if _, err := fmt.Fscanln(asks, &protocol, &verb, &to); err != nil {
			return nil
		}
		errno, _ := errors.AsType[unix.Errno](perform(protocol, verb, netip.MustParseAddrPort(to)))
		fmt.Println(int(errno))
	}
}

func perform(protocol, verb string, to netip.AddrPort) error {
	family, icmp, echo := unix.AF_INET6, unix.IPPROTO_ICMPV6, byte(128)
	var address unix.Sockaddr = &unix.SockaddrInet6{Addr: to.Addr().As16(), Port: int(to.Port())}
	if to.Addr().Is4() {
		family, icmp, echo = unix.AF_INET, unix.IPPROTO_ICMP, 8
		address = &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}
	}
	kind, number := unix.SOCK_DGRAM, 0
	switch protocol {
	case "tcp":
		kind = unix.SOCK_STREAM
	case "icmp":
		number = icmp
	}
	fd, err := unix.Socket(family, kind, number)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()

	// The message is a valid echo request, which a ping socket insists on.
	message := []byte{echo, 0, 0, 0, 0, 0, 0, 0}
	switch verb {
	case "connect":
		if err = unix.Connect(fd, address); err == nil {
			_, err = unix.Write(fd, message)
		}
	case "send":
		err = unix.Sendto(fd, message, unix.MSG_FASTOPEN, address)
	case "flood":
		for range floodSize {
			err = unix.Connect(fd, address)
		}
	case "reply":
		err = reply(fd, kind, address)
	}
	return err
}

const floodSize = 5000

// reply binds, says so with an answer of its own, and echoes one message.
func reply(fd, kind int, address unix.Sockaddr) error {
	err := errors.Join(unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1), unix.Bind(fd, address))
	if err == nil && kind == unix.SOCK_STREAM {
		err = unix.Listen(fd, 1)
	}
	if err != nil {
		return err
	}
	fmt.Println(0)
	if kind == unix.SOCK_STREAM {
		if fd, _, err = unix.Accept(fd); err != nil {
			return err
		}
		defer func() { _ = unix.Close(fd) }()
	}
	message := make([]byte, 64)
	size, from, err := unix.Recvfrom(fd, message, 0)
	if err != nil {
		return err
	}
	return unix.Sendto(fd, message[:size], 0, from)
}

// own makes a cgroup that denies everything, prints its path, and waits to be killed.
func own() error {
	group, err := NewCgroup()
	if err == nil {
		err = group.Filter(nil, func(Denial) {})
	}
	if err == nil {
		fmt.Println(group.path)
		time.Sleep(time.Minute)
	}
	return err
}
