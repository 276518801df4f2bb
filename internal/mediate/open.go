package mediate

import (
	"strconv"

	"agentsuite-provider/internal/capcheck"
	"agentsuite-provider/internal/fsdeny"
	"agentsuite-provider/internal/plan"

	"golang.org/x/sys/unix"
)

const (
	// writingFlags are those of which an open needs one to change anything.
	writingFlags = unix.O_WRONLY | unix.O_RDWR | unix.O_CREAT | unix.O_TRUNC
	// temporary is O_TMPFILE without the O_DIRECTORY in it.
	temporary = unix.O_TMPFILE &^ unix.O_DIRECTORY
	// knownFlags are those that open takes notice of. openat2 refuses the rest.
	knownFlags = writingFlags | unix.O_EXCL | unix.O_NOCTTY | unix.O_APPEND | unix.O_NONBLOCK | unix.O_SYNC | unix.O_ASYNC |
		unix.O_DIRECT | unix.O_NOFOLLOW | unix.O_NOATIME | unix.O_CLOEXEC | unix.O_TMPFILE
)

func openat(c *call, a args) error {
	flags := a[2] & knownFlags
	if a[2]&unix.O_PATH != 0 {
		return errContinue
	}
	if flags&(unix.O_DIRECTORY|temporary) != 0 && !valid(unix.OpenHow{Flags: flags}) {
		return unix.EINVAL
	}
	err := c.openFor(a[0], a[1], flags, a[3]&0o7777)
	// Before ABI 3, Landlock sees a truncation only if the open is for writing.
	mode := flags & unix.O_ACCMODE
	if err == errContinue && c.Layout.Mediated && c.How.LandlockABI < capcheck.ABITruncate &&
		flags&unix.O_TRUNC != 0 && mode != unix.O_WRONLY && mode != unix.O_RDWR {
		return unix.EACCES
	}
	return err
}

func openat2(c *call, a args) error {
	var how unix.OpenHow
	if a[3] != unix.SizeofOpenHow || readValue(c, a[2], &how) != nil || how.Flags&writingFlags == 0 || how.Flags&unix.O_PATH != 0 {
		return errContinue
	}
	if !valid(how) {
		return errContinue
	}
	c.scope.flags = how.Resolve
	return c.openFor(a[0], a[1], how.Flags, how.Mode)
}

// valid has the kernel judge the flags, which it does before it finds the path empty.
func valid(how unix.OpenHow) bool {
	_, err := unix.Openat2(-1, "", &how)
	return err == unix.ENOENT || err == unix.EBADF
}

func (c *call) openFor(dirfd, address, flags, mode uint64) error {
	p, err := c.locate(dirfd, address)
	if flags&(unix.O_CREAT|temporary) == 0 {
		mode = 0
	}
	follows := flags&unix.O_NOFOLLOW == 0
	for err == nil {
		switch {
		case p.slash && p.leaf != "" && !p.dots() && flags&unix.O_CREAT != 0:
			return p.orUnsearchable(unix.EISDIR)
		case p.leaf == "" || p.dots() || p.slash || flags&temporary != 0:
			return c.openHeld(p, flags, mode)
		}
		if err = c.checkOpen(p, flags); err == nil {
			err = c.openAndGive(p.fd, p.leaf, flags, mode, c.resolveFlags())
		} else if follows && flags&(unix.O_CREAT|unix.O_EXCL) != unix.O_CREAT|unix.O_EXCL {
			// Through a denied symlink, the target decides.
			if _, probe := c.openPath(p.fd, p.leaf, 0); probe == unix.ELOOP {
				err = probe
			}
		}
		if err != unix.ELOOP || !follows {
			return err
		}
		p, err = c.follow(p)
	}
	if err == unix.EACCES {
		// A process that is not dumpable can still reach its own /proc/self/fd.
		return errContinue
	}
	return err
}

// checkOpen is check, except that the kernel opens devices and /proc, where it
// matters who opens, and denies a write by itself.
func (c *call) checkOpen(p place, flags uint64) error {
	name, err := c.pathAt(p)
	if err != nil {
		return err
	}
	if name == "" || plan.Within(name, "/proc") || c.Layout.IsDevice(name) {
		return errContinue
	}
	what := alter
	if p.leaf != "" {
		var inode fsdeny.Inode
		if c.LogWrites || c.Layout.IsAncestor(name) {
			inode, _ = fsdeny.Stat(p.fd, p.leaf)
		}
		if inode.Is(unix.S_IFLNK) {
			return errContinue
		}
		if flags&unix.O_CREAT != 0 && !inode.Exists() {
			what = makeOther
		}
		p.dir = plan.Parent(name)
	}
	if err = c.check(p, what); err == errReadOnly {
		return errContinue
	}
	return err
}

// openHeld opens what a magic link led to, or what must be a directory.
func (c *call) openHeld(p place, flags, mode uint64) error {
	fd, p, err := c.object(p, flags&unix.O_NOFOLLOW == 0)
	if err != nil {
		return err
	}
	inode, err := fsdeny.Stat(fd, "")
	switch {
	case err != nil:
		return err
	case inode.Is(unix.S_IFCHR), inode.Is(unix.S_IFBLK), inode.Is(unix.S_IFLNK):
		return errContinue
	}
	if err := c.checkOpen(p, flags&^unix.O_CREAT); err != nil {
		return err
	}
	if flags&temporary != 0 {
		return c.openAndGive(fd, ".", flags, mode, 0)
	}
	return c.openAndGive(c.ownFDs, strconv.Itoa(fd), flags&^unix.O_NOFOLLOW, mode, 0)
}

func (c *call) openAndGive(dir int, name string, flags, mode, resolve uint64) error {
	if flags&(unix.O_CREAT|unix.O_TRUNC) != 0 && !c.hasRoom() {
		return unix.EMFILE
	}
	if flags&(unix.O_CREAT|temporary) != 0 {
		if err := c.takeUmask(); err != nil {
			return err
		}
	}
	var fd int
	if err := c.blocking(func() (err error) {
		fd, err = c.keep(unix.Openat2(dir, name, &unix.OpenHow{Flags: flags | unix.O_CLOEXEC | unix.O_NOCTTY, Mode: mode, Resolve: resolve}))
		return err
	}); err != nil {
		return err
	}
	inode, err := fsdeny.Stat(fd, "")
	if err != nil {
		return err
	}
	if flags&unix.O_ACCMODE != unix.O_RDONLY {
		c.Opened(inode.ID)
	}
	return c.give(fd, flags&unix.O_CLOEXEC != 0)
}
