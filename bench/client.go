package main

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// The work that a client does on request.
const (
	// callConnect is socket, connect and close, with no server process involved.
	callConnect = "connect"
	// shortConnection also sends a request and reads one byte of answer.
	shortConnection = "connection"
	// roundTrip is a request and one byte of answer, on an open connection.
	roundTrip = "round-trip"
	// download is a request and downloadSize bytes of answer.
	download     = "download"
	downloadSize = 32 << 20
)

// serveRequests is the client, confined or not. It stays for a whole race, so
// that turns can be short and no launch is counted. For each line "WORK COUNT
// SERVER" it prints the mean time in nanoseconds.
func serveRequests() error {
	buffer := make([]byte, 256<<10)
	for requests := bufio.NewReader(os.Stdin); ; {
		var work, server string
		var count int
		if _, err := fmt.Fscanln(requests, &work, &count, &server); err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		took, err := perform(work, count, netip.MustParseAddrPort(server), buffer)
		if err != nil {
			return err
		}
		fmt.Println(int64(took) / int64(count))
	}
}

func perform(work string, count int, server netip.AddrPort, buffer []byte) (time.Duration, error) {
	gateway, _ := netip.ParseAddrPort(os.Getenv("AGENTSUITE_GATEWAY"))
	step := func() error {
		conn, err := dial(server, gateway)
		if err != nil {
			return err
		}
		if work == shortConnection {
			err = conn.fetch(1, buffer)
		}
		return errors.Join(err, conn.close())
	}
	if work == roundTrip || work == download {
		conn, err := dial(server, gateway)
		if err != nil {
			return 0, err
		}
		defer func() { _ = conn.close() }()
		size := 1
		if work == download {
			size = downloadSize
		}
		step = func() error { return conn.fetch(size, buffer) }
	}
	start := time.Now()
	for range count {
		if err := step(); err != nil {
			return 0, err
		}
	}
	return time.Since(start), nil
}

// socket is a blocking socket: the runtime's poller would add its cost to both
// sides of a ratio, and flatter it.
type socket int

// dial connects to server, through gateway if that is valid.
func dial(server, gateway netip.AddrPort) (socket, error) {
	first := server
	if gateway.IsValid() {
		first = gateway
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	conn := socket(fd)
	err = unix.Connect(fd, &unix.SockaddrInet4{Addr: first.Addr().As4(), Port: int(first.Port())})
	if err == nil && gateway.IsValid() {
		err = conn.tunnel(server)
	}
	if err != nil {
		return -1, errors.Join(fmt.Errorf("connect to %s: %w", server, err), conn.close())
	}
	return conn, nil
}

func (s socket) tunnel(server netip.AddrPort) error {
	if _, err := unix.Write(int(s), fmt.Appendf(nil, "CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", server)); err != nil {
		return err
	}
	// The server never speaks first, so this reads no more than the gateway's answer.
	answer, err := http.ReadResponse(bufio.NewReader(s), &http.Request{Method: http.MethodConnect})
	if err == nil && answer.StatusCode != http.StatusOK {
		err = errors.New("the gateway answered " + answer.Status)
	}
	return err
}

func (s socket) Read(buffer []byte) (int, error) {
	size, err := unix.Read(int(s), buffer)
	if size == 0 {
		err = io.ErrUnexpectedEOF
	}
	return max(size, 0), err
}

func (s socket) fetch(size int, buffer []byte) error {
	_, err := unix.Write(int(s), binary.BigEndian.AppendUint32(buffer[:0], uint32(size)))
	for got := 0; size > 0 && err == nil; size -= got {
		got, err = s.Read(buffer)
	}
	return err
}

// close resets the connection, or ports in TIME_WAIT would slow later turns.
func (s socket) close() error {
	return errors.Join(unix.SetsockoptLinger(int(s), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}), unix.Close(int(s)))
}
