package launch

import (
	"agentsuite-provider/internal/seccomp"

	"golang.org/x/sys/unix"
)

// setIDRules refuse every call that would give a file a set-id bit.
func setIDRules() []seccomp.Rule {
	return append(legacySetIDRules(),
		noSetID(unix.SYS_FCHMOD, 1), noSetID(unix.SYS_FCHMODAT, 2), noSetID(unix.SYS_FCHMODAT2, 2),
		noSetID(unix.SYS_MKNODAT, 2), noSetID(unix.SYS_OPENAT, 3, creates(2)),
		// A filter cannot read its mode. Callers fall back on ENOSYS.
		seccomp.On(unix.SYS_OPENAT2, seccomp.Fail(unix.ENOSYS)))
}

func noSetID(call uintptr, mode int, tests ...seccomp.Test) seccomp.Rule {
	return seccomp.On(call, seccomp.Fail(unix.EPERM), append(tests, seccomp.HasAny(mode, unix.S_ISUID|unix.S_ISGID))...)
}

// creates tests open's flags. Without these, its mode may be any number.
func creates(flags int) seccomp.Test {
	return seccomp.HasAny(flags, unix.O_CREAT|unix.O_TMPFILE&^unix.O_DIRECTORY)
}
