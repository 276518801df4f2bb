package mediate

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// notification is struct seccomp_notif.
type notification struct {
	id      uint64
	tid     uint32
	_       uint32
	nr      int32
	_       uint32
	_       uint64
	rawArgs args
}

// response is struct seccomp_notif_resp.
type response struct {
	id    uint64
	value int64
	errno int32
	flags uint32
}

// addition is struct seccomp_notif_addfd.
type addition struct {
	id                        uint64
	flags, fd, newFD, fdFlags uint32
}

// worker is a thread with the command's credentials. One at a time receives
// calls and handles them inline, which is twice as fast as handing them over.
// One that blocks is relieved by the watchdog, and ends after its call.
type worker struct {
	*Mediator
	threadID int
	// state is odd during a call, and changes with every call.
	state atomic.Uint64
	// callID and caller name the call in hand.
	callID atomic.Uint64
	caller atomic.Uint32
	// abort is set once a signal should end that call.
	abort   atomic.Bool
	done    chan struct{}
	threads threadCache
	umask   int
	buffer  [unix.PathMax]byte
}

const relieved = ^uint64(0)

// onThread runs f on a thread that has the command's credentials, its own
// umask and working directory, and no other use afterwards.
func (m *Mediator) onThread(f func()) error {
	ready := make(chan error, 1)
	var run func(locked chan struct{})
	run = func(locked chan struct{}) {
		runtime.LockOSThread()
		close(locked)
		if unix.Gettid() == os.Getpid() {
			// The main thread stands for the process, and cannot end.
			other := make(chan struct{})
			go run(other)
			<-other
			runtime.UnlockOSThread()
			return
		}
		err := errors.Join(unix.Unshare(unix.CLONE_FS), m.Become())
		if err == nil {
			err = keepPtrace(true)
		}
		if ready <- err; err == nil {
			f()
		}
	}
	go run(make(chan struct{}))
	if err := <-ready; err != nil {
		return fmt.Errorf("take the command's credentials: %w", err)
	}
	return nil
}

// keepPtrace drops every effective capability but, if asked, the one that
// reading another user's arguments takes. It bears only on /proc.
func keepPtrace(keep bool) error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	sets[0].Effective, sets[1].Effective = 0, 0
	if keep {
		sets[0].Effective = sets[0].Permitted & (1 << unix.CAP_SYS_PTRACE)
	}
	return unix.Capset(&header, &sets[0])
}

func (m *Mediator) startWorker() error {
	w := &worker{Mediator: m, done: make(chan struct{}), umask: -1}
	return m.onThread(func() {
		w.threadID = unix.Gettid()
		m.dog.leader.Store(w)
		defer close(w.done)
		defer w.threads.clear()
		if err := w.serve(); err != nil {
			m.failed(fmt.Errorf("the mediator failed: %w", err))
		}
	})
}

func (w *worker) serve() error {
	c := &call{worker: w}
	for {
		c.notification = notification{}
		switch _, err := w.ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&c.notification)); err {
		case nil:
		case unix.EINTR:
			continue
		case unix.ENOENT:
			// The caller has gone; perhaps all have.
			fds := []unix.PollFd{{Fd: int32(w.listener)}}
			if n, _ := unix.Poll(fds, 0); n > 0 {
				return nil
			}
			continue
		default:
			return err
		}
		w.callID.Store(c.id)
		w.caller.Store(c.tid)
		busy := w.state.Add(1)
		w.dog.rouse()
		if err := c.handle(); err != nil && err != unix.ENOENT {
			return err
		}
		if !w.state.CompareAndSwap(busy, busy+1) {
			return nil
		}
	}
}

func (m *Mediator) ioctl(request uintptr, arg unsafe.Pointer) (int, error) {
	r, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(m.listener), request, uintptr(arg))
	if errno != 0 {
		return 0, errno
	}
	return int(r), nil
}

// quick is ioctl for the requests that never sleep.
func (m *Mediator) quick(request uintptr, arg unsafe.Pointer) error {
	for {
		switch _, _, errno := unix.RawSyscall(unix.SYS_IOCTL, uintptr(m.listener), request, uintptr(arg)); errno {
		case 0:
			return nil
		case unix.EINTR:
		default:
			return errno
		}
	}
}

// waiting reports whether a call's thread still waits for its answer.
func (m *Mediator) waiting(id uint64) bool {
	return m.quick(unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&id)) == nil
}

// errContinue is a handler's outcome other than success or an errno.
var errContinue = errors.New("let the kernel judge the call")

// handle decides one call and answers it.
func (c *call) handle() error {
	c.entry, c.value, c.links, c.scope, c.self = c.table[c.nr], 0, 0, scope{}, nil
	defer c.closeAll()
	a := c.rawArgs
	if c.entry.modern != nil {
		a = c.entry.modern(a)
	}
	err := c.entry.handle(c, a)
	answer := response{id: c.id, value: c.value}
	errno, isErrno := errors.AsType[unix.Errno](err)
	switch {
	case err == nil:
	case err == errContinue, c.entry.kind == fileCall && !c.Layout.Mediated:
		answer.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
	case isErrno:
		answer.errno = -int32(errno)
	default:
		return err
	}
	// Our copy of a socket or file must not outlive the command's.
	c.closeAll()
	return c.quick(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&answer))
}

// give makes one of our descriptors the call's result. Answering in the same
// request would be quicker, but the command would run on while our copy keeps
// its locks alive and its new programs busy (ETXTBSY).
func (c *call) give(fd int, closeOnExec bool) error {
	add := addition{id: c.id, fd: uint32(fd)}
	if closeOnExec {
		add.fdFlags = unix.O_CLOEXEC
	}
	for {
		// The call has taken effect, so it is past aborting.
		if number, err := c.ioctl(unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(&add)); err != unix.EINTR {
			c.value = int64(number)
			return err
		}
	}
}
