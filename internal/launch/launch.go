// Package launch builds the boundary round a command: namespaces, credentials,
// descriptors, Landlock, seccomp, the terminal and signals.
//
// The methods of Launch are the steps of one launch, in the order of this file.
package launch

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"syscall"

	"agentsuite-provider/internal/capcheck"
	"agentsuite-provider/internal/child"
	"agentsuite-provider/internal/fsdeny"
	"agentsuite-provider/internal/mounts"
	"agentsuite-provider/internal/refusal"
	"agentsuite-provider/internal/seccomp"

	"golang.org/x/sys/unix"
)

// Launch is a sandbox that is being built, and then one that runs.
type Launch struct {
	*child.Process
	how      capcheck.Mechanisms
	user     User
	rulesets rulesets
	terminal *terminal
	// command is its process id, as we number it.
	command int
	// trapping means that the filter has a listener.
	trapping bool
}

// Actions whose failure has a cause of its own.
const (
	enterDirectory = "enter the working directory"
	installFilter  = "install the seccomp filter"
)

// Fork makes the namespaces and their first process, in cgroup unless that is -1.
func Fork(how capcheck.Mechanisms, user User, cgroup int) (*Launch, error) {
	l := &Launch{how: how, user: user, terminal: openTerminal()}
	var err error
	if l.rulesets, err = newRulesets(how); err != nil {
		return nil, err
	}
	namespaces := uint64(unix.CLONE_NEWNS | unix.CLONE_NEWPID)
	if how.UserNamespace {
		namespaces |= unix.CLONE_NEWUSER
	}
	var raised unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &raised); err != nil {
		return nil, fmt.Errorf("read the descriptor limit: %w", err)
	}
	// Go raised that limit at start-up, and puts it back only on its way to an
	// exec. This one cannot succeed.
	_ = syscall.Exec("", nil, nil)
	l.Process, err = child.Fork(namespaces, cgroup, l.terminal.group())
	if _, refused := err.(syscall.Errno); refused {
		return nil, l.diagnose(capcheck.Namespaces, fmt.Errorf("cannot make the namespaces: %w", err))
	} else if err != nil {
		return nil, err
	}
	if how.UserNamespace {
		l.write("/proc/self/setgroups", "deny")
		l.write("/proc/self/gid_map", fmt.Sprintf("%d %[1]d 1", user.GID))
		l.write("/proc/self/uid_map", fmt.Sprintf("%d %[1]d 1", user.UID))
	}
	fsdeny.Isolate(l.Process)
	l.Ask()
	if err := errors.Join(l.Send(), unix.Setrlimit(unix.RLIMIT_NOFILE, &raised)); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func (l *Launch) write(name, text string) {
	l.Call("open", name, unix.SYS_OPENAT, child.FDCWD, l.String(name), unix.O_WRONLY|unix.O_CLOEXEC).Save()
	l.Call("write", name, unix.SYS_WRITE, child.Saved, l.String(text), uintptr(len(text)))
	l.Call("close", name, unix.SYS_CLOSE, child.Saved)
}

// Mounts returns the child's mount table, once no mount can enter it.
func (l *Launch) Mounts() (*mounts.Table, error) {
	if _, err := l.Await(); err != nil {
		if err == io.EOF {
			return nil, l.explain(err)
		}
		return nil, l.diagnose(capcheck.Namespaces, err)
	}
	return mounts.Of(strconv.Itoa(l.PID))
}

// DropPrivilege leaves the hidden tree for dir, becomes the user without any
// capability, and forks the command from what is then init.
func (l *Launch) DropPrivilege(dir string) error {
	// As the caller, who may be where the user could not have gone.
	l.Call(enterDirectory, dir, unix.SYS_CHDIR, l.String(dir))
	for capability := range uintptr(64) {
		l.Call("empty the bounding set", "", unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, capability).Tolerate(unix.EINVAL)
	}
	if u := l.user; u.Changed {
		l.Call("set the groups", "", unix.SYS_SETGROUPS, uintptr(len(u.Groups)), child.Value(l.Process, u.Groups...))
		l.Call("change the group", "", unix.SYS_SETRESGID, uintptr(u.GID), uintptr(u.GID), uintptr(u.GID))
		l.Call("change the user", "", unix.SYS_SETRESUID, uintptr(u.UID), uintptr(u.UID), uintptr(u.UID))
	}
	l.Call("drop the capabilities", "", unix.SYS_CAPSET,
		child.Value(l.Process, unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}), child.Value(l.Process, [2]unix.CapUserData{}))
	l.Call("set no_new_privs", "", unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1)
	// Init's /proc entry leads to the host's mounts.
	l.Call("hide init", "", unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 0)
	l.Spawn()
	if !l.user.Changed {
		l.Call("show the command", "", unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 1)
	}
	return l.Send()
}

