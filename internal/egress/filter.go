package egress

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"agentsuite-provider/bpf"
	"agentsuite-provider/internal/refusal"
)

// compiled parses the filter's object file. The result is shared, so copy before changing it.
var compiled = sync.OnceValues(bpf.LoadFilter)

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
	spec, err := compiled()
	if err != nil {
		return bpfRefusal("parse the eBPF programs", err)
	}
	allowed, err := endpointMap(spec, allow)
	if err != nil {
		return err
	}
	// The cgroup holds its programs, and they hold their maps.
	defer func() { _ = allowed.Close() }()

	maps := map[string]*ebpf.Map{bpf.FilterMapAllowed: allowed}
	programs := []string{bpf.FilterProgConnect4, bpf.FilterProgConnect6, bpf.FilterProgPacket}
	if denied != nil {
		if c.watch, err = startWatch(spec, denied); err != nil {
			return bpfRefusal("create the eBPF buffer for denials", err)
		}
		maps[bpf.FilterMapDenials], maps[bpf.FilterMapLost] = c.watch.ring, c.watch.lost
		programs = []string{bpf.FilterProgConnect4Logged, bpf.FilterProgConnect6Logged, bpf.FilterProgPacketLogged,
			bpf.FilterProgSend4Logged, bpf.FilterProgSend6Logged}
	}
	for _, name := range programs {
		if err := c.install(spec.Programs[name], maps); err != nil {
			return err
		}
	}
	return nil
}

// newMap leaves out the map's types, which the kernel would have to load as BTF.
func newMap(spec ebpf.MapSpec) (*ebpf.Map, error) {
	spec.Key, spec.Value = nil, nil
	return ebpf.NewMap(&spec)
}

// endpointMap returns a frozen map that was read back to hold exactly allow.
func endpointMap(spec *ebpf.CollectionSpec, allow []netip.AddrPort) (*ebpf.Map, error) {
	keys := make([]bpf.FilterEndpoint, len(allow))
	for i, endpoint := range allow {
		if !endpoint.Addr().Is4() {
			return nil, endpointRefusal(endpoint, "is not an IPv4 address")
		}
		keys[i] = bpf.FilterEndpoint{Address: endpoint.Addr().As4(), Protocol: unix.IPPROTO_TCP}
		binary.BigEndian.PutUint16(keys[i].Port[:], endpoint.Port())
	}
	sized := *spec.Maps[bpf.FilterMapAllowed]
	sized.MaxEntries = uint32(max(len(keys), 1))
	allowed, err := newMap(sized)
	if err != nil {
		return nil, bpfRefusal("create an eBPF map", err)
	}
	if err := seal(allowed, keys); err != nil {
		_ = allowed.Close()
		return nil, bpfRefusal("fill the eBPF map of endpoints", err)
	}
	return allowed, nil
}

func seal(allowed *ebpf.Map, keys []bpf.FilterEndpoint) error {
	if len(keys) > 0 {
		if _, err := allowed.BatchUpdate(keys, make([]byte, len(keys)), nil); err != nil {
			return err
		}
	}
	if err := allowed.Freeze(); err != nil {
		return err
	}
	// With room to spare, one call reaches the end of the map, and says so with ErrKeyNotExist.
	held := make([]bpf.FilterEndpoint, len(keys)+1)
	count, err := allowed.BatchLookup(new(ebpf.MapBatchCursor), held, make([]byte, len(held)), nil)
	if err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
		return err
	}
	if !slices.Equal(keySet(held[:count]), keySet(keys)) {
		return errors.New("it reads back differently")
	}
	return nil
}

func keySet(keys []bpf.FilterEndpoint) []uint64 {
	set := make([]uint64, len(keys))
	for i, key := range keys {
		set[i] = uint64(binary.BigEndian.Uint32(key.Address[:]))<<32 |
			uint64(binary.BigEndian.Uint16(key.Port[:]))<<16 | uint64(key.Protocol)
	}
	slices.Sort(set)
	return slices.Compact(set)
}

// load links a program against the maps that it refers to.
func load(spec *ebpf.ProgramSpec, maps map[string]*ebpf.Map) (*ebpf.Program, error) {
	spec = spec.Copy()
	for i := range spec.Instructions {
		if instruction := &spec.Instructions[i]; instruction.IsLoadFromMap() {
			if err := instruction.AssociateMap(maps[instruction.Reference()]); err != nil {
				return nil, err
			}
		}
	}
	// The library would try again after any error. Only the verifier's need a second load, for its log.
	program, err := ebpf.NewProgramWithOptions(spec, ebpf.ProgramOptions{LogDisabled: true})
	if errors.Is(err, unix.EACCES) || errors.Is(err, unix.EINVAL) {
		return ebpf.NewProgram(spec)
	}
	return program, err
}

