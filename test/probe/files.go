package main

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

func init() {
	// write PATH [TEXT] creates or truncates.
	operations["write"] = func(a []string) (string, error) {
		return "", os.WriteFile(a[0], []byte(strings.Join(a[1:], " ")), 0o666)
	}
	operations["read"] = func(a []string) (string, error) {
		content, err := os.ReadFile(a[0])
		return string(content), err
	}
	// list DIR reports the names, one a line.
	operations["list"] = func(a []string) (string, error) {
		entries, err := os.ReadDir(a[0])
		var names []string
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
		return strings.Join(names, "\n"), err
	}
	// owner PATH reports UID:GID.
	operations["owner"] = func(a []string) (string, error) {
		var st unix.Stat_t
		err := unix.Lstat(a[0], &st)
		return fmt.Sprintf("%d:%d", st.Uid, st.Gid), err
	}
	operations["readlink"] = func(a []string) (string, error) { return os.Readlink(a[0]) }
	operations["mkdir"] = func(a []string) (string, error) { return "", unix.Mkdir(a[0], 0o777) }
	operations["rmdir"] = func(a []string) (string, error) { return "", unix.Rmdir(a[0]) }
	operations["unlink"] = func(a []string) (string, error) { return "", unix.Unlink(a[0]) }
	operations["rename"] = func(a []string) (string, error) { return "", unix.Rename(a[0], a[1]) }
	operations["link"] = func(a []string) (string, error) { return "", unix.Link(a[0], a[1]) }
	operations["symlink"] = func(a []string) (string, error) { return "", unix.Symlink(a[0], a[1]) }
	operations["chdir"] = func(a []string) (string, error) { return "", unix.Chdir(a[0]) }
	operations["getcwd"] = func([]string) (string, error) { return unix.Getwd() }
	// chmod PATH MODE, with the mode written as 0600.
	operations["chmod"] = func(a []string) (string, error) { return "", unix.Chmod(a[0], uint32(number(a[1]))) }
	operations["touch"] = func(a []string) (string, error) { return "", unix.UtimesNano(a[0], nil) }
	// open PATH FLAGS reports the descriptor.
	operations["open"] = func(a []string) (string, error) { return counted(unix.Open(a[0], number(a[1]), 0o666)) }
	// mmap FD stores through a shared mapping, mapped read-only first and then upgraded.
	operations["mmap"] = func(a []string) (string, error) {
		page, err := unix.Mmap(number(a[0]), 0, 1, unix.PROT_READ, unix.MAP_SHARED)
		if err != nil {
			return "", err
		}
		defer func() { check(unix.Munmap(page)) }()
		if err := unix.Mprotect(page, unix.PROT_READ|unix.PROT_WRITE); err != nil {
			return "", err
		}
		page[0]++
		return "", unix.Msync(page, unix.MS_SYNC)
	}
	// relock PATH locks a file and closes it, twice: opened for writing, then for reading.
	operations["relock"] = func(a []string) (string, error) {
		for _, flags := range []int{unix.O_WRONLY, unix.O_RDONLY} {
			fd := must(unix.Open(a[0], flags, 0))
			err := unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB)
			if check(unix.Close(fd)); err != nil {
				return "", err
			}
		}
		return "", nil
	}
	// handle PATH MOUNTDIR opens PATH for writing by file handle, on MOUNTDIR's mount.
	operations["handle"] = func(a []string) (string, error) {
		handle, _, err := unix.NameToHandleAt(unix.AT_FDCWD, a[0], 0)
		if err != nil {
			return "", err
		}
		return counted(unix.OpenByHandleAt(must(unix.Open(a[1], unix.O_RDONLY, 0)), handle, unix.O_WRONLY))
	}
}
