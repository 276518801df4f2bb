// Package child forks a process that performs prepared lists of raw system
// calls, so that a launch pays for Go's start-up once.
//
// The child shares no memory with us. Steps are written to an arena that was
// mapped before the fork and are copied over a socket to the same addresses,
// so pointers between them hold. After Spawn the first child is init, and the
// steps go to the process that will become the command.
package child

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Process is the forked child. Signal and Kill are safe from any goroutine.
type Process struct {
	// PID is init's process id.
	PID int
	// SignalMask is the mask that we had, for the command to take back.
	SignalMask uint64

	arena      []byte
	sent, used int
	full       bool
	labels     []label
	setup      int

	mu      sync.Mutex
	control int
	reaped  bool
}

// Answer is the child's reply to Ask.
type Answer struct {
	// PID is the process that answered, as we number it.
	PID int
	// Saved is the result of the last step marked with Save.
	Saved int
}

// Group is the command's place in its process group, which is always a new one.
type Group uint8

// The places in a group.
const (
	// Leader leads it, and so cannot call setsid.
	Leader Group = iota
	// Member is in the group of a process that has ended.
	Member
	// Watched is in the group of a process that does nothing but stop when any
	// member wants the terminal. Status reports those stops as the command's.
	Watched
)

// hasLibc reports whether a C library or its loader has run in this process.
// The kernel keeps writing to their rseq area in a child.
func hasLibc() bool {
	const interpreterBase = 7 // AT_BASE
	vector, err := unix.Auxv()
	return linksC || err != nil || slices.ContainsFunc(vector, func(entry [2]uintptr) bool { return entry[0] == interpreterBase && entry[1] != 0 })
}

// Fork starts a child in new namespaces, and in a cgroup unless that is -1.
// A failure of the fork itself is a bare syscall.Errno.
func Fork(namespaces uint64, cgroup int, group Group) (*Process, error) {
	arena, err := unix.Mmap(-1, 0, arenaSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("map the launch steps: %w", err)
	}
	// A huge page would cost 2 MiB for a few steps. EINVAL means that there are none.
	_ = unix.Madvise(arena, unix.MADV_NOHUGEPAGE)
	var setup, control [2]int
	for _, pair := range []*[2]int{&setup, &control} {
		if *pair, err = unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0); err != nil {
			return nil, fmt.Errorf("make a socket pair: %w", err)
		}
		defer unix.Close(pair[1]) //nolint:errcheck // the child has its copy
	}
	if err := unix.SetsockoptInt(setup[0], unix.SOL_SOCKET, unix.SO_PASSCRED, 1); err != nil {
		return nil, fmt.Errorf("ask for the child's credentials: %w", err)
	}
	args := cloneArgs{flags: namespaces | unix.CLONE_CLEAR_SIGHAND, exitSignal: uint64(unix.SIGCHLD)}
	if cgroup >= 0 {
		args.flags, args.cgroup = args.flags|unix.CLONE_INTO_CGROUP, uint64(cgroup)
	}
	// No other fork may see, or disturb, which memory this one leaves out.
	syscall.ForkLock.Lock()
	defer syscall.ForkLock.Unlock()
	pid, mask, errno := fork(&args, uintptr(unix.Getpagesize()), links{
		arena: unsafe.Pointer(&arena[0]), setup: uintptr(setup[1]), control: uintptr(control[1]),
		parentEnds: [2]uintptr{uintptr(setup[0]), uintptr(control[0])}, sparing: !hasLibc(), group: group,
	})
	if errno != 0 {
		return nil, errno
	}
	return &Process{PID: int(pid), SignalMask: mask, arena: arena, setup: setup[0], control: control[0]}, nil
}

// Spawn queues the fork of the command. The child that was there becomes init.
func (p *Process) Spawn() { p.Call("fork the command", "", opSpawn) }

// Ask queues a step that Await waits for.
func (p *Process) Ask() { p.Call("report", "", opReport) }

