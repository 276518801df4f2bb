package conformance

import "golang.org/x/sys/unix"

// legacyCalls are the forms that newer architectures left out.
var legacyCalls = []fileCall{
	{"open", files, 0, func(c *calls, s site) { c.keep(c.sys(unix.SYS_OPEN, str(s.target), num(unix.O_WRONLY))) }},
	{"open O_RDONLY|O_TRUNC", files, 0, func(c *calls, s site) { c.keep(c.sys(unix.SYS_OPEN, str(s.target), num(unix.O_TRUNC))) }},
	{"creat", []subject{aFile, nothing}, 0, func(c *calls, s site) { c.keep(c.sys(unix.SYS_CREAT, str(s.target), "0644")) }},
	{"mkdir", absences, 0, func(c *calls, s site) { c.sys(unix.SYS_MKDIR, str(s.target), "0755") }},
	{"mknod", absences, 0, func(c *calls, s site) { c.sys(unix.SYS_MKNOD, str(s.target), num(unix.S_IFIFO|0o644), "0") }},
	{"symlink", absences, 0, func(c *calls, s site) { c.sys(unix.SYS_SYMLINK, str("anywhere"), str(s.target)) }},
	{"link to", absences, 0, func(c *calls, s site) { c.sys(unix.SYS_LINK, str(s.spareFile()), str(s.target)) }},
	{"link from", files, 0, func(c *calls, s site) { c.sys(unix.SYS_LINK, str(s.target), str(s.spare()+"/new")) }},
	{"unlink", files, 0, func(c *calls, s site) { c.sys(unix.SYS_UNLINK, str(s.target)) }},
	{"rmdir", dirs, 0, func(c *calls, s site) { c.sys(unix.SYS_RMDIR, str(s.target)) }},
	{"rename from", files, 0, func(c *calls, s site) { c.sys(unix.SYS_RENAME, str(s.target), str(s.target+"2")) }},
	{"rename to", files, 0, func(c *calls, s site) { c.sys(unix.SYS_RENAME, str(s.spareFile()), str(s.target)) }},
	{"chmod", files, 0, func(c *calls, s site) { c.sys(unix.SYS_CHMOD, str(s.target), "0777") }},
	{"chown", files, 0, func(c *calls, s site) { c.sys(unix.SYS_CHOWN, str(s.target), sameOwner, sameOwner) }},
	{"lchown", []subject{aFile, aSymlink}, 0, func(c *calls, s site) { c.sys(unix.SYS_LCHOWN, str(s.target), sameOwner, sameOwner) }},
	{"utime", files, 0, func(c *calls, s site) { c.sys(unix.SYS_UTIME, str(s.target), str(pack[uint64](1000, 2000))) }},
	{"utimes", files, 0, func(c *calls, s site) { c.sys(unix.SYS_UTIMES, str(s.target), someTimes) }},
	{"futimesat", files, 0, func(c *calls, s site) { c.sys(unix.SYS_FUTIMESAT, cwd, str(s.target), someTimes) }},
	{"futimesat by descriptor", files, 0, func(c *calls, s site) { c.sys(unix.SYS_FUTIMESAT, c.open(s.target, unix.O_RDONLY), null, someTimes) }},
}
