package launch

import (
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"agentsuite-provider/internal/child"
	"agentsuite-provider/internal/sigaction"

	"golang.org/x/sys/unix"
)

// terminal shares our controlling terminal with the command's process group.
//
// When a shell made us a job of our own, the command gets the terminal at once.
// In a pipeline or a script the rest of our group needs it too, so it goes to
// whichever group last stopped for want of it, and we relay the keys' signals.
// A nil terminal is none. Its ioctls fail only after a hang-up, when there is
// nothing left to share.
type terminal struct {
	fd, ours, theirs int
	// leads means that we lead our group, and alone that no pipeline shares it.
	leads, alone bool
}

func openTerminal() *terminal {
	fd, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	t := &terminal{fd: fd, ours: unix.Getpgrp()}
	t.leads = t.ours == os.Getpid()
	t.alone = t.leads && foreground(0) != 0 && foreground(1) != 0
	return t
}

// group gives the command the place in its group that we have in ours, unless
// someone must notice when it wants the terminal.
func (t *terminal) group() child.Group {
	switch {
	case t != nil && !t.alone:
		return child.Watched
	case unix.Getpgrp() == os.Getpid():
		return child.Leader
	}
	return child.Member
}

// share begins job control for the group of a process.
func (t *terminal) share(command int) {
	if t == nil {
		return
	}
	t.theirs, _ = unix.Getpgid(command)
	if t.alone && t.heldBy(t.ours) {
		t.give(t.theirs)
	}
	wanted := make(chan os.Signal, 1)
	signal.Notify(wanted, unix.SIGTTIN, unix.SIGTTOU)
	go func() {
		for range wanted {
			if t.heldBy(t.theirs) {
				t.give(t.ours)
				_ = unix.Kill(0, unix.SIGCONT)
			}
		}
	}()
}

// foreground is 0 unless fd is our controlling terminal.
func foreground(fd int) int {
	group, _ := unix.IoctlGetUint32(fd, unix.TIOCGPGRP)
	return int(group)
}

func (t *terminal) heldBy(group int) bool { return foreground(t.fd) == group }

// give works from the background too, with SIGTTOU blocked.
func (t *terminal) give(group int) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer block(unix.SIGTTOU)()
	_ = unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, group)
}

// killed passes Ctrl-C or Ctrl-\ on to the rest of our job, which missed it if
// the command had the terminal. A calling script would otherwise carry on.
func (t *terminal) killed(by syscall.Signal) {
	if t != nil && !t.alone && (by == unix.SIGINT || by == unix.SIGQUIT) && t.heldBy(t.theirs) {
		t.give(t.ours)
		_ = unix.Kill(0, by)
	}
}

// reclaim takes the terminal back from a process group that has gone.
func (t *terminal) reclaim() {
	if t == nil || t.theirs == 0 {
		return
	}
	// From the background, our last words would raise it for ever.
	sigaction.Ignore(unix.SIGTTOU)
	if group := foreground(t.fd); group != 0 && group != t.ours && unix.Kill(-group, 0) == unix.ESRCH {
		t.give(t.ours)
	}
}
