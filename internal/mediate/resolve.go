package mediate

import (
	"path"
	"strconv"
	"strings"

	"agentsuite-provider/internal/fsdeny"
	"agentsuite-provider/internal/plan"

	"golang.org/x/sys/unix"
)

// The kernel would resolve a path against our root and our /proc/self, so we
// follow symlinks and ".." ourselves and let it do the rest.

// place is a name in a directory that we hold, or with no leaf the held file
// itself. The leaf is never followed without our looking again.
type place struct {
	fd   int
	leaf string
	// slash means that the path ended in one.
	slash bool
	// middle means that more of the path follows. The kernel applies
	// fs.protected_symlinks only to a link at the end.
	middle bool
	// dir is fd's path, if the look-up has shown it.
	dir string
}

// name is the leaf as the caller wrote it.
func (p place) name() string {
	if p.slash {
		return p.leaf + "/"
	}
	return p.leaf
}

func (p place) dots() bool { return p.leaf == "." || p.leaf == ".." }

// orUnsearchable returns err, unless the kernel would first have found that it
// may not search the place's directory.
func (p place) orUnsearchable(err error) error {
	if _, search := fsdeny.Stat(p.fd, "."); search == unix.EACCES {
		return search
	}
	return err
}

// scope is openat2's limits on a look-up.
type scope struct {
	flags uint64
	// top is where the look-up began.
	top int
}

func (s scope) has(flags uint64) bool { return s.flags&flags != 0 }

// locate resolves all but the last part of the path at address.
func (c *call) locate(dirfd, address uint64) (place, error) {
	name, err := c.text(address)
	if err != nil {
		return place{}, err
	}
	return c.locateName(dirfd, name)
}

func (c *call) locateName(dirfd uint64, name string) (p place, err error) {
	if name == "" {
		return p, unix.ENOENT
	}
	c.links, c.scope.top = 0, c.root
	if name[0] != '/' || c.scope.has(unix.RESOLVE_IN_ROOT) {
		if c.scope.top, err = c.descriptor(dirfd); err != nil {
			return p, err
		}
	}
	return c.split(c.scope.top, name)
}

// split resolves name's directory, starting from a descriptor.
func (c *call) split(from int, name string) (place, error) {
	trimmed := strings.TrimRight(name, "/")
	dir, leaf := path.Split(trimmed)
	p := place{fd: from, leaf: leaf, slash: trimmed != name}
	if leaf == "" {
		p.leaf = "."
	}
	absolute := name[0] == '/'
	switch {
	case !absolute:
	case c.scope.has(unix.RESOLVE_BENEATH):
		return p, unix.EXDEV
	case c.scope.has(unix.RESOLVE_IN_ROOT):
		p.fd, absolute = c.scope.top, false
	default:
		p.fd = c.root
	}
	if !strings.Contains(dir, "..") {
		var err error
		fd := p.fd
		if relative := strings.TrimLeft(dir, "/"); relative != "" {
			fd, err = c.openPath(p.fd, relative, unix.O_DIRECTORY)
		}
		if err != unix.ELOOP {
			if p.fd = fd; absolute {
				p.dir = path.Clean("/" + dir)
			}
			return p, err
		}
	}
	start := p.fd
	for part := range strings.FieldsFuncSeq(dir, func(r rune) bool { return r == '/' }) {
		next, err := c.enter(place{fd: p.fd, leaf: part})
		if err != nil {
			return p, err
		}
		if p.fd != start && p.fd != next {
			c.drop(p.fd)
		}
		p.fd = next
	}
	return p, nil
}

// openPath opens a path in which there is no symlink; ELOOP says that there is.
func (c *call) openPath(dir int, name string, flags uint64) (int, error) {
	return c.keep(unix.Openat2(dir, name, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC | flags, Resolve: c.resolveFlags()}))
}

func (c *call) resolveFlags() uint64 {
	return unix.RESOLVE_NO_SYMLINKS | c.scope.flags&unix.RESOLVE_NO_XDEV
}

// enter opens a place as a directory.
func (c *call) enter(p place) (int, error) {
	p.slash, p.middle = true, true
	found, _, err := c.object(p, true)
	return found, err
}

// object opens the file at a place, and returns the place where it was found.
func (c *call) object(p place, follow bool) (int, place, error) {
	for {
		var flags uint64
		if p.slash {
			flags = unix.O_DIRECTORY
		} else if !follow {
			flags = unix.O_NOFOLLOW
		}
		switch p.leaf {
		case "":
			return p.fd, p, nil
		case "..":
			if top, err := c.atTop(p.fd); err != nil {
				return -1, p, err
			} else if top {
				p.leaf = "."
			}
		}
		name := p.leaf
		if p.middle {
			name += "/."
		}
		fd, err := c.openPath(p.fd, name, flags)
		if err != unix.ELOOP {
			if p.dots() {
				p = place{fd: fd}
			}
			return fd, p, err
		}
		if p, err = c.follow(p); err != nil {
			return -1, p, err
		}
	}
}

