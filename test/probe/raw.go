package main

import (
	"encoding/binary"
	"fmt"
	"runtime"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

func init() {
	operations["sys"] = rawCall
	// sysfd is sys for a call that makes a descriptor, which it closes again.
	operations["sysfd"] = func(a []string) (string, error) {
		fd, err := rawCall(a)
		if err == nil {
			check(unix.Close(number(fd)))
		}
		return "", err
	}
}

// rawCall is "sys NR ARG…". An argument is a number or a pointer: "s:TEXT" to
// those bytes and a NUL, "o:SIZE" to a buffer whose content is reported after
// the result, "v:TEXT" to struct xattr_args or struct iovec (address, length),
// "b:" to the buffer that flip rewrites.
func rawCall(args []string) (string, error) {
	var (
		regs [6]uintptr
		out  []byte
		pins runtime.Pinner
	)
	defer pins.Unpin()
	address := func(b []byte) uintptr {
		pins.Pin(&b[0])
		return uintptr(unsafe.Pointer(&b[0]))
	}
	for i, arg := range args[1:] {
		switch kind, text, _ := strings.Cut(arg, ":"); kind {
		case "s":
			regs[i] = address([]byte(text + "\x00"))
		case "o":
			out = make([]byte, number(text))
			regs[i] = address(out)
		case "b":
			regs[i] = address(flipped[:])
		case "v":
			vector := binary.NativeEndian.AppendUint64(nil, uint64(address([]byte(text+"\x00"))))
			regs[i] = address(binary.NativeEndian.AppendUint64(vector, uint64(len(text))))
		default:
			regs[i] = uintptr(number(arg))
		}
	}
	result, _, errno := unix.Syscall6(uintptr(number(args[0])), regs[0], regs[1], regs[2], regs[3], regs[4], regs[5])
	if out != nil {
		return fmt.Sprintf("%d %s", int(result), out), asError(errno)
	}
	return counted(int(result), asError(errno))
}