// Confinement is what the command's own restrictions are made of.
type Confinement struct {
	Layout      *fsdeny.Layout
	Descriptors Descriptors
	// Sockets are O_PATH descriptors of the host sockets that it may reach.
	Sockets []int
	// Traps are the mediator's rules; none if it is not needed.
	Traps []seccomp.Rule
	// NoSetID keeps it from giving files set-id bits.
	NoSetID bool
}

// Confined is a command that is fully restricted and has not started.
type Confined struct {
	PID int
	// Root is an O_PATH descriptor of its root. Listener is the mediator's, or -1.
	Root, Listener int
}

// Confine applies Landlock and seccomp, and waits until every step has been done.
func (l *Launch) Confine(c Confinement) (Confined, error) {
	if err := l.rulesets.apply(l.Process, c, l.how); err != nil {
		return Confined{}, err
	}
	l.Call("close other descriptors", "", unix.SYS_CLOSE_RANGE, 3, 1<<31, unix.CLOSE_RANGE_CLOEXEC)
	for _, fd := range c.Descriptors.Kept {
		l.Call("keep descriptor", strconv.Itoa(fd), unix.SYS_FCNTL, uintptr(fd), unix.F_SETFD, 0)
	}
	rules := boundaryRules(l.how)
	if c.NoSetID {
		rules = append(rules, setIDRules()...)
	}
	filter, err := seccomp.Assemble(append(rules, c.Traps...))
	if err != nil {
		return Confined{}, err
	}
	var flags uintptr
	if l.trapping = len(c.Traps) > 0; l.trapping {
		flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
	}
	program := child.Value(l.Process, uintptr(len(filter)), child.Value(l.Process, filter...)) // struct sock_fprog
	l.Call(installFilter, "", unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, program).Save()
	answer, err := l.Sync()
	if err == nil {
		err = l.AwaitInit()
	}
	if err != nil {
		return Confined{}, l.explain(err)
	}
	l.command = answer.PID
	confined := Confined{PID: answer.PID, Listener: -1}
	if l.trapping {
		if confined.Listener, err = takeDescriptor(answer.PID, answer.Saved); err != nil {
			return confined, l.diagnose(capcheck.Listener, err)
		}
	}
	if confined.Root, err = unix.Open("/proc/"+strconv.Itoa(answer.PID)+"/root", unix.O_PATH|unix.O_CLOEXEC, 0); err != nil {
		return confined, refusal.New(refusal.Setup, "cannot read the sandbox's mounts back: "+err.Error(), "to change user, keep CAP_SYS_PTRACE")
	}
	return confined, nil
}

func takeDescriptor(pid, fd int) (int, error) {
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return -1, fmt.Errorf("pidfd_open: %w", err)
	}
	defer unix.Close(process) //nolint:errcheck // never written
	if fd, err = unix.PidfdGetfd(process, fd, 0); err != nil {
		return -1, fmt.Errorf("pidfd_getfd: %w", err)
	}
	return fd, nil
}

// Close kills the sandbox, waits for it, and takes the terminal back. The wait
// includes unmounting: while the namespace lasts, the caller's umount would
// return without flushing the filesystem.
func (l *Launch) Close() error {
	defer l.terminal.reclaim()
	return l.Process.Close()
}

// explain gives a failed step its cause and remedy, where it has one.
func (l *Launch) explain(err error) error {
	step, ok := errors.AsType[*child.StepError](err)
	switch {
	case err == io.EOF:
		return errors.New("the sandbox ended during its set-up")
	case !ok:
		return err
	case step.Action == enterDirectory:
		return refusal.New(refusal.Path, err.Error(), "start in a directory that the command may see")
	case step.Action == fsdeny.MountProc:
		return l.diagnose(capcheck.Proc, err)
	case step.Action == installFilter && l.trapping:
		return l.diagnose(capcheck.Listener, err)
	case step.Errno == unix.ENOSPC:
		return refusal.New(refusal.Setup, err.Error(), "raise the sysctl fs.mount-max, or deny fewer paths")
	case step.Errno == unix.EPERM || step.Errno == unix.ENOSYS:
		return l.diagnose(capcheck.Namespaces, err)
	}
	return err
}

func (l *Launch) diagnose(stage capcheck.Stage, err error) error {
	return capcheck.Diagnose(stage, err, l.how, os.DirFS("/"))
}
