// Package callerfile opens the files that the caller names on the command
// line, and keeps them from the command.
//
// A name may be a path, a pipe or /dev/fd/N. A descriptor is duplicated and
// never reopened, because a socket (Node's pipes, the journal) cannot be.
package callerfile

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Table remembers what one invocation has opened. Its zero value is ready.
type Table struct {
	// inherited are the caller's descriptors that the command must not get.
	inherited []int
	regular   []regularFile
}

type regularFile struct {
	dev, ino uint64
	// path has no symlinks; it is empty if no name leads to the file.
	path string
}

// descriptor returns the number that a name such as /dev/fd/3 stands for.
// The name "-" stands for dash.
func descriptor(name string, dash int) (int, bool) {
	if name == "-" {
		return dash, true
	}
	if fd := slices.Index([]string{"/dev/stdin", "/dev/stdout", "/dev/stderr"}, name); fd >= 0 {
		return fd, true
	}
	for _, prefix := range []string{"/dev/fd/", "/proc/self/fd/"} {
		if digits, ok := strings.CutPrefix(name, prefix); ok {
			fd, err := strconv.ParseUint(digits, 10, 31)
			return int(fd), err == nil
		}
	}
	return 0, false
}

func (t *Table) duplicate(fd int) (int, error) {
	// What survived exec lacks FD_CLOEXEC. With it, the descriptor is one that
	// we or the Go runtime opened under the number that the caller left free.
	if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err != nil || flags&unix.FD_CLOEXEC != 0 {
		return -1, fmt.Errorf("descriptor %d was not passed to this process (sudo closes all above 2)", fd)
	}
	if fd != 1 && fd != 2 && !t.Took(fd) {
		t.inherited = append(t.inherited, fd)
	}
	return unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 3)
}

// Took reports whether the caller's descriptor fd was given as a file.
func (t *Table) Took(fd int) bool { return slices.Contains(t.inherited, fd) }

// Release closes the descriptors that were given as files. Standard input
// becomes /dev/null, so that no file opened later takes its number.
func (t *Table) Release() error {
	var err error
	for _, fd := range t.inherited {
		if fd == 0 {
			err = errors.Join(err, Null(fd))
		} else {
			err = errors.Join(err, unix.Close(fd))
		}
	}
	t.inherited = nil
	return err
}

// Null puts /dev/null on an open descriptor.
func Null(fd int) error {
	null, err := openat(unix.AT_FDCWD, os.DevNull, unix.O_RDWR)
	if err != nil {
		return fmt.Errorf("open %s: %w", os.DevNull, err)
	}
	return errors.Join(unix.Dup3(null, fd, 0), unix.Close(null))
}

// Paths returns the regular files opened so far, without symlinks.
func (t *Table) Paths() []string {
	var paths []string
	for _, file := range t.regular {
		if file.path != "" {
			paths = append(paths, file.path)
		}
	}
	return paths
}

func (t *Table) has(stat *unix.Stat_t) bool {
	return slices.ContainsFunc(t.regular, func(f regularFile) bool { return f.dev == stat.Dev && f.ino == stat.Ino })
}

func (t *Table) remember(fd int, stat *unix.Stat_t) error {
	if t.has(stat) {
		return nil
	}
	path, err := os.Readlink("/proc/self/fd/" + strconv.Itoa(fd))
	if err != nil {
		return err
	}
	// A memfd, a deleted file or a file of another mount namespace has a name
	// there that leads nowhere, or to something else.
	var named unix.Stat_t
	if unix.Lstat(path, &named) != nil || named.Dev != stat.Dev || named.Ino != stat.Ino {
		path = ""
	}
	t.regular = append(t.regular, regularFile{stat.Dev, stat.Ino, path})
	return nil
}

func isRegular(stat *unix.Stat_t) bool { return stat.Mode&unix.S_IFMT == unix.S_IFREG }
