package mediate

import (
	"errors"
	"path"
	"strings"

	"agentsuite-provider/internal/fsdeny"
	"agentsuite-provider/internal/plan"

	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"golang.org/x/sys/unix"
)

// bind notes a Unix socket as the command's own, and makes its file where the
// kernel would not let the command. Continuing is always safe.
func bind(c *call, a args) error {
	socket, err := c.file(a[0])
	if err != nil {
		return errContinue
	}
	if domain, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_DOMAIN); domain != unix.AF_UNIX {
		return errContinue
	}
	if err := c.own.add(socket); err != nil || !c.watchesFiles() {
		return errContinue
	}
	at, err := c.address(a[1], a[2])
	name, abstract, ok := at.unixName()
	if err != nil || !ok || abstract {
		return errContinue
	}
	p, err := c.locateName(fdcwd, name)
	if err != nil || p.dots() || c.check(p, makeOther) != nil {
		return errContinue
	}
	if err := c.takeUmask(); err != nil {
		return err
	}
	if c.bindAsWritten(socket, at, name, p) == nil {
		return nil
	}
	return bindFrom(p.fd, socket, unixAddress(p.name()))
}

func bindFrom(dir, socket int, at address) error {
	if err := unix.Fchdir(dir); err != nil {
		return err
	}
	return at.to(unix.SYS_BIND, socket)
}

var errOtherWay = errors.New("the path cannot be bound as written")

// bindAsWritten binds the caller's own text, which getsockname will return and
// some programs connect to. There is no bindat, so the kernel resolves that
// text again, and it must be unable to end up anywhere forbidden.
func (c *call) bindAsWritten(socket int, at address, name string, p place) error {
	cwd, err := c.descriptor(fdcwd)
	if err != nil {
		return err
	}
	cwdPath, cwdErr := c.pathOf(cwd)
	target, err := c.pathAt(p)
	if err != nil || cwdErr != nil {
		return errOtherWay
	}
	ours, _ := fsdeny.Stat(cwd, path.Dir(name)+"/.")
	if theirs, err := fsdeny.Stat(p.fd, ""); err != nil || ours.ID != theirs.ID {
		return errOtherWay
	}
	if dir := plan.Parent(target); dir == "/" || c.Layout.IsAncestor(dir) {
		// Every directory on this path is immovable.
		if !strings.Contains(name, "..") && (path.Clean(name) == target || path.Join(cwdPath, name) == target && !path.IsAbs(name)) {
			return bindFrom(cwd, socket, at)
		}
		return errOtherWay
	}
	if c.immovable(place{fd: p.fd}) {
		return errOtherWay
	}
	// Nothing is restricted beneath this directory, and Landlock keeps a thread to it.
	result := make(chan error, 1)
	if err := c.onThread(func() {
		unix.Umask(c.umask)
		err := confineSockets(p.fd)
		if err == nil {
			err = bindFrom(cwd, socket, at)
		}
		result <- err
	}); err != nil {
		return err
	}
	return <-result
}

// confineSockets lets this thread make sockets only beneath dir.
func confineSockets(dir int) error {
	ruleset, err := ll.LandlockCreateRuleset(&ll.RulesetAttr{HandledAccessFS: ll.AccessFSMakeSock}, 0)
	if err != nil {
		return err
	}
	defer unix.Close(ruleset) //nolint:errcheck // never written
	return errors.Join(
		ll.LandlockAddPathBeneathRule(ruleset, &ll.PathBeneathAttr{AllowedAccess: ll.AccessFSMakeSock, ParentFd: dir}, 0),
		unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
		ll.LandlockRestrictSelf(ruleset, 0))
}