// Send hands the queued steps to the child, without waiting for them.
func (p *Process) Send() error {
	if p.full {
		return fmt.Errorf("the launch needs more than %d MiB of steps", arenaSize>>20)
	}
	header := binary.NativeEndian.AppendUint64(nil, uint64(p.sent))
	header = binary.NativeEndian.AppendUint64(header, uint64(p.used))
	body := p.arena[p.sent:p.used]
	p.sent = p.used
	for len(header)+len(body) > 0 {
		n, err := unix.SendmsgBuffers(p.setup, [][]byte{header, body}, nil, nil, unix.MSG_NOSIGNAL)
		switch err {
		case nil:
			ofHeader := min(n, len(header))
			header, body = header[ofHeader:], body[n-ofHeader:]
		case unix.EINTR:
		case unix.EPIPE, unix.ECONNRESET:
			// The child has gone, and Await will say why.
			return nil
		default:
			return fmt.Errorf("send the launch steps: %w", err)
		}
	}
	return nil
}

// Await waits for the answer to the oldest Ask, or for a *StepError. It returns
// io.EOF once the child has executed a program or died.
func (p *Process) Await() (Answer, error) {
	var r reply
	creds := make([]byte, unix.CmsgSpace(unix.SizeofUcred))
	for {
		n, size, _, _, err := unix.Recvmsg(p.setup, unsafe.Slice((*byte)(unsafe.Pointer(&r)), unsafe.Sizeof(r)), creds, 0)
		switch {
		case err == unix.EINTR || err == unix.ECONNRESET:
			continue
		case err != nil:
			return Answer{}, fmt.Errorf("hear from the sandbox: %w", err)
		case n == 0:
			return Answer{}, io.EOF
		case r.errno != 0:
			l := p.labels[r.step]
			return Answer{}, &StepError{l.action, l.subject, syscall.Errno(r.errno)}
		}
		header, data, _, err := unix.ParseOneSocketControlMessage(creds[:size])
		if err != nil {
			return Answer{}, err
		}
		sender, err := unix.ParseUnixCredentials(&unix.SocketControlMessage{Header: header, Data: data})
		if err != nil {
			return Answer{}, err
		}
		return Answer{int(sender.Pid), int(r.saved)}, nil
	}
}

// Sync performs the queued steps and waits for them.
func (p *Process) Sync() (Answer, error) {
	p.Ask()
	if err := p.Send(); err != nil {
		return Answer{}, err
	}
	return p.Await()
}

// Started frees the steps, once the command runs.
func (p *Process) Started() {
	_ = unix.Munmap(p.arena)
	p.arena, p.labels = nil, nil
}

// Target is who gets a signal.
type Target int32

// The targets. Init reads them above the signal's number.
const (
	Command Target = iota << 8
	CommandsGroup
	Everyone
)

// Signal has init send a signal. Only init knows that an id is still the command's.
func (p *Process) Signal(signal syscall.Signal, to Target) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.reaped {
		// It fails only when init, and so the command, has gone.
		_ = unix.Send(p.control, binary.NativeEndian.AppendUint32(nil, uint32(signal)|uint32(to)), unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT)
	}
}

// AwaitInit waits until init is ready to supervise.
func (p *Process) AwaitInit() error {
	_, err := p.Status()
	return err
}

// Status waits for the command to stop or end. It returns io.EOF if init died first.
func (p *Process) Status() (syscall.WaitStatus, error) {
	var word [4]byte
	for {
		n, err := unix.Read(p.control, word[:])
		switch {
		case err == unix.EINTR || err == unix.ECONNRESET:
		case err != nil:
			return 0, err
		case n == 0:
			return 0, io.EOF
		default:
			return syscall.WaitStatus(binary.NativeEndian.Uint32(word[:])), nil
		}
	}
}

// Kill ends init, and so every process in the sandbox.
func (p *Process) Kill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.reaped && unix.Kill(p.PID, unix.SIGKILL) != nil {
		// Without CAP_KILL over another user, init still leaves at end-of-file.
		_ = unix.Shutdown(p.control, unix.SHUT_WR)
		_ = unix.Shutdown(p.setup, unix.SHUT_WR)
	}
}

// Close kills the sandbox and returns once its last process has gone.
func (p *Process) Close() error {
	p.Kill()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reaped {
		return nil
	}
	p.reaped = true
	err := errors.Join(unix.Close(p.setup), unix.Close(p.control))
	for {
		if _, waitErr := unix.Wait4(p.PID, nil, 0, nil); waitErr != unix.EINTR {
			return errors.Join(err, waitErr)
		}
	}
}
