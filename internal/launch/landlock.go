package launch

import (
	"fmt"

	"agentsuite-provider/internal/capcheck"
	"agentsuite-provider/internal/child"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
)

const directoryWrites = ll.AccessFSRemoveDir | ll.AccessFSRemoveFile | ll.AccessFSMakeChar | ll.AccessFSMakeDir | ll.AccessFSMakeReg |
	ll.AccessFSMakeSock | ll.AccessFSMakeFifo | ll.AccessFSMakeBlock | ll.AccessFSMakeSym | ll.AccessFSRefer

// ruleset is the command's one Landlock layer. Besides what it grants, being in
// a domain seals the mounts and keeps the command out of other processes.
type ruleset struct {
	fd int
	// spare is a descriptor number that the child may use, since a rule holds
	// its descriptor in memory that is written before the child runs.
	spare      int
	fileWrites uint64
}

// newRuleset must be called before the fork, for the child to have it too.
func newRuleset(m capcheck.Mechanisms) (ruleset, error) {
	from := func(abi int, rights uint64) uint64 {
		if m.LandlockABI < abi {
			return 0
		}
		return rights
	}
	r := ruleset{fileWrites: ll.AccessFSWriteFile | from(capcheck.ABITruncate, ll.AccessFSTruncate)}
	attr := ll.RulesetAttr{
		HandledAccessFS: r.fileWrites | directoryWrites | from(capcheck.ABIUnix, ll.AccessFSResolveUnix),
		Scoped:          from(capcheck.ABIScopes, ll.ScopeAbstractUnixSocket),
	}
	if m.Egress == capcheck.Mediator {
		attr.HandledAccessNet = from(capcheck.ABITCP, ll.AccessNetConnectTCP) | from(capcheck.ABIUDP, ll.AccessNetConnectSendUDP)
	}
	var err error
	if r.fd, err = ll.LandlockCreateRuleset(&attr, 0); err == nil {
		r.spare, err = unix.FcntlInt(uintptr(r.fd), unix.F_DUPFD_CLOEXEC, 3)
	}
	if err != nil {
		return r, fmt.Errorf("create a Landlock ruleset: %w", err)
	}
	return r, nil
}

// grantOpen grants rights on a file that we have open. One that no path leads
// to (EBADFD) is outside Landlock's reach anyway.
func (r ruleset) grantOpen(fd int, rights uint64) error {
	if err := ll.LandlockAddPathBeneathRule(r.fd, &ll.PathBeneathAttr{AllowedAccess: rights, ParentFd: fd}, 0); err != nil && err != unix.EBADFD {
		return fmt.Errorf("add a Landlock rule: %w", err)
	}
	return nil
}

// grantWrites has the child grant writing at a path in its own tree.
func (r ruleset) grantWrites(p *child.Process, name string, dir bool) {
	const action = "grant writing at"
	rights := r.fileWrites
	if dir {
		rights |= directoryWrites
	}
	p.Call(action, name, unix.SYS_OPENAT, child.FDCWD, p.String(name), unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC).Save()
	p.Call(action, name, unix.SYS_DUP3, child.Saved, uintptr(r.spare), unix.O_CLOEXEC)
	p.Call(action, name, unix.SYS_CLOSE, child.Saved)
	p.Call(action, name, unix.SYS_LANDLOCK_ADD_RULE, uintptr(r.fd), ll.RuleTypePathBeneath,
		child.Value(p, ll.PathBeneathAttr{AllowedAccess: rights, ParentFd: r.spare}), 0)
}
