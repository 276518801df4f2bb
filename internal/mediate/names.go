package mediate

import (
	"strconv"

	"golang.org/x/sys/unix"
)

// The calls that create, move and remove names. None follows its last part.

// changeName resolves and checks a name that a call changes.
func (c *call) changeName(dirfd, address uint64, what change) (place, error) {
	p, err := c.locate(dirfd, address)
	switch {
	case err != nil:
		return p, err
	case p.dots():
		// These never change, so the kernel has only an errno to pick.
		return p, errContinue
	}
	return p, c.check(p, what)
}

func mkdirat(c *call, a args) error {
	p, err := c.changeName(a[0], a[1], makeDirectory)
	if err == nil {
		err = c.takeUmask()
	}
	if err != nil {
		return err
	}
	return unix.Mkdirat(p.fd, p.name(), uint32(a[2]))
}

func mknodat(c *call, a args) error {
	p, err := c.changeName(a[0], a[1], makeOther)
	if err == nil {
		err = c.takeUmask()
	}
	if err != nil {
		return err
	}
	return unix.Mknodat(p.fd, p.name(), uint32(a[2]), int(uint32(a[3])))
}

func symlinkat(c *call, a args) error {
	target, err := c.text(a[0])
	if err != nil {
		return err
	}
	p, err := c.changeName(a[1], a[2], makeOther)
	if err != nil {
		return err
	}
	return unix.Symlinkat(target, p.fd, p.name())
}

func unlinkat(c *call, a args) error {
	p, err := c.changeName(a[0], a[1], move)
	if err != nil {
		return err
	}
	return unix.Unlinkat(p.fd, p.name(), int(int32(a[2])))
}

func renameat2(c *call, a args) error {
	from, fromErr := c.changeName(a[0], a[1], move)
	if fromErr != nil && !c.onlyLogs(fromErr) {
		return fromErr
	}
	to, err := c.changeName(a[2], a[3], move)
	if err != nil {
		return from.orUnsearchable(err)
	}
	return unix.Renameat2(from.fd, from.name(), to.fd, to.name(), uint(uint32(a[4])))
}

// onlyLogs reports whether a call that is left to the kernel should still have
// its second path judged, for the log.
func (c *call) onlyLogs(err error) bool { return err == errContinue && !c.Layout.Mediated }

func linkat(c *call, a args) error {
	flags := uint32(a[4])
	if flags&^(unix.AT_SYMLINK_FOLLOW|unix.AT_EMPTY_PATH) != 0 {
		return unix.EINVAL
	}
	if flags&unix.AT_SYMLINK_FOLLOW == 0 {
		flags |= unix.AT_SYMLINK_NOFOLLOW
	}
	file, fileErr := c.alterAt(a[0], a[1], uint64(flags&^unix.AT_SYMLINK_FOLLOW))
	if fileErr == errReadOnly {
		return errContinue
	} else if fileErr != nil && !c.onlyLogs(fileErr) {
		return fileErr
	}
	to, err := c.changeName(a[2], a[3], makeOther)
	if err != nil {
		return err
	}
	return unix.Linkat(c.ownFDs, strconv.Itoa(file), to.fd, to.name(), unix.AT_SYMLINK_FOLLOW)
}
