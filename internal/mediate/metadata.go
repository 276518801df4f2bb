package mediate

import (
	"encoding/binary"
	"unsafe"

	"agentsuite-provider/internal/fsdeny"

	"golang.org/x/sys/unix"
)

// The calls that change a file without opening it. Landlock sees none of them
// on every kernel, so under named paths they are never continued.

// alterAt resolves and checks the file that a call changes.
func (c *call) alterAt(dirfd, address, flags uint64) (int, error) {
	if uint32(flags)&^(unix.AT_SYMLINK_NOFOLLOW|unix.AT_EMPTY_PATH) != 0 {
		return -1, unix.EINVAL
	}
	name, err := c.text(address)
	if err != nil {
		return -1, err
	}
	var p place
	if name == "" && flags&unix.AT_EMPTY_PATH != 0 {
		p.fd, err = c.descriptor(dirfd)
	} else {
		p, err = c.locateName(dirfd, name)
	}
	if err != nil {
		return -1, err
	}
	fd, p, err := c.object(p, flags&unix.AT_SYMLINK_NOFOLLOW == 0)
	if err != nil {
		return -1, err
	}
	return fd, c.check(p, alter)
}

// alterOpen is alterAt for the caller's own open file.
func (c *call) alterOpen(number uint64) (int, error) {
	fd, err := c.file(number)
	if err != nil {
		return -1, err
	}
	return fd, c.check(place{fd: fd}, alter)
}

// onFile is a handler that performs a change on the file that locate finds.
func onFile(locate func(*call, args) (int, error), perform func(c *call, fd int, a args) error) func(*call, args) error {
	return func(c *call, a args) error {
		fd, err := locate(c, a)
		if err != nil {
			return err
		}
		return perform(c, fd, a)
	}
}

func byDescriptor(c *call, a args) (int, error) { return c.alterOpen(a[0]) }
func byPath(c *call, a args) (int, error)       { return c.alterAt(fdcwd, a[0], 0) }
func byLink(c *call, a args) (int, error)       { return c.alterAt(fdcwd, a[0], unix.AT_SYMLINK_NOFOLLOW) }

// byPathAt is for the *at calls, given which argument holds their flags.
func byPathAt(flags int) func(*call, args) (int, error) {
	return func(c *call, a args) (int, error) { return c.alterAt(a[0], a[1], a[flags]) }
}

func fchmod(_ *call, fd int, a args) error { return unix.Fchmod(fd, uint32(a[1])) }

func fchmodat(_ *call, fd int, a args) error {
	// Before Linux 6.6 this would change a symlink's mode.
	if a[3]&unix.AT_SYMLINK_NOFOLLOW != 0 {
		if inode, _ := fsdeny.Stat(fd, ""); inode.Is(unix.S_IFLNK) {
			return unix.EOPNOTSUPP
		}
	}
	return unix.Chmod(procPath(fd), uint32(a[2]))
}

func fchown(_ *call, fd int, a args) error { return unix.Fchown(fd, int(a[1]), int(a[2])) }

func fchownat(_ *call, fd int, a args) error {
	return unix.Fchownat(fd, "", int(a[2]), int(a[3]), unix.AT_EMPTY_PATH)
}