// atTop reports whether ".." stays in dir.
func (c *call) atTop(dir int) (bool, error) {
	here, err := fsdeny.Stat(dir, "")
	top := c.rootID
	if err == nil && c.scope.has(unix.RESOLVE_BENEATH|unix.RESOLVE_IN_ROOT) {
		top, err = fsdeny.Stat(c.scope.top, "")
	}
	same := here.ID == top.ID && here.Mount == top.Mount
	if err == nil && same && c.scope.has(unix.RESOLVE_BENEATH) {
		err = unix.EXDEV
	}
	return same, err
}

// noSymlinkFollowing is ST_NOSYMFOLLOW.
const noSymlinkFollowing = 0x2000

// follow takes one step through a symlink that the kernel has let us follow:
// under fs.protected_symlinks it says EACCES before it says ELOOP.
func (c *call) follow(link place) (place, error) {
	var fs unix.Statfs_t
	if err := unix.Fstatfs(link.fd, &fs); err != nil {
		return link, err
	}
	if c.links++; c.links > fsdeny.MaxSymlinks || c.scope.has(unix.RESOLVE_NO_SYMLINKS) || fs.Flags&noSymlinkFollowing != 0 {
		return link, unix.ELOOP
	}
	if fs.Type == unix.PROC_SUPER_MAGIC {
		return c.followProc(link)
	}
	return c.followText(link)
}

func (c *call) followText(link place) (place, error) {
	target, err := fsdeny.Readlink(link.fd, link.leaf)
	if err == unix.EINVAL {
		// It has just been replaced, so look again.
		return link, nil
	} else if err != nil {
		return link, err
	}
	return c.followTo(link, target)
}

func (c *call) followTo(link place, target string) (place, error) {
	if target == "" {
		return link, unix.ENOENT
	}
	next, err := c.split(link.fd, target)
	next.slash, next.middle = next.slash || link.slash, link.middle
	return next, err
}

// followProc follows /proc/self as the caller, and a magic link as any process
// of its user could. Another procfs would show us processes outside.
func (c *call) followProc(link place) (place, error) {
	const procRoot = 1
	dir, err := fsdeny.Stat(link.fd, "")
	switch {
	case err != nil:
		return link, err
	case dir.Device != c.proc:
		return link, unix.EACCES
	case dir.Inode == procRoot && (link.leaf == "self" || link.leaf == "thread-self"):
		s, err := c.status()
		if err != nil {
			return link, err
		}
		if link.leaf == "self" {
			return c.followTo(link, s.inner("NStgid"))
		}
		return c.followTo(link, s.inner("NStgid")+"/task/"+s.inner("NSpid"))
	case dir.Inode == procRoot:
		return c.followText(link)
	case c.scope.has(unix.RESOLVE_NO_MAGICLINKS):
		return link, unix.ELOOP
	case c.scope.has(unix.RESOLVE_BENEATH | unix.RESOLVE_IN_ROOT):
		return link, unix.EXDEV
	}
	if !c.mayInspect(link) {
		return link, unix.EACCES
	}
	if err := keepPtrace(false); err != nil {
		return link, err
	}
	defer keepPtrace(true) //nolint:errcheck // without it, later calls fail
	flags := unix.O_PATH | unix.O_CLOEXEC
	if link.slash {
		flags |= unix.O_DIRECTORY
	}
	fd, err := c.keep(unix.Openat(link.fd, link.leaf, flags, 0))
	return place{fd: fd}, err
}

// mayInspect does the part of the kernel's check on a magic link that we would
// pass by owning the user namespace: the links of a process that is not
// dumpable belong to root, and are for that process alone. Init is one, and its
// links lead out of the sandbox.
func (c *call) mayInspect(link place) bool {
	name, err := c.pathOf(link.fd)
	if err != nil || plan.Within(name, "/proc/1") {
		return false
	}
	if inode, err := fsdeny.Stat(link.fd, link.leaf); err != nil || inode.Owner == unix.Geteuid() {
		return true
	}
	s, err := c.status()
	return err == nil && plan.Within(name, "/proc/"+s.inner("NStgid"))
}

// pathOf returns the path in the sandbox of a file that we hold. A directory
// deeper than PATH_MAX stands for its parent, as no rule can name it.
func (c *call) pathOf(fd int) (string, error) {
	name, err := fsdeny.Readlink(c.ownFDs, strconv.Itoa(fd))
	for above := -1; err == unix.ENAMETOOLONG; {
		if fd, err = c.openPath(fd, "..", unix.O_DIRECTORY); err != nil {
			return "", unix.ENAMETOOLONG
		}
		c.drop(above)
		above = fd
		name, err = fsdeny.Readlink(c.ownFDs, strconv.Itoa(fd))
	}
	if c.rootPath != "/" && plan.Within(name, c.rootPath) {
		name = path.Join("/", name[len(c.rootPath):])
	}
	return name, err
}

// procPath is a path by which the kernel finds exactly a file that we hold.
func procPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }
