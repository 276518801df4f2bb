package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"
)

// server is a loopback server outside the sandbox.
type server struct {
	net.Listener
	address netip.AddrPort
}

func (s *site) listen() server {
	// Go listens with MPTCP by default, whose slower handshake would flatter the ratios.
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	listener := must(config.Listen(context.Background(), "tcp4", "127.0.0.1:0"))
	s.atEnd(listener.Close)
	return server{listener, netip.MustParseAddrPort(listener.Addr().String())}
}

// serve answers each request with as many bytes as it asks for.
func (s *site) serve() server {
	listener, zeros := s.listen(), make([]byte, 256<<10)
	answer := func(conn net.Conn) {
		defer func() { _ = conn.Close() }()
		for size := uint32(0); binary.Read(conn, binary.BigEndian, &size) == nil; {
			for left := int(size); left > 0; left -= len(zeros) {
				if _, err := conn.Write(zeros[:min(left, len(zeros))]); err != nil {
					return
				}
			}
		}
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go answer(conn)
		}
	}()
	return listener
}

// client is a side whose turn is the mean time of count pieces of work.
func (s *site) client(name string, wrapper []string, work string, count int, to server) *side {
	cmd := s.self("client", wrapper)
	var complaint bytes.Buffer
	cmd.Stderr = &complaint
	requests, answers := must(cmd.StdinPipe()), bufio.NewReader(must(cmd.StdoutPipe()))
	check(cmd.Start())
	stop := func() error { return errors.Join(requests.Close(), cmd.Wait()) }
	s.atEnd(stop)
	return &side{name: name, turn: func() (took time.Duration) {
		_, err := fmt.Fprintln(requests, work, count, to.address)
		if err == nil {
			_, err = fmt.Fscanln(answers, &took)
		}
		if err != nil {
			check(fmt.Errorf("client: %w: %s", stop(), &complaint))
		}
		if work == callConnect {
			// These have waited in the listener's queue.
			for range count {
				check(must(to.Accept()).Close())
			}
		}
		return took
	}}
}

func (s *site) allowing(to server, count int) []string {
	return s.wrapper(s.allowTCP(append(endpoints(count-1), to.address)...))
}

func connect(s *site) (results []result) {
	// Before ABI 9, connect is trapped even under eBPF, to judge Unix sockets.
	mediated := s.caller != asRoot || landlockABI() < 9
	for _, c := range []struct {
		work, words string
		to          server
	}{{shortConnection, "with one exchange", s.serve()}, {callConnect, "the call alone", s.listen()}} {
		const perTurn = 100
		unconfined := s.client("unconfined", nil, c.work, perTurn, c.to)
		one := s.client("", s.allowing(c.to, 1), c.work, perTurn, c.to)
		if mediated {
			s.race(2, unconfined, one)
			results = append(results, versus("A mediated connect, "+c.words, one, unconfined, 2))
			continue
		}
		most := s.client("", s.allowing(c.to, 4096), c.work, perTurn, c.to)
		s.race(3, unconfined, one, most)
		results = append(results,
			rateVersus("TCP connects under eBPF, 1 endpoint, "+c.words, one, unconfined, 1, "connects", 0.97),
			rateVersus("TCP connects under eBPF, 4096 endpoints, "+c.words, most, unconfined, 1, "connects", 0.97))
	}
	return results
}

func throughput(s *site) []result {
	to := s.serve()
	unconfined, ours := s.client("unconfined", nil, download, 8, to), s.client("", s.allowing(to, 1), download, 8, to)
	s.race(10, unconfined, ours)
	return []result{rateVersus("TCP throughput", ours, unconfined, downloadSize>>20, "MiB", 0.98)}
}

func gateway(s *site) []result {
	to := s.serve()
	wrapper := s.wrapper([]string{"--allow-domain", to.address.String()})
	race := func(work string, count int) (through, direct *side) {
		through, direct = s.client("", wrapper, work, count, to), s.client("direct", nil, work, count, to)
		s.race(1, through, direct)
		return through, direct
	}
	latency := func(words, work string) result {
		through, direct := race(work, 50)
		r := versus("Gateway latency, "+words, through, direct, 0)
		r.Ours += " (adds " + duration(through.time()-direct.time()) + ")"
		return r
	}
	through, direct := race(download, 1)
	return []result{
		rateVersus("Gateway throughput", through, direct, downloadSize>>20, "MiB", 0.5),
		latency("a new connection with one exchange", shortConnection),
		latency("a round trip on an open connection", roundTrip),
	}
}
