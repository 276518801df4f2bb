package launch

import (
	"errors"
	"fmt"

	"agentsuite-provider/internal/capcheck"
	"agentsuite-provider/internal/child"
	"agentsuite-provider/internal/fsdeny"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
)

const directoryWrites = ll.AccessFSRemoveDir | ll.AccessFSRemoveFile | ll.AccessFSMakeChar | ll.AccessFSMakeDir | ll.AccessFSMakeReg |
	ll.AccessFSMakeSock | ll.AccessFSMakeFifo | ll.AccessFSMakeBlock | ll.AccessFSMakeSym | ll.AccessFSRefer

// ruleset is the command's one Landlock layer. Besides what it grants, being in
// a domain seals the mounts and keeps the command out of other processes.
type ruleset struct {
	fd int
	// fileWrites and directoryWrites are the rights to change files that it handles.
	fileWrites, directoryWrites uint64
}

// rulesets are made before the fork, for the child to have them too. Which one
// applies is known only later.
type rulesets struct {
	// full handles every write. light is for a tree where all would be granted:
	// each handled right costs a walk up to the root in every call that needs it.
	full, light ruleset
	// spare is a descriptor number that the child may use, since a rule holds
	// its descriptor in memory that is written before the child runs.
	spare int
}

func newRulesets(m capcheck.Mechanisms) (rulesets, error) {
	from := func(abi int, rights uint64) uint64 {
		if m.LandlockABI < abi {
			return 0
		}
		return rights
	}
	all := rulesets{
		full: ruleset{fileWrites: ll.AccessFSWriteFile | from(capcheck.ABITruncate, ll.AccessFSTruncate), directoryWrites: directoryWrites},
		// Any ruleset denies REFER unless it grants it.
		light: ruleset{directoryWrites: ll.AccessFSRefer},
	}
	attr := ll.RulesetAttr{Scoped: from(capcheck.ABIScopes, ll.ScopeAbstractUnixSocket)}
	if m.Egress == capcheck.Mediator {
		attr.HandledAccessNet = from(capcheck.ABITCP, ll.AccessNetConnectTCP) | from(capcheck.ABIUDP, ll.AccessNetConnectSendUDP)
	}
	var err error
	for _, r := range [...]*ruleset{&all.full, &all.light} {
		attr.HandledAccessFS = r.fileWrites | r.directoryWrites | from(capcheck.ABIUnix, ll.AccessFSResolveUnix)
		if r.fd, err = ll.LandlockCreateRuleset(&attr, 0); err != nil {
			return all, fmt.Errorf("create a Landlock ruleset: %w", err)
		}
	}
	all.spare, err = unix.FcntlInt(uintptr(all.full.fd), unix.F_DUPFD_CLOEXEC, 3)
	return all, err
}

// apply queues the steps that restrict the command, and closes our descriptors.
func (all rulesets) apply(p *child.Process, c Confinement, m capcheck.Mechanisms) error {
	r, grants := all.full, c.Layout.Writable()
	if grants[0].Path == "/" {
		r = all.light
	}
	for _, grant := range grants {
		r.grantWrites(p, grant, all.spare)
	}
	p.Call("apply the Landlock ruleset", "", unix.SYS_LANDLOCK_RESTRICT_SELF, uintptr(r.fd), 0)
	var errs []error
	for _, fd := range c.Descriptors.Written {
		errs = append(errs, r.grantOpen(fd, r.fileWrites))
	}
	if queues := c.Layout.MessageQueues(); queues != "" {
		if fd, err := unix.Open(queues, unix.O_PATH|unix.O_CLOEXEC, 0); err == nil {
			errs = append(errs, r.grantOpen(fd, r.fileWrites), unix.Close(fd))
		}
	}
	if m.LandlockJudgesUnix() {
		for _, fd := range c.Sockets {
			errs = append(errs, r.grantOpen(fd, ll.AccessFSResolveUnix))
		}
	}
	return errors.Join(append(errs, unix.Close(all.full.fd), unix.Close(all.light.fd), unix.Close(all.spare))...)
}

// grantOpen grants rights on a file that we have open. One that no path leads
// to (EBADFD) is outside Landlock's reach anyway.
func (r ruleset) grantOpen(fd int, rights uint64) error {
	if rights == 0 {
		return nil
	}
	if err := ll.LandlockAddPathBeneathRule(r.fd, &ll.PathBeneathAttr{AllowedAccess: rights, ParentFd: fd}, 0); err != nil && err != unix.EBADFD {
		return fmt.Errorf("add a Landlock rule: %w", err)
	}
	return nil
}

// grantWrites has the child grant writing at a path in its own tree.
func (r ruleset) grantWrites(p *child.Process, grant fsdeny.Grant, spare int) {
	const action = "grant writing at"
	name, rights := grant.Path, r.fileWrites
	if grant.Dir {
		rights |= r.directoryWrites
	}
	p.Call(action, name, unix.SYS_OPENAT, child.FDCWD, p.String(name), unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC).Save()
	p.Call(action, name, unix.SYS_DUP3, child.Saved, uintptr(spare), unix.O_CLOEXEC)
	p.Call(action, name, unix.SYS_CLOSE, child.Saved)
	p.Call(action, name, unix.SYS_LANDLOCK_ADD_RULE, uintptr(r.fd), ll.RuleTypePathBeneath,
		child.Value(p, ll.PathBeneathAttr{AllowedAccess: rights, ParentFd: spare}), 0)
}
