package child

// This file and init.go are all the code that runs after the fork. The child has one thread
// and no Go runtime, so nothing here may allocate, grow the stack, store a
// pointer or panic.

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// record is one step as the child reads it.
type record struct {
	nr   uintptr
	args [6]uintptr
	// tolerate has bit N set if errno N is not a failure.
	tolerate uint64
	step     int32
	flags    uint32
}

const (
	flagSave    = 1 << iota // keep the result for Saved
	flagSurvive             // on failure, drop the rest of the batch and carry on
)

// Steps that are not system calls.
const (
	opData   = ^uintptr(iota) // args[0] bytes of data follow
	opReport                  // send a reply
	opSpawn                   // fork the command, and become its init
)

// reply is what the child sends: a failed step, or the answer to opReport.
type reply struct {
	step  int32
	errno uint32
	saved uintptr
}

// span locates a batch in the arena.
type span struct{ from, to uintptr }

type cloneArgs struct {
	flags, pidfd, childTID, parentTID, exitSignal, stack, stackSize, tls, setTID, setTIDSize, cgroup uint64
}

// links is what the child needs from its parent's memory.
type links struct {
	arena          unsafe.Pointer
	setup, control uintptr
	parentEnds     [2]uintptr
	// sparing leaves most of our memory out of the child.
	sparing bool
	group   Group
}

const (
	addressSpace = 1 << 48
	// stackReach is more than the linker lets a chain of nosplit frames use.
	stackReach = 2048
)

// fork returns the child's id and the signal mask that the command should get.
// The child starts with every signal blocked and no handler.
// With signals blocked and no stack check, nothing moves us to another thread.
//
//go:nosplit
//go:norace
func fork(args *cloneArgs, page uintptr, onStack links) (pid uintptr, mask uint64, errno syscall.Errno) {
	all, l := ^uint64(0), &onStack
	sys(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, uintptr(unsafe.Pointer(&all)), uintptr(unsafe.Pointer(&mask)), 8)
	// Each page that the child inherits costs us a fault and a TLB shootdown at
	// our next write to it. It needs only the executable, the arena and this
	// stack. Advice that fails costs time, or kills the child before its first step.
	var above uintptr
	if l.sparing {
		above = (uintptr(sys(unix.SYS_BRK, 0, 0, 0, 0)) + page - 1) &^ (page - 1)
		stack := (uintptr(unsafe.Pointer(&all)) - stackReach) &^ (page - 1)
		sys(unix.SYS_MADVISE, above, addressSpace, unix.MADV_DONTFORK, 0)
		sys(unix.SYS_MADVISE, stack, page+2*stackReach, unix.MADV_DOFORK, 0)
		sys(unix.SYS_MADVISE, uintptr(l.arena), arenaSize, unix.MADV_DOFORK, 0)
	}
	pid, _, errno = syscall.RawSyscall6(unix.SYS_CLONE3, uintptr(unsafe.Pointer(args)), unsafe.Sizeof(*args), 0, 0, 0, 0)
	if errno == 0 && pid == 0 {
		sys(unix.SYS_CLOSE, l.parentEnds[0], 0, 0, 0)
		sys(unix.SYS_CLOSE, l.parentEnds[1], 0, 0, 0)
		if command := obey(l); command != 0 {
			supervise(l, command)
		}
		sys(unix.SYS_EXIT_GROUP, 125, 0, 0, 0)
	}
	if l.sparing {
		sys(unix.SYS_MADVISE, above, addressSpace, unix.MADV_DOFORK, 0)
	}
	sys(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK, uintptr(unsafe.Pointer(&mask)), 0, 8)
	return pid, mask, errno
}

// sys returns -1 on any failure. It is nosplit throughout, so the addresses
// of stack variables that it is given stay valid.
//
//go:nosplit
//go:norace
func sys(nr, a, b, c, d uintptr) int {
	r, _, _ := syscall.RawSyscall6(nr, a, b, c, d, 0, 0)
	return int(r)
}

//go:nosplit
//go:norace
func receive(fd, address, size uintptr) bool {
	for size > 0 {
		n := sys(unix.SYS_READ, fd, address, size, 0)
		if n <= 0 {
			return false
		}
		address, size = address+uintptr(n), size-uintptr(n)
	}
	return true
}

// obey performs batches until one fails or the parent goes, and returns 0.
// After opSpawn the command carries on here, and init returns the command's id.
//
//go:nosplit
//go:norace
//go:nocheckptr
func obey(l *links) uintptr {
	var batch span
	var out reply
	for receive(l.setup, uintptr(unsafe.Pointer(&batch)), unsafe.Sizeof(batch)) &&
		receive(l.setup, uintptr(l.arena)+batch.from, batch.to-batch.from) {
		for at := batch.from; at < batch.to; at += unsafe.Sizeof(record{}) {
			r := (*record)(unsafe.Add(l.arena, at))
			if r.nr == opData {
				at += r.args[0]
				continue
			}
			for i := range r.args {
				if r.args[i] == Saved {
					r.args[i] = out.saved
				}
			}
			var result uintptr
			var errno syscall.Errno
			switch r.nr {
			case opReport:
			case opSpawn:
				result, _, errno = syscall.RawSyscall6(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0)
				if errno == 0 && result != 0 {
					return result
				}
			default:
				result, _, errno = syscall.RawSyscall6(r.nr, r.args[0], r.args[1], r.args[2], r.args[3], r.args[4], r.args[5])
			}
			if r.flags&flagSave != 0 {
				out.saved = result
			}
			failed := errno != 0 && r.tolerate>>errno&1 == 0
			if failed || r.nr == opReport {
				out.step, out.errno = r.step, uint32(errno)
				sys(unix.SYS_WRITE, l.setup, uintptr(unsafe.Pointer(&out)), unsafe.Sizeof(out), 0)
			}
			if failed {
				if r.flags&flagSurvive == 0 {
					return 0
				}
				break
			}
		}
	}
	return 0
}
