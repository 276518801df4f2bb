package launch

import (
	"os"
	"syscall"
	"time"

	"agentsuite-provider/internal/sigaction"

	"golang.org/x/sys/unix"
)

// Terminal shares our controlling terminal with the command's process group.
//
// When a shell made us a job of our own, the command gets the terminal at once.
// In a pipeline or a script the rest of our group needs it too, so the command
// gets it only when it stops for want of it; until then we relay the keys'
// signals. A nil Terminal is none. Its ioctls fail only after a hang-up, when
// there is nothing left to share.
type Terminal struct {
	fd, ours, theirs int
	alone            bool
}

// ShareTerminal prepares job control for the command's process group.
func ShareTerminal(group int) *Terminal {
	fd, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	// Or else we would stop when we take the terminal back, or report an error.
	sigaction.Ignore(unix.SIGTTOU)
	t := &Terminal{fd: fd, ours: unix.Getpgrp(), theirs: group}
	t.alone = t.ours == os.Getpid() && foreground(0) != 0 && foreground(1) != 0
	if t.alone && foreground(fd) == t.ours {
		t.give(group)
	}
	return t
}

// foreground is 0 unless fd is our controlling terminal.
func foreground(fd int) int {
	group, _ := unix.IoctlGetUint32(fd, unix.TIOCGPGRP)
	return int(group)
}

func (t *Terminal) give(group int) { _ = unix.IoctlSetPointerInt(t.fd, unix.TIOCSPGRP, group) }

// stopped answers a stop of the command, and says whether to continue it.
// Without a terminal there is no job control, and we keep watching the host.
func (t *Terminal) stopped(by syscall.Signal) bool {
	if t == nil {
		return false
	}
	wantsTerminal := by == unix.SIGTTIN || by == unix.SIGTTOU
	had := foreground(t.fd) == t.theirs
	if !wantsTerminal || foreground(t.fd) != t.ours {
		if had {
			t.give(t.ours)
		}
		// If the command had the terminal, the rest of our job missed the key.
		suffer(by, had && by == unix.SIGTSTP && !t.alone)
	}
	switch {
	case foreground(t.fd) == t.ours && (t.alone || had || wantsTerminal):
		t.give(t.theirs)
	case wantsTerminal:
		// An orphaned group cannot stop, and would spin.
		time.Sleep(50 * time.Millisecond)
	}
	return true
}

// killed passes Ctrl-C or Ctrl-\ on to the rest of our job, which missed it if
// the command had the terminal. A calling script would otherwise carry on.
func (t *Terminal) killed(by syscall.Signal) {
	if t != nil && !t.alone && (by == unix.SIGINT || by == unix.SIGQUIT) && foreground(t.fd) == t.theirs {
		t.give(t.ours)
		_ = unix.Kill(0, by)
	}
}

// Reclaim takes the terminal back from a process group that has gone.
func (t *Terminal) Reclaim() {
	if t == nil {
		return
	}
	if group := foreground(t.fd); group != 0 && group != t.ours && unix.Kill(-group, 0) == unix.ESRCH {
		t.give(t.ours)
	}
}