// install loads and attaches a program, and reads back what now runs at its hook.
func (c *Cgroup) install(spec *ebpf.ProgramSpec, maps map[string]*ebpf.Map) error {
	program, err := load(spec, maps)
	if err != nil {
		return bpfRefusal("load the eBPF program "+spec.Name, err)
	}
	defer func() { _ = program.Close() }()
	hook := spec.AttachType
	inherited, err := c.programs(hook, unix.BPF_F_QUERY_EFFECTIVE)
	if err != nil {
		return bpfRefusal("list the cgroup's eBPF programs", err)
	}
	// This lasts as long as the cgroup; a bpf_link would detach when its descriptor
	// closes. Without flags, no program can join this one on the cgroup or override it beneath.
	err = link.RawAttachProgram(link.RawAttachProgramOptions{Target: c.fd, Program: program, Attach: hook})
	if errors.Is(err, unix.EPERM) && len(inherited) > 0 {
		return c.conflict(inherited[0], "allows no other at its hook", "attach it with BPF_F_ALLOW_MULTI")
	}
	if err != nil {
		return bpfRefusal("attach the eBPF program "+spec.Name, err)
	}
	id, effective, err := c.readBack(hook)
	if err != nil {
		return bpfRefusal("read back the eBPF program "+spec.Name, err)
	}

	// An ancestor's programs run after ours. At a connect hook they may write
	// the address; at the others they can only deny, or redirect what we deny.
	if hook == ebpf.AttachCGroupInet4Connect || hook == ebpf.AttachCGroupInet6Connect {
		if i := slices.IndexFunc(effective, func(other ebpf.ProgramID) bool { return other != id }); i >= 0 {
			return c.conflict(effective[i], "could rewrite a destination after it has been checked", "detach it")
		}
	}
	// Ours replaces one attached with BPF_F_ALLOW_OVERRIDE, and would lift the host's own limits.
	if i := slices.IndexFunc(inherited, func(other ebpf.ProgramID) bool { return !slices.Contains(effective, other) }); i >= 0 {
		return c.conflict(inherited[i], "would stop applying to the command", "attach it with BPF_F_ALLOW_MULTI")
	}
	return nil
}

// readBack returns the one program that is attached to the cgroup itself, and all
// that run at the hook. Program.Info would give its number too, but dumps the
// program and loads another as a probe.
func (c *Cgroup) readBack(hook ebpf.AttachType) (own ebpf.ProgramID, effective []ebpf.ProgramID, err error) {
	attached, err := c.programs(hook, 0)
	if err != nil {
		return 0, nil, err
	}
	if effective, err = c.programs(hook, unix.BPF_F_QUERY_EFFECTIVE); err != nil {
		return 0, nil, err
	}
	if len(attached) != 1 || !slices.Contains(effective, attached[0]) {
		return 0, nil, errors.New("it is not in effect")
	}
	return attached[0], effective, nil
}

func (c *Cgroup) programs(hook ebpf.AttachType, flags uint32) ([]ebpf.ProgramID, error) {
	result, err := link.QueryPrograms(link.QueryOptions{Target: c.fd, Attach: hook, QueryFlags: flags})
	if err != nil {
		return nil, err
	}
	ids := make([]ebpf.ProgramID, len(result.Programs))
	for i, program := range result.Programs {
		ids[i] = program.ID
	}
	return ids, nil
}

func (c *Cgroup) conflict(id ebpf.ProgramID, effect, remedy string) error {
	return refusal.New(refusal.BPF,
		fmt.Sprintf("eBPF program %d, which applies to the cgroups in %q, %s", id, filepath.Dir(c.path), effect),
		remedy+" (`bpftool cgroup tree` shows where it is), or start from a cgroup that it does not cover")
}

func bpfRefusal(action string, err error) error {
	remedy := "use Linux 6.1 or later with CONFIG_BPF_SYSCALL and CONFIG_CGROUP_BPF"
	// The library blames RLIMIT_MEMLOCK, which has not applied since Linux 5.11.
	if errors.Is(err, unix.EPERM) {
		err = unix.EPERM
	}
	switch {
	case errors.Is(err, ebpf.ErrNotSupported):
		// After a failure the library probes, and takes a probe that hit a limit for an old kernel.
		remedy += ", or raise the limits on memory and open files"
	case errors.Is(err, os.ErrPermission):
		remedy = "grant CAP_BPF, CAP_NET_ADMIN and CAP_PERFMON in the host's user namespace, and allow bpf(2) in any seccomp or LSM profile"
	case errors.Is(err, unix.ENOMEM):
		remedy = "raise the memory limit"
	case errors.Is(err, unix.EMFILE):
		remedy = "raise the limit on open files"
	}
	return refusal.New(refusal.BPF, fmt.Sprintf("cannot %s: %v", action, err), remedy)
}
