package gateway

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"agentsuite-provider/internal/plan"
)

// attemptDelay is how long one address has before the next is tried beside it
// (RFC 8305), so that a dead IPv6 route does not use up the whole deadline.
const attemptDelay = 250 * time.Millisecond

// denial is a request that the plan forbids, as opposed to one that failed.
type denial struct {
	target string
	plan.Reason
}

func (d *denial) Error() string {
	return fmt.Sprintf("%q is denied by %s: %s", d.target, d.Source, d.Rule)
}

// open connects s.server to the host, if the plan allows.
func (s *session) open(operation, host string, port uint16) error {
	_ = s.client.SetDeadline(time.Time{})
	s.operation, s.target = operation, net.JoinHostPort(host, strconv.Itoa(int(port)))
	// The name comes first, because a look-up is itself a message to the outside.
	verdict := s.plan.Host(host, port)
	var endpoints []netip.AddrPort
	if verdict.Allowed {
		ctx, cancel := context.WithTimeout(s.ctx, s.limits.DNS)
		resolved, err := s.lookup(ctx, s.plan.Query(host, port))
		cancel()
		if err != nil {
			if s.ctx.Err() == nil {
				s.deny(plan.Reason{Source: "gateway", Rule: "the name did not resolve"})
			}
			return err
		}
		if int64(len(resolved)) > s.limits.Addresses {
			verdict = plan.Verdict{Reason: overLimit(s.limits.Addresses, "resolved addresses")}
		} else {
			endpoints, verdict = s.plan.Addresses(host, port, resolved)
		}
	}
	if !verdict.Allowed {
		s.deny(verdict.Reason)
		return &denial{s.target, verdict.Reason}
	}
	ctx, cancel := context.WithTimeout(s.ctx, s.limits.Connect)
	defer cancel()
	conn, err := dialAny(ctx, endpoints)
	if err != nil {
		return err
	}
	context.AfterFunc(s.ctx, func() { _ = conn.Close() })
	s.server = newPeer(conn, s.limits.HeaderBytes)
	return nil
}

// lookup resolves a query of [plan.Plan.Query]. The resolver finds a single label
// in /etc/hosts only without its final dot, so there it is kept from DNS instead.
func lookup(ctx context.Context, query string) ([]netip.Addr, error) {
	label, rooted := strings.CutSuffix(query, ".")
	if !rooted || strings.Contains(label, ".") {
		return net.DefaultResolver.LookupNetIP(ctx, "ip", query)
	}
	hostsFile := net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) { return nil, errors.ErrUnsupported }}
	addresses, err := hostsFile.LookupNetIP(ctx, "ip", label)
	if err != nil {
		return nil, fmt.Errorf("%q is not in /etc/hosts; use the host's full name, or allow this one without wildcards", label)
	}
	return addresses, nil
}

func overLimit(limit int64, what string) plan.Reason {
	return plan.Reason{Source: "gateway", Rule: fmt.Sprintf("more than %d %s", limit, what)}
}

// dialAny returns the first connection to succeed. Ending ctx ends the other attempts.
func dialAny(ctx context.Context, endpoints []netip.AddrPort) (*net.TCPConn, error) {
	var dialer net.Dialer
	won, failed := make(chan *net.TCPConn), make(chan error, len(endpoints))
	attempt := func(to netip.AddrPort) {
		conn, err := dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, to)
		if err != nil {
			failed <- err
			return
		}
		select {
		case won <- conn:
		case <-ctx.Done():
			_ = conn.Close()
			failed <- ctx.Err()
		}
	}
	for started, failures := 0, 0; ; {
		var next <-chan time.Time
		if started < len(endpoints) {
			go attempt(endpoints[started])
			started++
			next = time.After(attemptDelay)
		}
		select {
		case conn := <-won:
			return conn, nil
		case err := <-failed:
			if failures++; failures == len(endpoints) {
				return nil, err
			}
		case <-next:
		}
	}
}
