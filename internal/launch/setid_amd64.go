package launch

import (
	"agentsuite-provider/internal/seccomp"

	"golang.org/x/sys/unix"
)

// legacySetIDRules cover the calls from before the *at family.
func legacySetIDRules() []seccomp.Rule {
	return []seccomp.Rule{noSetID(unix.SYS_CHMOD, 1), noSetID(unix.SYS_MKNOD, 1), noSetID(unix.SYS_CREAT, 1), noSetID(unix.SYS_OPEN, 2, creates(1))}
}
