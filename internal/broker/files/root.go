package files

import (
	"errors"
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

var (
	errSymlink      = errors.New("it is reached through a symlink; name the real directory")
	errNotDirectory = errors.New("it, or a name above it, is not a directory")
)

// CheckRoot says why a path cannot be a root. It may be absent, but what
// exists of it must be directories reached without symlinks.
func CheckRoot(name string) error {
	dir, err := openDirectory(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return errors.Unwrap(err)
	}
	return dir.Close()
}

// openDirectory locates a directory without following any symlink.
func openDirectory(name string) (*os.File, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, name, &unix.OpenHow{
		Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS,
	})
	switch err {
	case nil:
		return os.NewFile(uintptr(fd), name), nil
	case unix.ELOOP:
		err = errSymlink
	case unix.ENOTDIR:
		err = errNotDirectory
	}
	return nil, pathError("open", name, err)
}

// openRoot is [os.OpenRoot] without following symlinks on the way there.
func openRoot(name string) (*os.Root, error) {
	dir, err := openDirectory(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	return os.OpenRoot(descriptorPath(dir))
}

// openAt opens the entry base of dir, never a symlink's target, and calls it name.
func openAt(dir *os.File, base, name string, flags int) (*os.File, unix.Stat_t, error) {
	var st unix.Stat_t
	fd, err := unix.Openat(int(dir.Fd()), base, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, st, pathError("open", name, err)
	}
	if err := unix.Fstat(fd, &st); err != nil {
		return nil, st, errors.Join(pathError("stat", name, err), unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), name), st, nil
}

func descriptorPath(f *os.File) string { return "/proc/self/fd/" + strconv.Itoa(int(f.Fd())) }

// kind is the file's type, or zero for a file that is absent.
func kind(st *unix.Stat_t) uint32 { return st.Mode & unix.S_IFMT }

func pathError(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: name, Err: err}
}
