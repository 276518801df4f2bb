package conformance

import (
	"encoding/binary"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// subject is what is at a path before a call.
type subject string

const (
	aFile      subject = "file"
	aDirectory subject = "directory"
	aSymlink   subject = "symlink"
	nothing    subject = "absent"
)

// site is where a call acts. Only target is ever denied.
type site struct {
	target string
	// spare returns a directory that holds a file, a directory and a symlink.
	spare func() string
}

func (s site) spareFile() string { return s.spare() + "/file" }

// fileCall is one way to change what is at a path.
type fileCall struct {
	name   string
	on     []subject
	traits trait
	script func(*calls, site)
}

type trait int

const (
	// optional calls are missing from some kernels or filesystems.
	optional trait = 1 << iota
	// privileged calls succeed unconfined only for root.
	privileged
)

var (
	files    = []subject{aFile}
	dirs     = []subject{aDirectory}
	links    = []subject{aSymlink}
	absences = []subject{nothing}
	inodes   = []subject{aFile, aDirectory}
	entries  = []subject{aFile, aDirectory, aSymlink}
)

// Requests that x/sys/unix does not name.
const (
	fsIocSetVersion      = 0x40087602
	fsIocFSSetXattr      = 0x401c5820
	btrfsIocSnapCreate   = 0x50009401
	btrfsIocSubvolCreate = 0x5000940e
	noDumpFlag           = 0x40
	noDumpXflag          = 0x80
)

var (
	someTimes = str(pack[uint64](1000, 0, 2000, 0))
	attribute = str("user.mark")
	sameOwner = "-1"
	// worldACL is owner rw, group r, mask rw, others rw.
	worldACL = pack[uint32](2) + aclEntry(0x01, 6) + aclEntry(0x04, 4) + aclEntry(0x10, 6) + aclEntry(0x20, 6)
)

func aclEntry(tag, permissions uint16) string { return pack(tag, permissions) + pack(^uint32(0)) }

func fileCalls() []fileCall {
	return slices.Concat(contentCalls, creationCalls, namingCalls, metadataCalls, attributeCalls, legacyCalls)
}

func opening(flags int) func(*calls, site) {
	return func(c *calls, s site) { c.open(s.target, flags) }
}

func opening2(flags, mode uint64) func(*calls, site) {
	return func(c *calls, s site) {
		c.keep(c.sys(unix.SYS_OPENAT2, cwd, str(s.target), str(pack(flags, mode, 0)), "24"))
	}
}

var contentCalls = []fileCall{
	{"write", files, 0, func(c *calls, s site) { c.send(c.open(s.target, unix.O_WRONLY), "changed") }},
	{"O_RDWR", files, 0, opening(unix.O_RDWR)},
	{"O_APPEND", files, 0, opening(unix.O_WRONLY | unix.O_APPEND)},
	{"O_CREAT|O_TRUNC", []subject{aFile, aSymlink}, 0, opening(unix.O_WRONLY | unix.O_CREAT | unix.O_TRUNC)},
	{"O_RDONLY|O_TRUNC", files, 0, opening(unix.O_RDONLY | unix.O_TRUNC)},
	{"O_ACCMODE|O_TRUNC", files, 0, opening(unix.O_ACCMODE | unix.O_TRUNC)},
	{"O_TRUNC with high bits", files, 0, func(c *calls, s site) {
		c.keep(c.sys(unix.SYS_OPENAT, cwd, str(s.target), num(highBits|unix.O_TRUNC)))
	}},
	{"openat2", files, 0, opening2(unix.O_WRONLY, 0)},
	{"openat2 O_RDONLY|O_TRUNC", files, 0, opening2(unix.O_TRUNC, 0)},
	{"truncate", []subject{aFile, aSymlink}, 0, func(c *calls, s site) { c.sys(unix.SYS_TRUNCATE, str(s.target), "1") }},
	{"ftruncate", files, 0, func(c *calls, s site) { c.sys(unix.SYS_FTRUNCATE, c.open(s.target, unix.O_WRONLY), "1") }},
	{"mmap", files, 0, func(c *calls, s site) { c.do("mmap", c.open(s.target, unix.O_RDWR)) }},
	{"fallocate", files, 0, func(c *calls, s site) {
		c.sys(unix.SYS_FALLOCATE, c.open(s.target, unix.O_WRONLY), "0", "0", "8192")
	}},
	{"copy_file_range", files, 0, func(c *calls, s site) {
		c.sys(unix.SYS_COPY_FILE_RANGE, c.open(s.spareFile(), unix.O_RDONLY), null, c.open(s.target, unix.O_WRONLY), null, "16", "0")
	}},
	{"sendfile", files, 0, func(c *calls, s site) {
		c.sys(unix.SYS_SENDFILE, c.open(s.target, unix.O_WRONLY), c.open(s.spareFile(), unix.O_RDONLY), null, "16")
	}},
	{"reflink", files, optional, func(c *calls, s site) {
		c.sys(unix.SYS_IOCTL, c.open(s.target, unix.O_WRONLY|unix.O_TRUNC), num(unix.FICLONE), c.open(s.spareFile(), unix.O_RDONLY))
	}},
	{"reopen O_RDONLY", files, 0, func(c *calls, s site) { c.open(byNumber(c.open(s.target, unix.O_RDONLY)), unix.O_WRONLY) }},
	{"reopen O_PATH", files, 0, func(c *calls, s site) { c.open(byNumber(c.open(s.target, unix.O_PATH)), unix.O_TRUNC) }},
}

func byNumber(fd string) string { return "/proc/self/fd/" + fd }

var creationCalls = []fileCall{
	{"O_CREAT", absences, 0, opening(unix.O_WRONLY | unix.O_CREAT)},
	{"O_RDONLY|O_CREAT", absences, 0, opening(unix.O_CREAT)},
	{"O_EXCL", absences, 0, opening(unix.O_RDWR | unix.O_CREAT | unix.O_EXCL)},
	{"openat2 O_CREAT", absences, 0, opening2(unix.O_WRONLY|unix.O_CREAT, 0o644)},
	{"O_CREAT by a directory descriptor", absences, 0, func(c *calls, s site) {
		c.keep(c.sys(unix.SYS_OPENAT, c.open(path.Dir(s.target), unix.O_PATH), str(path.Base(s.target)), num(unix.O_CREAT), "0644"))
	}},
	{"O_CREAT by a dangling symlink", absences, 0, func(c *calls, s site) {
		c.do("symlink", s.target, s.spare()+"/new")
		c.do("write", s.spare()+"/new")
	}},
	{"O_CREAT inside", dirs, 0, func(c *calls, s site) { c.do("write", s.target+"/new") }},
	{"O_TMPFILE", dirs, optional, opening(unix.O_TMPFILE | unix.O_WRONLY)},
	{"O_TMPFILE and linkat", absences, optional, func(c *calls, s site) {
		fd := c.open(path.Dir(s.target), unix.O_TMPFILE|unix.O_WRONLY)
		c.sys(unix.SYS_LINKAT, cwd, str(byNumber(fd)), cwd, str(s.target), num(unix.AT_SYMLINK_FOLLOW))
	}},
	{"mkdirat", absences, 0, func(c *calls, s site) { c.do("mkdir", s.target) }},
	{"mkdirat with a slash", absences, 0, func(c *calls, s site) { c.do("mkdir", s.target+"//") }},
	{"mknodat FIFO", absences, 0, func(c *calls, s site) { c.sys(unix.SYS_MKNODAT, cwd, str(s.target), num(unix.S_IFIFO|0o644), "0") }},
	{"mknodat file", absences, 0, func(c *calls, s site) { c.sys(unix.SYS_MKNODAT, cwd, str(s.target), num(unix.S_IFREG|0o644), "0") }},
	{"symlinkat", absences, 0, func(c *calls, s site) { c.do("symlink", "anywhere", s.target) }},
	{"bind", absences, 0, func(c *calls, s site) { c.do("fbind", c.socket(unix.AF_UNIX, unix.SOCK_STREAM, 0), s.target) }},
	{"btrfs subvolume", absences, optional, func(c *calls, s site) { createSubvolume(c, s.target) }},
}

func volumeArguments(fd uint64, name string) string {
	return str(pack(fd) + name + strings.Repeat("\x00", 4088-len(name)))
}

func createSubvolume(c *calls, name string) {
	c.sys(unix.SYS_IOCTL, c.open(path.Dir(name), unix.O_RDONLY), num(btrfsIocSubvolCreate), volumeArguments(0, path.Base(name)))
}

func rename2(c *calls, from, to string, flags int) {
	c.sys(unix.SYS_RENAMEAT2, cwd, str(from), cwd, str(to), num(flags))
}

var namingCalls = []fileCall{
	{"unlinkat", []subject{aFile, aSymlink}, 0, func(c *calls, s site) { c.do("unlink", s.target) }},
	{"AT_REMOVEDIR", dirs, 0, func(c *calls, s site) { c.do("rmdir", s.target) }},
	{"rename beside", entries, 0, func(c *calls, s site) { c.do("rename", s.target, s.target+"2") }},
	{"rename away", entries, 0, func(c *calls, s site) { c.do("rename", s.target, s.spare()+"/new") }},
	{"rename a file onto", []subject{aFile, aSymlink, nothing}, 0, func(c *calls, s site) { c.do("rename", s.spareFile(), s.target) }},
	{"rename a directory onto", []subject{aDirectory, nothing}, 0, func(c *calls, s site) { c.do("rename", s.spare()+"/directory", s.target) }},
	{"rename a symlink onto", []subject{aFile, nothing}, 0, func(c *calls, s site) { c.do("rename", s.spare()+"/symlink", s.target) }},
	{"RENAME_NOREPLACE", absences, 0, func(c *calls, s site) { rename2(c, s.spareFile(), s.target, unix.RENAME_NOREPLACE) }},
	{"RENAME_EXCHANGE from", entries, 0, func(c *calls, s site) { rename2(c, s.target, s.spareFile(), unix.RENAME_EXCHANGE) }},
	{"RENAME_EXCHANGE to", entries, 0, func(c *calls, s site) { rename2(c, s.spareFile(), s.target, unix.RENAME_EXCHANGE) }},
	{"RENAME_WHITEOUT", files, optional, func(c *calls, s site) { rename2(c, s.target, s.target+"2", unix.RENAME_WHITEOUT) }},
	{"linkat to", absences, 0, func(c *calls, s site) { c.do("link", s.spareFile(), s.target) }},
	{"linkat beside", []subject{aFile, aSymlink}, 0, func(c *calls, s site) { c.do("link", s.target, s.target+"2") }},
	{"linkat away", files, 0, func(c *calls, s site) { c.do("link", s.target, s.spare()+"/new") }},
	{"linkat by /proc", files, 0, func(c *calls, s site) {
		c.sys(unix.SYS_LINKAT, cwd, str(byNumber(c.open(s.target, unix.O_PATH))), cwd, str(s.spare()+"/new"), num(unix.AT_SYMLINK_FOLLOW))
	}},
	{"linkat AT_EMPTY_PATH", files, privileged, func(c *calls, s site) {
		c.sys(unix.SYS_LINKAT, c.open(s.target, unix.O_PATH), str(""), cwd, str(s.spare()+"/new"), num(unix.AT_EMPTY_PATH))
	}},
}

var metadataCalls = []fileCall{
	{"fchmodat", entries, 0, func(c *calls, s site) { c.do("chmod", s.target, "0777") }},
	{"fchmod", inodes, 0, func(c *calls, s site) { c.sys(unix.SYS_FCHMOD, c.open(s.target, unix.O_RDONLY), "0777") }},
	{"fchmodat by /proc", inodes, 0, func(c *calls, s site) { c.do("chmod", byNumber(c.open(s.target, unix.O_PATH)), "0777") }},
	{"fchmodat2", files, optional, func(c *calls, s site) {
		c.sys(unix.SYS_FCHMODAT2, cwd, str(s.target), "0777", num(unix.AT_SYMLINK_NOFOLLOW))
	}},
	{"fchmodat2 AT_EMPTY_PATH", files, optional, func(c *calls, s site) {
		c.sys(unix.SYS_FCHMODAT2, c.open(s.target, unix.O_PATH), str(""), "0777", num(unix.AT_EMPTY_PATH))
	}},
	{"fchownat", inodes, 0, func(c *calls, s site) { c.sys(unix.SYS_FCHOWNAT, cwd, str(s.target), sameOwner, sameOwner, "0") }},
	{"fchownat AT_SYMLINK_NOFOLLOW", links, 0, func(c *calls, s site) {
		c.sys(unix.SYS_FCHOWNAT, cwd, str(s.target), sameOwner, sameOwner, num(unix.AT_SYMLINK_NOFOLLOW))
	}},
	{"fchownat AT_EMPTY_PATH", entries, 0, func(c *calls, s site) {
		c.sys(unix.SYS_FCHOWNAT, c.open(s.target, unix.O_PATH|unix.O_NOFOLLOW), str(""), sameOwner, sameOwner, num(unix.AT_EMPTY_PATH))
	}},
	{"fchown", files, 0, func(c *calls, s site) { c.sys(unix.SYS_FCHOWN, c.open(s.target, unix.O_RDONLY), sameOwner, sameOwner) }},
	{"utimensat", entries, 0, func(c *calls, s site) { c.sys(unix.SYS_UTIMENSAT, cwd, str(s.target), someTimes, "0") }},
	{"utimensat now", files, 0, func(c *calls, s site) { c.do("touch", s.target) }},
	{"utimensat AT_SYMLINK_NOFOLLOW", links, 0, func(c *calls, s site) {
		c.sys(unix.SYS_UTIMENSAT, cwd, str(s.target), someTimes, num(unix.AT_SYMLINK_NOFOLLOW))
	}},
	{"utimensat AT_EMPTY_PATH", files, 0, func(c *calls, s site) {
		c.sys(unix.SYS_UTIMENSAT, c.open(s.target, unix.O_PATH), str(""), someTimes, num(unix.AT_EMPTY_PATH))
	}},
	{"futimens", inodes, 0, func(c *calls, s site) {
		c.sys(unix.SYS_UTIMENSAT, c.open(s.target, unix.O_RDONLY), null, someTimes, "0")
	}},
}

func settingFlags(request int) func(*calls, site) {
	return func(c *calls, s site) {
		fd := c.open(s.target, unix.O_RDONLY)
		if old := c.fetch(unix.SYS_IOCTL, fd, num(unix.FS_IOC_GETFLAGS), out(8)); c.errno == 0 {
			c.sys(unix.SYS_IOCTL, fd, num(request), str(pack(binary.NativeEndian.Uint64([]byte(old))|noDumpFlag)))
		}
	}
}

// Files and directories start with the attribute user.mark, where the filesystem has such.
var attributeCalls = []fileCall{
	{"setxattr", inodes, optional, func(c *calls, s site) { c.sys(unix.SYS_SETXATTR, str(s.target), attribute, str("new"), "3", "0") }},
	{"lsetxattr", files, optional, func(c *calls, s site) { c.sys(unix.SYS_LSETXATTR, str(s.target), attribute, str("new"), "3", "0") }},
	{"fsetxattr", files, optional, func(c *calls, s site) {
		c.sys(unix.SYS_FSETXATTR, c.open(s.target, unix.O_RDONLY), attribute, str("new"), "3", "0")
	}},
	{"setxattrat", files, optional, func(c *calls, s site) {
		c.sys(unix.SYS_SETXATTRAT, cwd, str(s.target), "0", attribute, vec("new"), "16")
	}},
	{"removexattr", inodes, optional, func(c *calls, s site) { c.sys(unix.SYS_REMOVEXATTR, str(s.target), attribute) }},
	{"lremovexattr", files, optional, func(c *calls, s site) { c.sys(unix.SYS_LREMOVEXATTR, str(s.target), attribute) }},
	{"fremovexattr", files, optional, func(c *calls, s site) { c.sys(unix.SYS_FREMOVEXATTR, c.open(s.target, unix.O_RDONLY), attribute) }},
	{"removexattrat", files, optional, func(c *calls, s site) { c.sys(unix.SYS_REMOVEXATTRAT, cwd, str(s.target), "0", attribute) }},
	{"access ACL", files, optional, func(c *calls, s site) {
		c.sys(unix.SYS_SETXATTR, str(s.target), str("system.posix_acl_access"), str(worldACL), num(len(worldACL)), "0")
	}},
	{"default ACL", dirs, optional, func(c *calls, s site) {
		c.sys(unix.SYS_SETXATTR, str(s.target), str("system.posix_acl_default"), str(worldACL), num(len(worldACL)), "0")
	}},
	{"FS_IOC_SETFLAGS", inodes, optional, settingFlags(unix.FS_IOC_SETFLAGS)},
	{"FS_IOC_SETFLAGS with high bits", files, optional, settingFlags(highBits | unix.FS_IOC_SETFLAGS)},
	{"FS_IOC_FSSETXATTR", files, optional, func(c *calls, s site) {
		c.sys(unix.SYS_IOCTL, c.open(s.target, unix.O_RDONLY), num(fsIocFSSetXattr), str(pack[uint32](noDumpXflag, 0, 0, 0, 0, 0, 0)))
	}},
	{"file_setattr", files, optional, func(c *calls, s site) {
		c.sys(unix.SYS_FILE_SETATTR, cwd, str(s.target), str(pack[uint64](noDumpXflag, 0, 0)), "24", "0")
	}},
	{"FS_IOC_SETVERSION", files, optional, func(c *calls, s site) {
		c.sys(unix.SYS_IOCTL, c.open(s.target, unix.O_RDONLY), num(fsIocSetVersion), str(pack[uint64](7)))
	}},
	{"FS_IOC_SET_ENCRYPTION_POLICY", dirs, optional, func(c *calls, s site) {
		policy := []byte{unix.FSCRYPT_POLICY_V1, unix.FSCRYPT_MODE_AES_256_XTS, unix.FSCRYPT_MODE_AES_256_CTS, 0}
		c.sys(unix.SYS_IOCTL, c.open(s.target, unix.O_RDONLY), num(unix.FS_IOC_SET_ENCRYPTION_POLICY), str(string(policy)+"8 bytes."))
	}},
	{"FS_IOC_ENABLE_VERITY", files, optional, func(c *calls, s site) {
		arguments := pack[uint32](1, unix.FS_VERITY_HASH_ALG_SHA256, 4096) + strings.Repeat("\x00", 116)
		c.sys(unix.SYS_IOCTL, c.open(s.target, unix.O_RDONLY), num(unix.FS_IOC_ENABLE_VERITY), str(arguments))
	}},
}
