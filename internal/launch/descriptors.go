package launch

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"agentsuite-provider/internal/capcheck"
	"agentsuite-provider/internal/fsdeny"
	"agentsuite-provider/internal/plan"
	"agentsuite-provider/internal/refusal"

	"golang.org/x/sys/unix"
)

// Descriptors are those that the command inherits.
type Descriptors struct {
	fsdeny.Setting
	// Kept are the ones above 2.
	Kept []int
	// Written are open for writing on files and devices, which /dev/stdout
	// and its like must be able to open again.
	Written []int
	// Files are the regular files among those.
	Files []fsdeny.ID

	uid        int
	anyNetwork bool
}

// memoryDevices is the major number of /dev/null and its kin.
const memoryDevices = 1

// CheckKept makes sure that descriptors came from the caller. It must run
// before we open any of our own without O_CLOEXEC.
func CheckKept(keep []int) error {
	for _, fd := range keep {
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err != nil || flags&unix.FD_CLOEXEC != 0 {
			return refusal.New(refusal.Descriptor, fmt.Sprintf("--keep-fd %d: no such descriptor was passed, or it carries a policy, report or log", fd), "pass it, or leave the flag out")
		}
	}
	return nil
}

// Inherit checks the standard streams and the descriptors in keep. Any of them
// was opened on the host's mounts, and no rule of ours applies to it.
func (l *Launch) Inherit(keep []int, layout *fsdeny.Layout) (Descriptors, error) {
	d := Descriptors{uid: l.user.UID, anyNetwork: l.how.Egress == capcheck.Unrestricted}
	for _, fd := range slices.Compact(slices.Sorted(slices.Values(append([]int{0, 1, 2}, keep...)))) {
		if fd > 2 {
			d.Kept = append(d.Kept, fd)
		}
		harm, err := d.inherit(fd, layout)
		if err != nil {
			return d, fmt.Errorf("examine descriptor %d: %w", fd, err)
		}
		if harm != "" {
			return d, refusal.New(refusal.Descriptor, fmt.Sprintf("descriptor %d is %s", fd, harm), "close it, or put a pipe in its place")
		}
	}
	return d, nil
}

// inherit says what harm a descriptor could do, if any.
func (d *Descriptors) inherit(fd int, layout *fsdeny.Layout) (harm string, err error) {
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return "", err
	}
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if err != nil {
		return "", err
	}
	kind := st.Mode & unix.S_IFMT
	switch {
	case flags&unix.O_PATH != 0:
		return "a handle (O_PATH) on the host's mounts", nil
	case kind == unix.S_IFSOCK:
		return d.socketHarm(fd)
	}
	name, err := fsdeny.Readlink(unix.AT_FDCWD, "/proc/self/fd/"+strconv.Itoa(fd))
	if err != nil {
		return "", err
	}
	switch {
	case strings.HasPrefix(name, "pipe:"), name == "anon_inode:[eventfd]":
		return "", nil
	case kind == unix.S_IFDIR:
		return "the directory " + name + ", which leads to the host's writable mounts", nil
	case kind == unix.S_IFCHR:
		_, notTerminal := unix.IoctlGetTermios(fd, unix.TCGETS)
		if notTerminal != nil && !layout.IsDevice(name) {
			return "the device " + name + ", which is not among those allowed", nil
		}
		if notTerminal == nil && d.Terminal == "" && !slices.Contains([]string{"/dev/tty", "/dev/ptmx", "/dev/pts/ptmx"}, name) {
			d.Terminal = name
		}
		if notTerminal != nil && unix.Major(st.Rdev) == memoryDevices && int(st.Uid) == d.uid {
			// Its owner could take /dev/null from everyone else by a chmod.
			d.Reopen = append(d.Reopen, fsdeny.Inherited{FD: fd, Path: name, Flags: flags, Device: true})
		}
		d.Written = append(d.Written, fd)
		return "", nil
	case !strings.HasPrefix(name, "/"), kind != unix.S_IFREG && kind != unix.S_IFIFO:
		return name + ", which is not a pipe, terminal or file", nil
	}
	return d.inheritFile(fd, name, flags, layout)
}

func (d *Descriptors) inheritFile(fd int, name string, flags int, layout *fsdeny.Layout) (harm string, err error) {
	file, err := fsdeny.Stat(fd, "")
	if err != nil {
		return "", err
	}
	written := flags&unix.O_ACCMODE != unix.O_RDONLY
	if written {
		d.Written, d.Files = append(d.Written, fd), append(d.Files, file.ID)
	}
	there, err := fsdeny.Stat(unix.AT_FDCWD, name)
	switch {
	case file.Links == 0:
		return "", nil
	case plan.Within(name, "/proc"):
		return name + " of the host's /proc", nil
	case there.ID != file.ID && (err != unix.EACCES || strings.HasSuffix(name, " (deleted)")) && layout.RestrictsDevice(file.Device):
		return "a file that is no longer at " + name + ", and may be a denied one", nil
	case layout.Access(name) == plan.Write:
		return "", nil
	case written && layout.Restricts(name):
		return "open for writing on the denied path " + name, nil
	case written && file.Links > 1 && layout.RestrictsDevice(file.Device):
		return "open for writing on " + name + ", which has another hard link that may be a denied path", nil
	case written:
		// The caller chose this output, and no rule names it.
		return "", nil
	case there.ID != file.ID, file.Is(unix.S_IFIFO):
		if layout.Restricts(name) {
			return "the denied path " + name + ", which cannot be reopened on a read-only mount", nil
		}
		return "", nil
	}
	offset, err := unix.Seek(fd, 0, unix.SEEK_CUR)
	d.Reopen = append(d.Reopen, fsdeny.Inherited{FD: fd, Path: name, Flags: flags, Offset: offset})
	return "", err
}

// socketHarm accepts Unix sockets that can reach no new peer, and IP sockets
// where the command could make its own.
func (d *Descriptors) socketHarm(fd int) (string, error) {
	var facts [3]int
	for i, option := range [...]int{unix.SO_DOMAIN, unix.SO_TYPE, unix.SO_ACCEPTCONN} {
		var err error
		if facts[i], err = unix.GetsockoptInt(fd, unix.SOL_SOCKET, option); err != nil {
			return "", err
		}
	}
	_, unconnected := unix.Getpeername(fd)
	switch {
	case d.anyNetwork && (facts[0] == unix.AF_INET || facts[0] == unix.AF_INET6) && facts[1] != unix.SOCK_RAW:
	case facts[0] != unix.AF_UNIX:
		return "a network socket, which would keep the host's rules and not the command's", nil
	case facts[1] == unix.SOCK_DGRAM, unconnected != nil && facts[2] == 0:
		return "a Unix socket that could reach any other", nil
	}
	return "", nil
}

// Release lets go of our copies, so that a peer sees end-of-file when the
// command closes its own. Standard error stays, for our messages.
func (d Descriptors) Release() error {
	null, err := unix.Open("/dev/null", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open /dev/null: %w", err)
	}
	defer unix.Close(null) //nolint:errcheck // never written
	for _, fd := range append([]int{0, 1}, d.Kept...) {
		if err := unix.Dup3(null, fd, 0); err != nil {
			return fmt.Errorf("release descriptor %d: %w", fd, err)
		}
	}
	return nil
}
