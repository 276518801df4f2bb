package mediate

import (
	"bytes"
	"slices"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// args are a call's arguments, which the caller can no longer change.
type args [6]uint64

// call is one trapped call.
type call struct {
	*worker
	notification
	entry *entry
	// value is the result of a call that succeeds.
	value int64
	self  *thread
	// open are our descriptors, which close when the call ends.
	open []int
	// links counts the symlinks of the current look-up.
	links int
	scope scope
}

func (c *call) keep(fd int, err error) (int, error) {
	if err == nil {
		c.open = append(c.open, fd)
	}
	return fd, err
}

// drop closes a descriptor early, so that a long look-up holds few.
func (c *call) drop(fd int) {
	if i := slices.Index(c.open, fd); i >= 0 {
		c.open = slices.Delete(c.open, i, i+1)
		_ = unix.Close(fd)
	}
}

func (c *call) closeAll() {
	for _, fd := range c.open {
		_ = unix.Close(fd)
	}
	c.open = c.open[:0]
}

// read copies the caller's memory. Its thread id is its own only while it
// waits, so that is checked afterwards.
func (c *call) read(address uint64, into []byte) error {
	if len(into) == 0 {
		return nil
	}
	local := []unix.Iovec{{Base: &into[0], Len: uint64(len(into))}}
	n, err := unix.ProcessVMReadv(int(c.tid), local, []unix.RemoteIovec{{Base: uintptr(address), Len: len(into)}}, 0)
	switch {
	case err != nil:
		return err
	case n < len(into):
		return unix.EFAULT
	case !c.waiting(c.id):
		return unix.ESRCH
	}
	return nil
}

// readValue copies a pointer-free value.
func readValue[T any](c *call, address uint64, value *T) error {
	return c.read(address, unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value)))
}

// text copies a string of less than PATH_MAX bytes, never reading past the
// page in which it ends.
func (c *call) text(address uint64) (string, error) {
	const page, usual = 4096, 256
	for have := 0; have < len(c.buffer); {
		at := address + uint64(have)
		part := c.buffer[have:min(have+int(page-at%page), max(4*have, usual), len(c.buffer))]
		if err := c.read(at, part); err != nil {
			return "", err
		}
		if end := bytes.IndexByte(part, 0); end >= 0 {
			return string(c.buffer[:have+end]), nil
		}
		have += len(part)
	}
	return "", unix.ENAMETOOLONG
}

// thread holds descriptors that stay with one thread, though its id is reused.
type thread struct {
	tid              uint32
	dir, status, pid int
}

// threadCache spares the opening of those for the latest callers.
type threadCache []*thread

func (t *thread) close() {
	for _, fd := range [...]int{t.dir, t.status, t.pid} {
		if fd >= 0 {
			_ = unix.Close(fd)
		}
	}
}

func (cache *threadCache) clear() {
	for _, t := range *cache {
		t.close()
	}
	*cache = nil
}

// withThread runs use on the caller's descriptors, and once more on new ones if
// the cached ones turn out to be those of a thread that has gone.
func (c *call) withThread(use func(*thread) error) error {
	if c.self != nil {
		return use(c.self)
	}
	tid := c.tid
	if i := slices.IndexFunc(c.threads, func(t *thread) bool { return t.tid == tid }); i >= 0 {
		if err := use(c.threads[i]); err != unix.ESRCH && err != unix.ENOENT {
			return err
		}
		c.threads[i].close()
		c.threads = slices.Delete(c.threads, i, i+1)
	}
	t, err := c.openThread()
	if err != nil {
		return err
	}
	if len(c.threads) == 4 {
		c.threads[0].close()
		c.threads = slices.Delete(c.threads, 0, 1)
	}
	c.threads, c.self = append(c.threads, t), t
	return use(t)
}

// pidfdThread is PIDFD_THREAD, from Linux 6.9.
const pidfdThread = unix.O_EXCL

func (c *call) openThread() (*thread, error) {
	t := &thread{tid: c.tid, status: -1, pid: -1}
	var err error
	if t.dir, err = unix.Open("/proc/"+strconv.Itoa(int(t.tid)), unix.O_PATH|unix.O_CLOEXEC, 0); err != nil {
		return nil, err
	}
	if t.status, err = unix.Openat(t.dir, "status", unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
		t.pid, err = unix.PidfdOpen(int(t.tid), pidfdThread)
	}
	if err == unix.EINVAL {
		var s status
		if s, err = t.readStatus(c.buffer[:]); err == nil {
			t.pid, err = unix.PidfdOpen(int(s.number("Tgid", 10)), 0)
		}
	}
	if err == nil && !c.waiting(c.id) {
		err = unix.ESRCH
	}
	if err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

// status is the text of /proc/TID/status.
type status []byte

func (t *thread) readStatus(buffer []byte) (status, error) {
	for {
		n, err := unix.Pread(t.status, buffer, 0)
		if n < len(buffer) {
			return buffer[:max(n, 0)], err
		}
		// A user with many groups has a long one.
		buffer = make([]byte, 4*len(buffer))
	}
}

// field returns a line's value. The kernel escapes newlines in the one line
// that the command chooses, its name.
func (s status) field(name string) []byte {
	_, rest, _ := bytes.Cut(s, []byte("\n"+name+":\t"))
	value, _, _ := bytes.Cut(rest, []byte("\n"))
	return value
}

func (s status) number(name string, base int) uint64 {
	n, _ := strconv.ParseUint(string(s.field(name)), base, 64)
	return n
}

// inner returns the last id of a line like NSpid: the one inside the sandbox.
func (s status) inner(name string) string {
	value := s.field(name)
	return string(value[bytes.LastIndexByte(value, '\t')+1:])
}

// status is valid until the next string is copied.
func (c *call) status() (s status, err error) {
	err = c.withThread(func(t *thread) error {
		s, err = t.readStatus(c.buffer[:])
		return err
	})
	return s, err
}

// descriptor returns the caller's own open file, or its working directory.
func (c *call) descriptor(number uint64) (fd int, err error) {
	err = c.withThread(func(t *thread) error {
		if int32(number) == unix.AT_FDCWD {
			fd, err = unix.Openat(t.dir, "cwd", unix.O_PATH|unix.O_CLOEXEC, 0)
		} else {
			fd, err = unix.PidfdGetfd(t.pid, int(int32(number)), 0)
		}
		return err
	})
	return c.keep(fd, err)
}

// file is descriptor for the calls that take no AT_FDCWD.
func (c *call) file(number uint64) (int, error) {
	if int32(number) < 0 {
		return -1, unix.EBADF
	}
	return c.descriptor(number)
}

// takeUmask makes the caller's umask this thread's. The kernel applies it, or
// the directory's default ACL instead.
func (c *call) takeUmask() error {
	s, err := c.status()
	if mask := int(s.number("Umask", 8)); err == nil && mask != c.umask {
		c.umask = mask
		unix.Umask(mask)
	}
	return err
}

// limit returns one of the caller's soft limits.
func (c *call) limit(resource int) uint64 {
	limit := unix.Rlimit{Cur: unix.RLIM_INFINITY}
	_ = unix.Prlimit(int(c.tid), resource, nil, &limit)
	return limit.Cur
}

// hasRoom reports whether the caller can take another descriptor. The highest
// one is nearly always free.
func (c *call) hasRoom() bool {
	for number := min(c.limit(unix.RLIMIT_NOFILE), 1<<30); number > 0; number-- {
		fd, err := c.descriptor(number - 1)
		if err != nil {
			return true
		}
		c.drop(fd)
	}
	return false
}
