package callerfile

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Output is an open report or log.
type Output struct {
	*os.File
	// Named is true for a regular file that was opened by name, in append mode.
	Named bool
}

// Create opens a file for appending, and makes it if it is absent. The name
// "-" is standard output.
//
// We may be root, and an earlier command may have prepared the name to turn
// our write on another file. So the file is no symlink and has no second hard
// link, and a symlink among its directories must be ours or root's and lead to
// a place for which writable is true.
func (t *Table) Create(name string, writable func(path string) bool) (Output, error) {
	fd, inherited := descriptor(name, unix.Stdout)
	// The command shares these two, so they are not for us alone to write.
	shared := inherited && (fd == 1 || fd == 2)
	var err error
	if inherited {
		fd, err = t.duplicate(fd)
	} else {
		fd, err = create(name, writable)
	}
	if err != nil {
		return Output{}, err
	}
	var stat unix.Stat_t
	err = unix.Fstat(fd, &stat)
	switch flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0); {
	case err != nil:
	case flags&unix.O_ACCMODE == unix.O_RDONLY:
		err = errors.New("the descriptor is not open for writing")
	case stat.Mode&unix.S_IFMT == unix.S_IFBLK:
		err = errors.New("it is a block device")
	case shared || !isRegular(&stat):
	case t.has(&stat):
		err = errors.New("it is also given as a policy, the report or the log")
	case !inherited && stat.Nlink > 1:
		err = errors.New("it has another hard link")
	default:
		err = t.remember(fd, &stat)
	}
	if err != nil {
		_ = unix.Close(fd)
		return Output{}, err
	}
	return Output{os.NewFile(uintptr(fd), name), !inherited && isRegular(&stat)}, nil
}

func create(name string, writable func(string) bool) (int, error) {
	parent, base := path.Split(name)
	dir, linked, err := openDirectory(parent)
	if err != nil {
		return -1, err
	}
	defer func() { _ = unix.Close(dir) }()
	if linked {
		resolved, err := os.Readlink("/proc/self/fd/" + strconv.Itoa(dir))
		if err != nil {
			return -1, err
		}
		if resolved = path.Join(resolved, base); !writable(resolved) {
			return -1, fmt.Errorf("a symlink leads it to %s, which a policy may protect", resolved)
		}
	}
	// O_NONBLOCK, or a FIFO that nobody reads would hang the launch for ever.
	const flags = unix.O_WRONLY | unix.O_CREAT | unix.O_APPEND | unix.O_NOFOLLOW | unix.O_NONBLOCK
	for deadline := time.Now().Add(2 * time.Second); ; time.Sleep(5 * time.Millisecond) {
		switch fd, err := openat(dir, base, flags); {
		case err == unix.ELOOP:
			return -1, errors.New("it is a symlink")
		case err != unix.ENXIO:
			return fd, err
		case time.Now().After(deadline):
			return -1, errors.New("it is a socket, or a FIFO that nobody reads")
		}
	}
}

// openDirectory resolves name a component at a time, to see each symlink's
// owner. It reports whether it followed any.
func openDirectory(name string) (dir int, linked bool, err error) {
	dir, err = openat(unix.AT_FDCWD, start(name), unix.O_PATH)
	for links := 0; err == nil && name != ""; {
		var part, target string
		if part, name, _ = strings.Cut(name, "/"); part == "" {
			continue
		}
		var next int
		if next, target, err = step(dir, part); target != "" {
			linked, name = true, target+"/"+name
			if links++; links > 40 {
				err = unix.ELOOP
			} else {
				next, err = openat(dir, start(target), unix.O_PATH)
			}
		}
		_ = unix.Close(dir)
		dir = next
	}
	return dir, linked, err
}

func start(name string) string {
	if path.IsAbs(name) {
		return "/"
	}
	return "."
}

// step opens one component, or returns its target if it is a trusted symlink.
func step(dir int, name string) (fd int, target string, err error) {
	if fd, err = openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW); err != nil {
		return -1, "", err
	}
	var stat unix.Stat_t
	if err = unix.Fstat(fd, &stat); err == nil && stat.Mode&unix.S_IFMT != unix.S_IFLNK {
		return fd, "", nil
	}
	defer func(link int) { _ = unix.Close(link) }(fd)
	if err != nil {
		return -1, "", err
	}
	if stat.Uid != 0 && int(stat.Uid) != os.Geteuid() {
		return -1, "", fmt.Errorf("its directory %s is a symlink that user %d made", name, stat.Uid)
	}
	buffer := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(fd, "", buffer)
	return -1, string(buffer[:max(n, 0)]), err
}
