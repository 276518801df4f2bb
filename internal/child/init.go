package child

// This file runs after the fork, under the rules at the top of fork.go.

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// supervise is init. It says that it is ready, and then reaps, relays signals,
// and reports each stop and the end of the command. It returns when the command
// ends or the parent goes; the kernel then kills all that is left in the PID
// namespace.
//
//go:nosplit
//go:norace
func supervise(l *links, command uintptr) {
	sys(unix.SYS_MUNMAP, uintptr(l.arena), arenaSize, 0, 0)
	if sys(unix.SYS_CLOSE_RANGE, 0, l.control-1, 0, 0) < 0 || sys(unix.SYS_CLOSE_RANGE, l.control+1, 1<<31, 0, 0) < 0 {
		return
	}
	group := makeGroup(l, command)
	sigchld := uint64(1) << (unix.SIGCHLD - 1)
	deaths := sys(unix.SYS_SIGNALFD4, ^uintptr(0), uintptr(unsafe.Pointer(&sigchld)), 8, 0)
	if group == 0 || deaths < 0 || !tell(l, 0) {
		return
	}
	fds := [2]unix.PollFd{{Fd: int32(l.control), Events: unix.POLLIN}, {Fd: int32(deaths), Events: unix.POLLIN}}
	var info [128]byte
	for sys(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&fds)), 2, 0, 0) > 0 {
		if fds[0].Revents != 0 && !relay(l, command, group) {
			return
		}
		if fds[1].Revents != 0 {
			sys(unix.SYS_READ, uintptr(deaths), uintptr(unsafe.Pointer(&info)), unsafe.Sizeof(info), 0)
			if !reap(l, command, group) {
				return
			}
		}
	}
}

// makeGroup takes the command out of our parent's process group, where it could
// signal the parent and would see its group as 0. Init cannot join the new one:
// a PID namespace whose init holds another id never ends.
//
//go:nosplit
//go:norace
func makeGroup(l *links, command uintptr) uintptr {
	leader := int(command)
	if l.group != Leader {
		leader = sys(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0)
	}
	if leader == 0 {
		if l.group == Watched {
			mask := ^uint64(1<<(unix.SIGTTIN-1) | 1<<(unix.SIGTTOU-1))
			sys(unix.SYS_CLOSE, l.control, 0, 0, 0)
			for {
				sys(unix.SYS_RT_SIGSUSPEND, uintptr(unsafe.Pointer(&mask)), 8, 0, 0)
			}
		}
		sys(unix.SYS_EXIT_GROUP, 0, 0, 0, 0)
	}
	if leader < 0 || sys(unix.SYS_SETPGID, uintptr(leader), uintptr(leader), 0, 0) < 0 || sys(unix.SYS_SETPGID, command, uintptr(leader), 0, 0) < 0 {
		return 0
	}
	return uintptr(leader)
}

// relay sends one signal for the parent, and reports whether that is still there.
//
//go:nosplit
//go:norace
func relay(l *links, command, group uintptr) bool {
	var order Target
	if !receive(l.control, uintptr(unsafe.Pointer(&order)), 4) {
		return false
	}
	signal := uintptr(order & 0xff)
	switch order &^ 0xff {
	case Everyone:
		command = ^uintptr(0)
	case CommandsGroup:
		sys(unix.SYS_KILL, -group, signal, 0, 0)
		if uintptr(sys(unix.SYS_GETPGID, command, 0, 0, 0)) == group {
			return true
		}
	}
	sys(unix.SYS_KILL, command, signal, 0, 0)
	return true
}

// reap reports whether the command lives on.
//
//go:nosplit
//go:norace
func reap(l *links, command, group uintptr) bool {
	for {
		var status int32
		pid := sys(unix.SYS_WAIT4, ^uintptr(0), uintptr(unsafe.Pointer(&status)), unix.WNOHANG|unix.WUNTRACED|unix.WALL, 0)
		stopped, signal := status&0xff == 0x7f, syscall.Signal(status>>8&0xff)
		wantsTerminal := stopped && (signal == unix.SIGTTIN || signal == unix.SIGTTOU)
		switch {
		case pid <= 0:
			return true
		case uintptr(pid) != command:
			if uintptr(pid) == group && wantsTerminal {
				tell(l, status)
			}
		case !stopped:
			tell(l, status)
			return false
		case sys(unix.SYS_PTRACE, unix.PTRACE_DETACH, command, 0, uintptr(signal)) == 0:
			// It had made init its tracer, and would stop at every signal.
		case wantsTerminal && l.group == Watched && uintptr(sys(unix.SYS_GETPGID, command, 0, 0, 0)) == group:
			// The group's leader reports that stop.
		default:
			tell(l, status)
		}
	}
}

// tell never blocks on the parent, so that init always sees it go.
//
//go:nosplit
//go:norace
func tell(l *links, status int32) bool {
	return sys(unix.SYS_SENDTO, l.control, uintptr(unsafe.Pointer(&status)), 4, unix.MSG_DONTWAIT) == 4
}