func truncate(c *call, a args) error {
	if int64(a[1]) < 0 {
		return unix.EINVAL
	}
	fd, err := byPath(c, a)
	if err != nil {
		return err
	}
	var st unix.Stat_t
	if a[1] > c.limit(unix.RLIMIT_FSIZE) && unix.Fstat(fd, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFREG && int64(a[1]) > st.Size {
		_ = c.withThread(func(t *thread) error { return unix.PidfdSendSignal(t.pid, unix.SIGXFSZ, nil, 0) })
		return unix.EFBIG
	}
	return c.blocking(func() error { return unix.Truncate(procPath(fd), int64(a[1])) })
}

func utimensat(c *call, a args) error {
	var times *[2]unix.Timespec
	if a[2] != 0 {
		times = new([2]unix.Timespec)
		if err := readValue(c, a[2], times); err != nil {
			return err
		}
		// The kernel does not even look the path up.
		if times[0].Nsec == unix.UTIME_OMIT && times[1].Nsec == unix.UTIME_OMIT {
			return nil
		}
	}
	return c.setTimes(a[0], a[1], times, a[3])
}

func (c *call) setTimes(dirfd, address uint64, times *[2]unix.Timespec, flags uint64) error {
	if address == 0 && int32(dirfd) != unix.AT_FDCWD {
		fd, err := c.alterOpen(dirfd)
		if err != nil {
			return err
		}
		_, _, errno := unix.Syscall6(unix.SYS_UTIMENSAT, uintptr(fd), 0, uintptr(unsafe.Pointer(times)), uintptr(flags), 0, 0)
		return failure(errno)
	}
	fd, err := c.alterAt(dirfd, address, flags)
	if err != nil {
		return err
	}
	var both []unix.Timespec
	if times != nil {
		both = times[:]
	}
	return unix.UtimesNanoAt(fd, "", both, unix.AT_EMPTY_PATH)
}

func failure(errno unix.Errno) error {
	if errno == 0 {
		return nil
	}
	return errno
}

// maxAttribute is XATTR_SIZE_MAX.
const maxAttribute = 1 << 16

func (c *call) attribute(a args) (name string, value []byte, err error) {
	if name, err = c.text(a[1]); err == unix.ENAMETOOLONG {
		return "", nil, unix.ERANGE
	} else if err != nil {
		return "", nil, err
	}
	if a[3] > maxAttribute {
		return "", nil, unix.E2BIG
	}
	value = make([]byte, a[3])
	return name, value, c.read(a[2], value)
}

func setxattr(c *call, fd int, a args) error {
	name, value, err := c.attribute(a)
	switch {
	case err != nil:
		return err
	case c.nr == unix.SYS_FSETXATTR:
		return unix.Fsetxattr(fd, name, value, int(a[4]))
	}
	return unix.Setxattr(procPath(fd), name, value, int(a[4]))
}

func removexattr(c *call, fd int, a args) error {
	name, _, err := c.attribute(args{1: a[1]})
	switch {
	case err != nil:
		return err
	case c.nr == unix.SYS_FREMOVEXATTR:
		return unix.Fremovexattr(fd, name)
	}
	return unix.Removexattr(procPath(fd), name)
}

// The ioctls that change a file through a descriptor that is not open for writing.
const (
	setFlags       = unix.FS_IOC_SETFLAGS
	setAttributes  = 0x401c5820 // FS_IOC_FSSETXATTR
	setVersion     = 0x40087602 // FS_IOC_SETVERSION
	setVersionExt4 = 0x40086604 // EXT4_IOC_SETVERSION
	migrateExt4    = 0x6609     // EXT4_IOC_MIGRATE
	enableVerity   = unix.FS_IOC_ENABLE_VERITY
	setEncryption  = unix.FS_IOC_SET_ENCRYPTION_POLICY
)

var attributeIoctls = [...]uint32{setFlags, setAttributes, setVersion, setVersionExt4, migrateExt4, enableVerity, setEncryption}

func ioctl(c *call, fd int, a args) error {
	var value [28]byte // struct fsxattr is the largest
	size := 4
	switch uint32(a[1]) {
	case setAttributes:
		size = len(value)
	case migrateExt4:
		size = 0
	case enableVerity, setEncryption:
		// One takes pointers, and the other gives a directory's names other spellings.
		return unix.EOPNOTSUPP
	}
	if err := c.read(a[2], value[:size]); err != nil {
		return err
	}
	if uint32(a[1]) == setFlags && binary.NativeEndian.Uint32(value[:])&fsdeny.CasefoldFlag != 0 {
		if name, err := c.pathOf(fd); err != nil || c.Layout.IsAncestor(name) {
			return unix.EPERM
		}
	}
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), uintptr(uint32(a[1])), uintptr(unsafe.Pointer(&value)))
	return failure(errno)
}
