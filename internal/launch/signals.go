package launch

import (
	"os"
	"os/signal"
	"runtime"
	"sync/atomic"
	"syscall"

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
// the sandbox was killed first.
func (l *Launch) Wait(signals <-chan os.Signal, terminal *Terminal) (syscall.WaitStatus, error) {
	var interrupted atomic.Bool
	go func() {
		for caught := range signals {
			switch s := caught.(syscall.Signal); s {
			case unix.SIGCONT:
				// With a terminal we stop with the command and continue it ourselves.
				// A second, late SIGCONT could undo its next stop.
				if terminal == nil {
					l.Signal(s, true)
				}
			case unix.SIGINT, unix.SIGQUIT, unix.SIGTSTP, unix.SIGWINCH, unix.SIGHUP:
				// A terminal or a shell sends these to a whole job.
				interrupted.CompareAndSwap(false, s == unix.SIGINT || s == unix.SIGQUIT)
				l.Signal(s, true)
			default:
				l.Signal(s, false)
			}
		}
	}()
	for {
		status, err := l.Status()
		if status.Signaled() && !interrupted.Load() {
			terminal.killed(status.Signal())
		}
		if err != nil || !status.Stopped() {
			return status, err
		}
		if terminal.stopped(status.StopSignal()) {
			l.Signal(unix.SIGCONT, true)
		}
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
	var set unix.Sigset_t
	set.Val[0] = 1 << (s - 1)
	_ = unix.PthreadSigmask(unix.SIG_BLOCK, &set, nil)
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), s)
	if group {
		_ = unix.Kill(0, s)
	}
	_ = unix.PthreadSigmask(unix.SIG_UNBLOCK, &set, nil)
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
