package egress

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"agentsuite-provider/bpf"
	"agentsuite-provider/internal/refusal"
)

// Filter lets the cgroup's sockets connect by TCP to the allowed endpoints and
// answer inbound TCP. Every other connect or send fails with EPERM, except that
// the kernel does not tell an ICMPv6 ping socket that its packet was dropped.
// The filter lasts as long as the cgroup, whatever becomes of this process.
// Call it once; after an error, nothing may run in the cgroup.
//
// If denied is not nil, it receives each denial, from one goroutine at a time,
// until Close returns.
func (c *Cgroup) Filter(allow []netip.AddrPort, denied func(Denial)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return bpfRefusal("filter the cgroup", os.ErrClosed)
	}
	allowed, err := endpointMap(allow)
	if err != nil {
		return err
	}
	// The cgroup holds its programs, and they hold their maps.
	defer func() { _ = unix.Close(allowed) }()

	maps := bpf.Maps{Allowed: allowed}
	programs := []bpf.Program{maps.Connect4(), maps.Connect6(), maps.Packet()}
	if denied != nil {
		if c.watch, err = startWatch(denied); err != nil {
			return bpfRefusal("create the eBPF buffer for denials", err)
		}
		maps.Denials, maps.Lost = c.watch.ringFD, c.watch.lostFD
		programs = []bpf.Program{maps.Connect4Logged(), maps.Connect6Logged(), maps.PacketLogged(),
			maps.Send4Logged(), maps.Send6Logged()}
	}
	for _, program := range programs {
		if err := c.install(program); err != nil {
			return err
		}
	}
	return nil
}

// endpointMap returns a frozen map that was read back to hold exactly allow.
func endpointMap(allow []netip.AddrPort) (int, error) {
	keys := make([]bpf.Endpoint, len(allow))
	for i, endpoint := range allow {
		if !endpoint.Addr().Is4() {
			return -1, endpointRefusal(endpoint, "is not an IPv4 address")
		}
		keys[i] = bpf.Endpoint{Address: endpoint.Addr().As4(), Protocol: unix.IPPROTO_TCP}
		binary.BigEndian.PutUint16(keys[i].Port[:], endpoint.Port())
	}
	fd, err := createMap("allowed", mapShape{
		kind: unix.BPF_MAP_TYPE_HASH, keySize: uint32(unsafe.Sizeof(bpf.Endpoint{})), valueSize: 1,
		entries: uint32(max(len(keys), 1)), flags: unix.BPF_F_RDONLY_PROG,
	})
	if err != nil {
		return -1, bpfRefusal("create an eBPF map", err)
	}
	if err := seal(fd, keys); err != nil {
		_ = unix.Close(fd)
		return -1, bpfRefusal("fill the eBPF map of endpoints", err)
	}
	return fd, nil
}

func seal(fd int, keys []bpf.Endpoint) error {
	if len(keys) > 0 {
		if _, err := batch(unix.BPF_MAP_UPDATE_BATCH, fd, keys); err != nil {
			return err
		}
	}
	if err := freezeMap(fd); err != nil {
		return err
	}
	// With room to spare, one call reaches the end of the map, and says so with ENOENT.
	held := make([]bpf.Endpoint, len(keys)+1)
	count, err := batch(unix.BPF_MAP_LOOKUP_BATCH, fd, held)
	if err != nil && err != unix.ENOENT {
		return err
	}
	if !slices.Equal(keySet(held[:count]), keySet(keys)) {
		return errors.New("it reads back differently")
	}
	return nil
}

func keySet(keys []bpf.Endpoint) []uint64 {
	set := make([]uint64, len(keys))
	for i, key := range keys {
		set[i] = uint64(binary.BigEndian.Uint32(key.Address[:]))<<32 |
			uint64(binary.BigEndian.Uint16(key.Port[:]))<<16 | uint64(key.Protocol)
	}
	slices.Sort(set)
	return slices.Compact(set)
}

// install loads and attaches a program, and reads back what now runs at its hook.
func (c *Cgroup) install(program bpf.Program) error {
	fd, err := loadProgram(program)
	if err != nil {
		return bpfRefusal("load the eBPF program "+program.Name, err)
	}
	defer func() { _ = unix.Close(fd) }()
	id, err := programID(fd)
	if err != nil {
		return bpfRefusal("identify the eBPF program "+program.Name, err)
	}
	inherited, err := effectivePrograms(c.fd, program.Hook)
	if err != nil {
		return bpfRefusal("list the cgroup's eBPF programs", err)
	}
	err = attachProgram(c.fd, fd, program.Hook)
	if err == unix.EPERM && len(inherited) > 0 {
		return c.conflict(inherited[0], "allows no other at its hook", "attach it with BPF_F_ALLOW_MULTI")
	}
	if err != nil {
		return bpfRefusal("attach the eBPF program "+program.Name, err)
	}
	effective, err := effectivePrograms(c.fd, program.Hook)
	if err == nil && !slices.Contains(effective, id) {
		err = errors.New("it is not in effect")
	}
	if err != nil {
		return bpfRefusal("read back the eBPF program "+program.Name, err)
	}

	// An ancestor's programs run after ours. At a connect hook they may write
	// the address; at the others they can only deny, or redirect what we deny.
	if program.Hook == unix.BPF_CGROUP_INET4_CONNECT || program.Hook == unix.BPF_CGROUP_INET6_CONNECT {
		if i := slices.IndexFunc(effective, func(other uint32) bool { return other != id }); i >= 0 {
			return c.conflict(effective[i], "could rewrite a destination after it has been checked", "detach it")
		}
	}
	// Ours replaces one attached with BPF_F_ALLOW_OVERRIDE, and would lift the host's own limits.
	if i := slices.IndexFunc(inherited, func(other uint32) bool { return !slices.Contains(effective, other) }); i >= 0 {
		return c.conflict(inherited[i], "would stop applying to the command", "attach it with BPF_F_ALLOW_MULTI")
	}
	return nil
}

func (c *Cgroup) conflict(id uint32, effect, remedy string) error {
	return refusal.New(refusal.BPF,
		fmt.Sprintf("eBPF program %d, which applies to the cgroups in %q, %s", id, filepath.Dir(c.path), effect),
		remedy+" (`bpftool cgroup tree` shows where it is), or start from a cgroup that it does not cover")
}

func bpfRefusal(action string, err error) error {
	remedy := "use Linux 6.1 or later with CONFIG_BPF_SYSCALL and CONFIG_CGROUP_BPF"
	switch {
	case errors.Is(err, os.ErrPermission):
		remedy = "grant CAP_BPF, CAP_NET_ADMIN and CAP_PERFMON in the host's user namespace, and allow bpf(2) in any seccomp or LSM profile"
	case errors.Is(err, unix.ENOMEM):
		remedy = "raise the memory limit"
	case errors.Is(err, unix.EMFILE):
		remedy = "raise the limit on open files"
	}
	return refusal.New(refusal.BPF, fmt.Sprintf("cannot %s: %v", action, err), remedy)
}
