package main

import (
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

func int80(nr, a, b, c uintptr) int32

// sys32 NR ARG… makes a call through the i386 ABI. One argument may be "s:TEXT".
func init() {
	operations["sys32"] = func(a []string) (string, error) {
		low := must(unix.Mmap(-1, 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_32BIT))
		var regs [4]uintptr
		for i, arg := range a {
			if text, ok := strings.CutPrefix(arg, "s:"); ok {
				copy(low, text)
				regs[i] = uintptr(unsafe.Pointer(&low[0]))
			} else {
				regs[i] = uintptr(number(arg))
			}
		}
		result := int(int80(regs[0], regs[1], regs[2], regs[3]))
		return counted(result, asError(unix.Errno(max(-result, 0))))
	}
}
