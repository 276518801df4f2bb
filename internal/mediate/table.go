package mediate

import (
	"agentsuite-provider/internal/capcheck"
	"agentsuite-provider/internal/seccomp"

	"golang.org/x/sys/unix"
)

// fdcwd is AT_FDCWD as an argument.
const fdcwd = ^uint64(-unix.AT_FDCWD - 1)

type callKind uint8

const (
	fileCall callKind = iota
	socketCall
)

// entry is one system call that may be trapped.
type entry struct {
	nr     uintptr
	name   string
	handle func(*call, args) error
	// modern puts an older call's arguments in the order that handle takes.
	modern func(args) args
	// when lists the tests of which one must pass for a trap; none means always.
	when []seccomp.Test
	kind callKind
}

func fileEntries() []entry {
	var ioctls []seccomp.Test
	for _, request := range attributeIoctls {
		ioctls = append(ioctls, seccomp.Is(1, request))
	}
	return append(legacyEntries(), []entry{
		{nr: unix.SYS_OPENAT, name: "open", handle: openat, when: []seccomp.Test{seccomp.HasAny(2, writingFlags)}},
		{nr: unix.SYS_OPENAT2, name: "open", handle: openat2},
		{nr: unix.SYS_MKDIRAT, name: "mkdir", handle: mkdirat},
		{nr: unix.SYS_MKNODAT, name: "mknod", handle: mknodat},
		{nr: unix.SYS_SYMLINKAT, name: "symlink", handle: symlinkat},
		{nr: unix.SYS_LINKAT, name: "link", handle: linkat},
		{nr: unix.SYS_UNLINKAT, name: "unlink", handle: unlinkat},
		{nr: unix.SYS_RENAMEAT, name: "rename", handle: renameat2, modern: func(a args) args { return args{a[0], a[1], a[2], a[3]} }},
		{nr: unix.SYS_RENAMEAT2, name: "rename", handle: renameat2},
		{nr: unix.SYS_TRUNCATE, name: "truncate", handle: truncate},
		{nr: unix.SYS_FCHMOD, name: "chmod", handle: onFile(byDescriptor, fchmod)},
		{nr: unix.SYS_FCHMODAT, name: "chmod", handle: onFile(byPathAt(3), fchmodat), modern: func(a args) args { return args{a[0], a[1], a[2]} }},
		{nr: unix.SYS_FCHMODAT2, name: "chmod", handle: onFile(byPathAt(3), fchmodat)},
		{nr: unix.SYS_FCHOWN, name: "chown", handle: onFile(byDescriptor, fchown)},
		{nr: unix.SYS_FCHOWNAT, name: "chown", handle: onFile(byPathAt(4), fchownat)},
		{nr: unix.SYS_UTIMENSAT, name: "utimes", handle: utimensat},
		{nr: unix.SYS_SETXATTR, name: "setxattr", handle: onFile(byPath, setxattr)},
		{nr: unix.SYS_LSETXATTR, name: "setxattr", handle: onFile(byLink, setxattr)},
		{nr: unix.SYS_FSETXATTR, name: "setxattr", handle: onFile(byDescriptor, setxattr)},
		{nr: unix.SYS_REMOVEXATTR, name: "removexattr", handle: onFile(byPath, removexattr)},
		{nr: unix.SYS_LREMOVEXATTR, name: "removexattr", handle: onFile(byLink, removexattr)},
		{nr: unix.SYS_FREMOVEXATTR, name: "removexattr", handle: onFile(byDescriptor, removexattr)},
		{nr: unix.SYS_IOCTL, name: "ioctl", handle: onFile(byDescriptor, ioctl), when: ioctls},
	}...)
}

// entries returns the calls that this plan needs trapped, and no others.
func (c *Config) entries() []entry {
	var entries []entry
	if c.watchesFiles() {
		entries = fileEntries()
	}
	if c.watchesFiles() || c.watchesConnect() {
		entries = append(entries, entry{nr: unix.SYS_BIND, name: "bind", handle: bind, kind: socketCall})
	}
	if c.watchesConnect() {
		entries = append(entries, entry{nr: unix.SYS_CONNECT, name: "connect", handle: connect, kind: socketCall})
	}
	if c.Plan.Exceptions.OwnListeners && c.How.Egress == capcheck.Mediator {
		entries = append(entries, entry{nr: unix.SYS_LISTEN, name: "listen", handle: listen, kind: socketCall})
	}
	return entries
}

// Rules returns the mediator's part of the seccomp filter; none if it is not needed.
func (c *Config) Rules() []seccomp.Rule {
	var rules []seccomp.Rule
	missing := func(calls ...uintptr) {
		for _, nr := range calls {
			rules = append(rules, seccomp.On(nr, seccomp.Fail(unix.ENOSYS)))
		}
	}
	if c.Layout.Mediated {
		// Their callers fall back on the older calls.
		missing(unix.SYS_SETXATTRAT, unix.SYS_REMOVEXATTRAT, unix.SYS_FILE_SETATTR)
		if c.How.LandlockABI < capcheck.ABITruncate {
			// Its flags could turn into O_TRUNC after we continued it.
			missing(unix.SYS_OPENAT2)
		}
	}
	if c.Performs() {
		// We would undo a layer that the command added.
		missing(unix.SYS_LANDLOCK_CREATE_RULESET, unix.SYS_LANDLOCK_ADD_RULE, unix.SYS_LANDLOCK_RESTRICT_SELF)
	}
	for _, e := range c.entries() {
		if len(e.when) == 0 {
			rules = append(rules, seccomp.On(e.nr, seccomp.Notify))
		}
		for _, test := range e.when {
			rules = append(rules, seccomp.On(e.nr, seccomp.Notify, test))
		}
	}
	return rules
}
