package sandbox

import (
	"net/netip"
	"sync"

	"agentsuite-provider/internal/capcheck"
	"agentsuite-provider/internal/egress"
	"agentsuite-provider/internal/event"
	"agentsuite-provider/internal/gateway"
	"agentsuite-provider/internal/mediate"
	"agentsuite-provider/internal/plan"
	"agentsuite-provider/internal/refusal"
	"agentsuite-provider/internal/sockdiag"
)

// network is the parts of a run that hold its IP traffic.
type network struct {
	plan   plan.Plan
	events event.Sink
	// endpoints are all that the command itself may connect to.
	endpoints []netip.AddrPort
	cgroup    *egress.Cgroup
	gateway   *gateway.Gateway
	loading   sync.WaitGroup
}

func (n *network) prepare(p plan.Plan, how capcheck.Mechanisms, events event.Sink) (err error) {
	n.plan, n.events, n.endpoints = p, events, p.Endpoints()
	if len(p.Domains) > 0 {
		if n.gateway, err = gateway.Listen(p, events); err != nil {
			return err
		}
		n.endpoints = []netip.AddrPort{n.gateway.Addr()}
	}
	if how.Egress == capcheck.EBPF {
		n.cgroup, err = egress.NewCgroup()
	}
	return err
}

func (n *network) cgroupFD() int {
	if n.cgroup == nil {
		return -1
	}
	return n.cgroup.FD()
}

func (n *network) gatewayAddress() netip.AddrPort {
	if n.gateway == nil {
		return netip.AddrPort{}
	}
	return n.gateway.Addr()
}

// filter checks the endpoints and loads the eBPF programs in the background,
// and returns the function that waits for it.
func (n *network) filter() (wait func() error) {
	var err error
	if len(n.endpoints) > 0 || n.cgroup != nil {
		n.loading.Go(func() { err = n.load() })
	}
	return func() error {
		n.loading.Wait()
		return err
	}
}

func (n *network) load() error {
	if err := egress.CheckEndpoints(n.plan.Endpoints()); err != nil {
		return err
	}
	if n.gateway != nil {
		if _, err := sockdiag.Connection(n.gateway.Addr(), netip.AddrPortFrom(netip.IPv4Unspecified(), 0)); err != nil {
			return refusal.New(refusal.Setup, "the gateway cannot tell this run's connections from others: "+err.Error(), "load the kernel module tcp_diag")
		}
	}
	switch {
	case n.cgroup == nil:
		return nil
	case n.events == nil:
		return n.cgroup.Filter(n.endpoints, nil)
	}
	return n.cgroup.Filter(n.endpoints, func(d egress.Denial) {
		if d.Lost > 0 {
			n.events(event.Event{Kind: event.Lost, Count: d.Lost})
			return
		}
		n.events(event.Event{Kind: event.DeniedNetwork, PID: d.PID, Process: d.Process, Operation: d.Operation, Target: d.To.String(), Reason: n.plan.DirectDenial(d.To)})
	})
}

// serve opens the gateway, if there is one, to this run's sockets alone, and
// returns the environment that points to it.
func (n *network) serve(mediator *mediate.Mediator, env []string) []string {
	if n.gateway == nil {
		return env
	}
	n.gateway.Serve(func(peer netip.AddrPort) (_ gateway.Client, own bool) {
		socket, err := sockdiag.Connection(peer, n.gateway.Addr())
		if err != nil {
			return gateway.Client{}, false
		}
		var who mediate.Dialler
		if mediator != nil {
			who, own = mediator.Dialled(socket.Cookie)
		}
		if n.cgroup != nil {
			own = socket.Cgroup == n.cgroup.ID()
		}
		return gateway.Client(who), own
	})
	return n.gateway.Environ(env)
}

func (n *network) close() error {
	n.loading.Wait()
	if n.gateway != nil {
		n.gateway.Close()
	}
	if n.cgroup == nil {
		return nil
	}
	return n.cgroup.Close()
}
