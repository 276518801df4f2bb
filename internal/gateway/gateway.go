// Package gateway is the loopback proxy that enforces a plan's domain rules.
// One port speaks HTTP, CONNECT and SOCKS5. For each request the gateway judges
// the name, resolves it once, judges every address, and connects to an address
// that it judged. It never looks inside the stream.
//
// The package is linked into every launch, so it reads HTTP heads with
// net/textproto: net/http would bring TLS and its initializers along.
package gateway

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"agentsuite-provider/internal/event"
	"agentsuite-provider/internal/plan"
)

// Gateway serves one run.
type Gateway struct {
	plan     plan.Plan
	limits   plan.GatewayLimits
	events   event.Sink
	listener *net.TCPListener
	lookup   func(ctx context.Context, query string) ([]netip.Addr, error)
	// running ends at Close.
	running context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
}

// Listen opens a gateway for p on a random port of 127.0.0.1. Connections wait
// until [Gateway.Serve]. Denials go to events, which may be nil.
func Listen(p plan.Plan, events event.Sink) (*Gateway, error) {
	config := net.ListenConfig{Control: unpaced}
	config.SetMultipathTCP(false)
	listener, err := config.Listen(context.Background(), "tcp4", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("open the gateway: %w", err)
	}
	g := &Gateway{
		plan:     p,
		limits:   withDefaults(p.GatewayLimits()),
		events:   events,
		listener: listener.(*net.TCPListener),
		lookup:   lookup,
	}
	g.running, g.stop = context.WithCancel(context.Background())
	return g, nil
}

// unpaced picks a congestion control that every kernel has and that does not
// pace. Loopback is never congested, and BBR's timers slow it down.
func unpaced(_, _ string, socket syscall.RawConn) error {
	return socket.Control(func(fd uintptr) {
		// Only speed depends on it.
		_ = syscall.SetsockoptString(int(fd), syscall.IPPROTO_TCP, syscall.TCP_CONGESTION, "reno")
	})
}

// withDefaults bounds what the gateway itself spends, and puts no bound on an
// established stream unless a policy asks for one.
func withDefaults(l plan.GatewayLimits) plan.GatewayLimits {
	return plan.GatewayLimits{
		Handshake:      cmp.Or(l.Handshake, 10*time.Second),
		DNS:            cmp.Or(l.DNS, 10*time.Second),
		Connect:        cmp.Or(l.Connect, 10*time.Second),
		ResponseHeader: cmp.Or(l.ResponseHeader, math.MaxInt64),
		RelayIdle:      cmp.Or(l.RelayIdle, math.MaxInt64),
		Connections:    cmp.Or(l.Connections, 1024),
		Addresses:      cmp.Or(l.Addresses, 64),
		HeaderBytes:    cmp.Or(l.HeaderBytes, 64<<10),
		RelayBytes:     cmp.Or(l.RelayBytes, math.MaxInt64),
	}
}

// Addr returns the gateway's endpoint.
func (g *Gateway) Addr() netip.AddrPort { return addrPort(g.listener.Addr()) }

// Client is the process behind a connection, or zero if that is unknown.
type Client struct {
	PID     int
	Process string
}

// Admit tells whether the connection from peer belongs to this run, and who
// made it. It is called for one connection at a time.
type Admit func(peer netip.AddrPort) (who Client, own bool)

// Serve starts serving in the background. Connections of others are closed unread.
func (g *Gateway) Serve(admit Admit) {
	// Past the limit, clients wait in the kernel's queue instead of failing.
	slots := make(chan struct{}, min(g.limits.Connections, math.MaxInt32))
	g.workers.Go(func() {
		for {
			slots <- struct{}{}
			client, who := g.accept(admit)
			if client == nil {
				return
			}
			g.workers.Go(func() {
				g.serve(client, who)
				<-slots
			})
		}
	})
}

// accept returns the run's next connection, or nil after Close.
func (g *Gateway) accept(admit Admit) (*net.TCPConn, Client) {
	for g.running.Err() == nil {
		client, err := g.listener.AcceptTCP()
		if err != nil {
			// A shortage of descriptors or memory passes as connections end.
			select {
			case <-g.running.Done():
			case <-time.After(50 * time.Millisecond):
			}
			continue
		}
		if who, own := admit(addrPort(client.RemoteAddr())); own {
			return client, who
		}
		_ = client.Close()
	}
	return nil, Client{}
}

// Close ends every connection. No event is sent after it returns.
func (g *Gateway) Close() {
	g.stop()
	_ = g.listener.Close()
	g.workers.Wait()
}

func (g *Gateway) serve(conn *net.TCPConn, who Client) {
	s := &session{Gateway: g, who: who, client: newPeer(conn, g.limits.HeaderBytes)}
	s.ctx, s.end = context.WithCancel(g.running)
	defer s.end()
	context.AfterFunc(s.ctx, func() { _ = conn.Close() })

	_ = conn.SetDeadline(time.Now().Add(g.limits.Handshake))
	first, err := s.client.head.Peek(1)
	switch {
	case err != nil:
	case first[0] == socksVersion:
		s.serveSOCKS()
	default:
		s.serveHTTP()
	}
}

// session is one client connection, which makes one request.
type session struct {
	*Gateway
	// Ending ctx closes both connections.
	ctx            context.Context
	end            context.CancelFunc
	client, server peer
	// who, operation and target describe the request, for events.
	who               Client
	operation, target string
}

func (s *session) deny(reason plan.Reason) {
	if s.events != nil {
		s.events(event.Event{Kind: event.DeniedNetwork, PID: s.who.PID, Process: s.who.Process, Operation: s.operation, Target: s.target, Reason: reason})
	}
}

// peer is a connection whose first bytes are read through a bounded buffer.
type peer struct {
	*net.TCPConn
	head  *bufio.Reader
	quota *io.LimitedReader
}

func newPeer(conn *net.TCPConn, headBytes int64) peer {
	quota := &io.LimitedReader{R: conn, N: headBytes}
	return peer{conn, bufio.NewReader(quota), quota}
}

func addrPort(addr net.Addr) netip.AddrPort {
	a := addr.(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(a.Addr().Unmap(), a.Port())
}
