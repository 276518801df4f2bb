package conformance

import (
	"encoding/binary"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"agentsuite-provider/test/harness"
)

// The probe's spellings of system call arguments.
func num(n int) string       { return strconv.Itoa(n) }
func str(text string) string { return "s:" + text }
func vec(text string) string { return "v:" + text }
func out(size int) string    { return "o:" + num(size) }

const (
	cwd  = "-100" // AT_FDCWD
	null = "0"
	// highBits fills the half of a register that the kernel ignores for an int,
	// and that a careless seccomp filter does not.
	highBits = 1 << 32
)

// pack lays out fields of one size, as in a C struct.
func pack[T uint16 | uint32 | uint64](fields ...T) string {
	bytes, _ := binary.Append(nil, binary.NativeEndian, fields) // Fixed-size values cannot fail.
	return string(bytes)
}

func sys(nr int, args ...string) []string { return append([]string{"sys", num(nr)}, args...) }

// calls is a sequence of operations in a probe that stops at its first failure.
type calls struct {
	probe  *harness.Session
	errno  unix.Errno
	opened []string
}

// try runs script, closes what it opened, and returns its first failure.
func try(probe *harness.Session, script func(*calls)) unix.Errno {
	c := &calls{probe: probe}
	script(c)
	for _, fd := range c.opened {
		probe.Must(sys(unix.SYS_CLOSE, fd)...)
	}
	return c.errno
}

func (c *calls) do(words ...string) string {
	if c.errno != 0 {
		return "-1"
	}
	result := c.probe.Do(words...)
	c.errno = result.Errno
	return result.Value
}

func (c *calls) sys(nr int, args ...string) string { return c.do(sys(nr, args...)...) }

// fetch makes a call with an out buffer, and returns that buffer.
func (c *calls) fetch(nr int, args ...string) string {
	_, buffer, _ := strings.Cut(c.sys(nr, args...), " ")
	return buffer
}

// keep notes the descriptor that the last operation made.
func (c *calls) keep(fd string) string {
	if c.errno == 0 {
		c.opened = append(c.opened, fd)
	}
	return fd
}

func (c *calls) open(path string, flags int) string { return c.keep(c.do("open", path, num(flags))) }

func (c *calls) socket(family, kind, protocol int) string {
	return c.keep(c.sys(unix.SYS_SOCKET, num(family), num(kind), num(protocol)))
}

// pair returns the two descriptors that pipe2 or socketpair stores.
func (c *calls) pair(nr int, args ...string) (first, second string) {
	fds := []byte(c.fetch(nr, args...))
	if c.errno != 0 {
		return "-1", "-1"
	}
	return c.keep(num(int(binary.NativeEndian.Uint32(fds)))), c.keep(num(int(binary.NativeEndian.Uint32(fds[4:]))))
}

// receive reads what is waiting on a descriptor.
func (c *calls) receive(fd string) string {
	return strings.TrimRight(c.fetch(unix.SYS_READ, fd, out(64), "64"), "\x00")
}

func (c *calls) send(fd, text string) { c.sys(unix.SYS_WRITE, fd, str(text), num(len(text))) }

// unsupported reports whether an unconfined call failed because this kernel or
// filesystem lacks the feature.
func unsupported(errno unix.Errno) bool {
	return slices.Contains([]unix.Errno{
		unix.ENOSYS, unix.EOPNOTSUPP, unix.ENOTTY, unix.EINVAL,
		unix.EAFNOSUPPORT, unix.EPROTONOSUPPORT, unix.ESOCKTNOSUPPORT, unix.ENOPROTOOPT,
	}, errno)
}

// callList spells system call numbers for the probe's filters.
func callList(numbers ...int) string {
	var words []string
	for _, nr := range numbers {
		words = append(words, num(nr))
	}
	return strings.Join(words, ",")
}
