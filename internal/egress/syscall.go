package egress

import (
	"fmt"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"agentsuite-provider/bpf"
)

// This file holds the bpf(2) commands, each with its part of union bpf_attr.
// Pointers there are 64 bits wide, as Go's are on amd64 and arm64, and keeping
// them typed lets the runtime see them.

func call[Attr any](command uintptr, attr *Attr) (int, error) {
	for {
		result, _, errno := unix.Syscall(unix.SYS_BPF, command, uintptr(unsafe.Pointer(attr)), unsafe.Sizeof(*attr))
		switch {
		case errno == 0:
			return int(result), nil
		// The verifier gives up when a signal is pending, and the runtime sends many.
		case errno != unix.EAGAIN || command != unix.BPF_PROG_LOAD:
			return -1, errno
		}
	}
}

func objectName(name string) (padded [unix.BPF_OBJ_NAME_LEN]byte) {
	copy(padded[:len(padded)-1], name)
	return padded
}

type mapShape struct {
	kind, keySize, valueSize, entries, flags uint32
}

func createMap(name string, shape mapShape) (int, error) {
	return call(unix.BPF_MAP_CREATE, &struct {
		mapShape
		_    [2]uint32
		name [unix.BPF_OBJ_NAME_LEN]byte
	}{mapShape: shape, name: objectName(name)})
}

func freezeMap(fd int) error {
	_, err := call(unix.BPF_MAP_FREEZE, &struct{ fd uint32 }{uint32(fd)})
	return err
}

// batch updates or reads a map of endpoints, and returns how many it handled.
func batch(command uintptr, fd int, keys []bpf.Endpoint) (int, error) {
	attr := struct {
		from, next *uint64
		keys       *bpf.Endpoint
		values     *byte
		count, fd  uint32
	}{nil, new(uint64), &keys[0], &make([]byte, len(keys))[0], uint32(len(keys)), uint32(fd)}
	_, err := call(command, &attr)
	return int(attr.count), err
}

// readCounter returns the only element of an array.
func readCounter(fd int) (uint64, error) {
	attr := struct {
		fd, _ uint32
		key   *uint32
		value *uint64
	}{fd: uint32(fd), key: new(uint32), value: new(uint64)}
	_, err := call(unix.BPF_MAP_LOOKUP_ELEM, &attr)
	return *attr.value, err
}

func loadProgram(program bpf.Program) (int, error) {
	const instructionSize = 8
	attr := struct {
		kind, count           uint32
		instructions, licence *byte
		logLevel, logSize     uint32
		log                   *byte
		_                     [2]uint32
		name                  [unix.BPF_OBJ_NAME_LEN]byte
		_, hook               uint32
	}{
		kind: program.Type, hook: program.Hook, name: objectName(program.Name),
		count: uint32(len(program.Instructions) / instructionSize), instructions: &program.Instructions[0],
		// No helper that the programs call asks for a particular licence.
		licence: new(byte),
	}
	fd, err := call(unix.BPF_PROG_LOAD, &attr)
	if err != unix.EACCES && err != unix.EINVAL {
		return fd, err
	}
	// The verifier's log slows a load, so only a rejected program gets one.
	log := make([]byte, 64<<10)
	attr.logLevel, attr.logSize, attr.log = 1, uint32(len(log)), &log[0]
	if fd, err := call(unix.BPF_PROG_LOAD, &attr); err == nil {
		return fd, nil
	}
	if lines := strings.Split(strings.TrimSpace(unix.ByteSliceToString(log)), "\n"); len(lines) > 1 {
		// The last line is statistics.
		err = fmt.Errorf("%w (%s)", err, lines[len(lines)-2])
	}
	return -1, err
}

func programID(fd int) (uint32, error) {
	type info struct{ _, id uint32 }
	attr := struct {
		fd, size uint32
		info     *info
	}{uint32(fd), uint32(unsafe.Sizeof(info{})), new(info)}
	_, err := call(unix.BPF_OBJ_GET_INFO_BY_FD, &attr)
	return attr.info.id, err
}

// attachProgram attaches for the life of the cgroup; a bpf_link would detach
// when its descriptor closes. Without flags, no program can join this one on
// the cgroup or override it beneath.
func attachProgram(cgroup, program int, hook uint32) error {
	_, err := call(unix.BPF_PROG_ATTACH, &struct{ cgroup, program, hook, flags uint32 }{
		uint32(cgroup), uint32(program), hook, 0})
	return err
}

// effectivePrograms lists what the kernel runs at a cgroup's hook, inherited
// programs included.
func effectivePrograms(cgroup int, hook uint32) ([]uint32, error) {
	for room := uint32(8); ; {
		ids := make([]uint32, room)
		attr := struct {
			cgroup, hook, flags, _ uint32
			ids                    *uint32
			count, _               uint32
			// Later kernels write further results here, whatever size we state.
			_ [8]uint64
		}{cgroup: uint32(cgroup), hook: hook, flags: unix.BPF_F_QUERY_EFFECTIVE, ids: &ids[0], count: room}
		_, err := call(unix.BPF_PROG_QUERY, &attr)
		if err == nil {
			return ids[:attr.count], nil
		}
		if err != unix.ENOSPC {
			return nil, err
		}
		room = attr.count
	}
}
