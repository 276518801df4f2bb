package main

import (
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// These make the host look different to the program that the probe then starts.
// CALLS is a list of system call numbers, with commas.
func init() {
	// fail ERRNO CALLS makes the calls fail.
	operations["fail"] = func(a []string) (string, error) {
		return counted(filter(a[1], unix.SECCOMP_RET_ERRNO|uint32(number(a[0])), 0))
	}
	// listener installs a seccomp listener that is never asked anything.
	operations["listener"] = func([]string) (string, error) {
		return counted(filter("", 0, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER))
	}
}

func filter(calls string, action uint32, flags uintptr) (int, error) {
	program := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}}
	for call := range strings.FieldsFuncSeq(calls, func(r rune) bool { return r == ',' }) {
		program = append(program,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ, K: uint32(number(call)), Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET, K: action})
	}
	program = append(program, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW})
	check(unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	header := unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&header)))
	return int(fd), asError(errno)
}
