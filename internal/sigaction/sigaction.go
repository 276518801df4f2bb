// Package sigaction sets the signal dispositions that os/signal cannot.
package sigaction

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// action is the kernel's struct sigaction on amd64 and arm64.
type action struct {
	handler, flags, restorer, mask uint64
}

const (
	ignore  = 1          // SIG_IGN
	restart = 0x10000000 // SA_RESTART
)

// swap fails only for SIGKILL and SIGSTOP, which always have their default.
func swap(s syscall.Signal, next *action) (old action) {
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(s), uintptr(unsafe.Pointer(next)), uintptr(unsafe.Pointer(&old)), 8, 0, 0)
	return old
}

// Default gives a signal its default action until restore is called.
func Default(s syscall.Signal) (restore func()) {
	old := swap(s, &action{})
	return func() { swap(s, &old) }
}

// Ignore discards a signal from now on.
func Ignore(s syscall.Signal) { swap(s, &action{handler: ignore}) }

// Interrupting makes Go's handler for a signal end a blocked call with EINTR.
func Interrupting(s syscall.Signal) {
	handler := swap(s, nil)
	handler.flags &^= restart
	swap(s, &handler)
}
