package launch

import (
	"os"
	"os/signal"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"agentsuite-provider/internal/child"
	"agentsuite-provider/internal/sigaction"

	"golang.org/x/sys/unix"
)

// CatchSignals keeps the signals meant for the command until Wait passes them
// on. Call it after the fork, so that the command inherits what we did.
func CatchSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 32)
	signal.Notify(signals, unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2,
		unix.SIGALRM, unix.SIGABRT, unix.SIGWINCH, unix.SIGTSTP, unix.SIGCONT)
	return signals
}

// Wait relays signals and stops until the command ends. It returns io.EOF if
// the sandbox was killed first. resumed is called after each of our own stops,
// before the sandbox runs again.
func (l *Launch) Wait(signals <-chan os.Signal, resumed func()) (syscall.WaitStatus, error) {
	var interrupted atomic.Bool
	go func() {
		for caught := range signals {
			s := caught.(syscall.Signal)
			interrupted.CompareAndSwap(false, s == unix.SIGINT || s == unix.SIGQUIT)
			l.relay(s)
		}
	}()
	for {
		status, err := l.Status()
		if status.Signaled() && !interrupted.Load() {
			l.terminal.killed(status.Signal())
		}
		if err != nil || !status.Stopped() {
			return status, err
		}
		l.stopped(status.StopSignal(), resumed)
	}
}

// relay passes a signal on. Whether it was sent to our whole group cannot be
// known, so it goes where its usual sender would have sent it.
func (l *Launch) relay(s syscall.Signal) {
	t := l.terminal
	switch {
	case s == unix.SIGCONT && t != nil:
		// We stop with the command and continue it ourselves. A second, late
		// SIGCONT could undo its next stop.
	case s == unix.SIGINT, s == unix.SIGQUIT, s == unix.SIGTSTP, s == unix.SIGWINCH, s == unix.SIGCONT,
		s == unix.SIGHUP && t != nil, s == unix.SIGTERM && t != nil && t.leads:
		l.Signal(s, child.CommandsGroup)
	default:
		l.Signal(s, child.Command)
	}
}

// handlersGrace lets the rest of a stopped job put the terminal in order.
const handlersGrace = 30 * time.Millisecond

// stopped answers a stop of the command. Without a terminal there is no job
// control to take part in.
func (l *Launch) stopped(by syscall.Signal, resumed func()) {
	t := l.terminal
	if t == nil || by == unix.SIGSTOP && !t.alone {
		return
	}
	wantsTerminal := by == unix.SIGTTIN || by == unix.SIGTTOU
	had := t.heldBy(t.theirs)
	if !wantsTerminal || t.leads && !had && !t.heldBy(t.ours) {
		// While we are stopped nothing watches the host, so nothing may run.
		time.Sleep(handlersGrace)
		l.Signal(unix.SIGSTOP, child.Everyone)
		if had {
			t.give(t.ours)
		}
		// If the command had the terminal, the rest of our job missed the key.
		suffer(by, had && by == unix.SIGTSTP && !t.alone)
		resumed()
		defer l.Signal(unix.SIGCONT, child.Everyone)
	} else {
		defer l.Signal(unix.SIGCONT, child.CommandsGroup)
	}
	switch {
	case t.heldBy(t.ours) && (t.alone || had || wantsTerminal):
		t.give(t.theirs)
	case wantsTerminal:
		// It will ask again, until our job is in the foreground.
		time.Sleep(50 * time.Millisecond)
	}
}

// suffer takes a signal's default action, which Go's handlers would prevent,
// alone or with our whole process group. After a stop it returns when we are
// continued.
func suffer(s syscall.Signal, group bool) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer sigaction.Default(s)()
	// Our copy is pending before the group's is sent, so a SIGCONT cancels both.
	defer block(s)()
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), s)
	if group {
		_ = unix.Kill(0, s)
	}
}

// block holds a signal back from this thread until unblock is called.
func block(s syscall.Signal) (unblock func()) {
	var set unix.Sigset_t
	set.Val[0] = 1 << (s - 1)
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, &set, nil)
	return func() { _ = unix.PthreadSigmask(unix.SIG_UNBLOCK, &set, nil) }
}

// Exit ends this process with a wait status.
func Exit(status syscall.WaitStatus) {
	if !status.Signaled() {
		os.Exit(status.ExitStatus())
	}
	// The command has left its own core, if any.
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0)
	_ = unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{})
	suffer(status.Signal(), false)
	// Only the init of a PID namespace gets here.
	os.Exit(128 + int(status.Signal()))
}
