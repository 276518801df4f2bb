package mediate

import (
	"agentsuite-provider/internal/seccomp"

	"golang.org/x/sys/unix"
)

// legacyEntries are the calls from before the *at family.
func legacyEntries() []entry {
	at := func(a args) args { return args{fdcwd, a[0], a[1], a[2]} }
	pathAnd := func(flags uint64) func(args) args { return func(a args) args { return args{fdcwd, a[0], flags} } }
	twoPaths := func(a args) args { return args{fdcwd, a[0], fdcwd, a[1]} }
	return []entry{
		{nr: unix.SYS_OPEN, name: "open", handle: openat, modern: at, when: []seccomp.Test{seccomp.HasAny(1, writingFlags)}},
		{nr: unix.SYS_CREAT, name: "open", handle: openat, modern: func(a args) args { return args{fdcwd, a[0], unix.O_CREAT | unix.O_WRONLY | unix.O_TRUNC, a[1]} }},
		{nr: unix.SYS_MKDIR, name: "mkdir", handle: mkdirat, modern: at},
		{nr: unix.SYS_MKNOD, name: "mknod", handle: mknodat, modern: at},
		{nr: unix.SYS_SYMLINK, name: "symlink", handle: symlinkat, modern: func(a args) args { return args{a[0], fdcwd, a[1]} }},
		{nr: unix.SYS_LINK, name: "link", handle: linkat, modern: twoPaths},
		{nr: unix.SYS_RENAME, name: "rename", handle: renameat2, modern: twoPaths},
		{nr: unix.SYS_UNLINK, name: "unlink", handle: unlinkat, modern: pathAnd(0)},
		{nr: unix.SYS_RMDIR, name: "rmdir", handle: unlinkat, modern: pathAnd(unix.AT_REMOVEDIR)},
		{nr: unix.SYS_CHMOD, name: "chmod", handle: onFile(byPathAt(3), fchmodat), modern: func(a args) args { return args{fdcwd, a[0], a[1]} }},
		{nr: unix.SYS_CHOWN, name: "chown", handle: onFile(byPathAt(4), fchownat), modern: at},
		{nr: unix.SYS_LCHOWN, name: "chown", handle: onFile(byPathAt(4), fchownat), modern: func(a args) args { return args{fdcwd, a[0], a[1], a[2], unix.AT_SYMLINK_NOFOLLOW} }},
		{nr: unix.SYS_UTIME, name: "utimes", handle: utime},
		{nr: unix.SYS_UTIMES, name: "utimes", handle: futimesat, modern: at},
		{nr: unix.SYS_FUTIMESAT, name: "utimes", handle: futimesat},
	}
}

func utime(c *call, a args) error {
	if a[1] == 0 {
		return c.setTimes(fdcwd, a[0], nil, 0)
	}
	var seconds unix.Utimbuf
	if err := readValue(c, a[1], &seconds); err != nil {
		return err
	}
	return c.setTimes(fdcwd, a[0], &[2]unix.Timespec{{Sec: seconds.Actime}, {Sec: seconds.Modtime}}, 0)
}

func futimesat(c *call, a args) error {
	if a[2] == 0 {
		return c.setTimes(a[0], a[1], nil, 0)
	}
	var given [2]unix.Timeval
	if err := readValue(c, a[2], &given); err != nil {
		return err
	}
	var times [2]unix.Timespec
	for i, t := range given {
		if t.Usec < 0 || t.Usec >= 1e6 {
			return unix.EINVAL
		}
		times[i] = unix.Timespec{Sec: t.Sec, Nsec: t.Usec * 1e3}
	}
	return c.setTimes(a[0], a[1], &times, 0)
}
