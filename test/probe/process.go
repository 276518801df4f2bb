package main

import (
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// takesRest reports whether an operation's arguments may contain ";".
func takesRest(name string) bool {
	return slices.Contains([]string{"echo", "exec", "run", "detach", "inject", "traced"}, name)
}

func init() {
	// echo reports its arguments, each followed by a NUL.
	operations["echo"] = func(a []string) (text string, _ error) {
		for _, arg := range a {
			text += arg + "\x00"
		}
		return text, nil
	}
	operations["getenv"] = func(a []string) (string, error) { return os.Getenv(a[0]), nil }
	// id reports UID:GID.
	operations["id"] = func([]string) (string, error) {
		return strconv.Itoa(os.Getuid()) + ":" + strconv.Itoa(os.Getgid()), nil
	}
	operations["exit"] = func(a []string) (string, error) {
		os.Exit(number(a[0]))
		return "", nil
	}
	// sleep DURATION, written as 10s.
	operations["sleep"] = func(a []string) (string, error) {
		time.Sleep(must(time.ParseDuration(a[0])))
		return "", nil
	}
	// exec PROGRAM ARG… replaces the probe, and passes on no capability that
	// the test holds in its own user namespace.
	operations["exec"] = func(a []string) (string, error) {
		check(unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0))
		return "", unix.Exec(must(exec.LookPath(a[0])), a, os.Environ())
	}
	// run PROGRAM ARG… runs a child and exits as it does.
	operations["run"] = func(a []string) (string, error) {
		cmd := child(a)
		if err := cmd.Run(); cmd.ProcessState == nil {
			return "", err
		}
		os.Exit(cmd.ProcessState.ExitCode())
		return "", nil
	}
	// detach OP ARG… leaves a probe running in a session of its own.
	operations["detach"] = func(a []string) (string, error) {
		cmd := child(append([]string{self()}, a...))
		cmd.Stdin, cmd.SysProcAttr = nil, &syscall.SysProcAttr{Setsid: true}
		return "", cmd.Start()
	}
	// clone FLAGS, unshare FLAGS and enter CGROUP run a probe with the remaining
	// arguments in new namespaces or, by clone3, in another cgroup.
	operations["clone"] = func(a []string) (string, error) {
		return spawn(&syscall.SysProcAttr{Cloneflags: uintptr(number(a[0]))}, a[1:])
	}
	operations["unshare"] = func(a []string) (string, error) {
		return spawn(&syscall.SysProcAttr{Unshareflags: uintptr(number(a[0]))}, a[1:])
	}
	operations["enter"] = func(a []string) (string, error) {
		fd, err := unix.Open(a[0], unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return "", err
		}
		return spawn(&syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: fd}, a[1:])
	}
	// trap SIGNAL catches a signal from now on, and await waits for one.
	caught := make(chan os.Signal, 16)
	operations["trap"] = func(a []string) (string, error) {
		signal.Notify(caught, unix.SignalNum(a[0]))
		return "", nil
	}
	operations["await"] = func([]string) (string, error) { return unix.SignalName((<-caught).(unix.Signal)), nil }
	// dropcaps leaves uid 0 as the sandbox does.
	operations["dropcaps"] = func([]string) (string, error) {
		var none [2]unix.CapUserData
		return "", unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0])
	}
	// winsize reports the terminal's ROWSxCOLUMNS.
	operations["winsize"] = func([]string) (string, error) {
		size, err := unix.IoctlGetWinsize(0, unix.TIOCGWINSZ)
		return strconv.Itoa(int(size.Row)) + "x" + strconv.Itoa(int(size.Col)), err
	}
}

func self() string { return must(os.Executable()) }

func child(argv []string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	return cmd
}

// spawn reports EPERM if the child starts and its operation fails.
func spawn(attr *syscall.SysProcAttr, args []string) (string, error) {
	cmd := exec.Command(self(), args...)
	cmd.SysProcAttr = attr
	output, err := cmd.Output()
	if cmd.ProcessState != nil && cmd.ProcessState.ExitCode() == 1 {
		err = unix.EPERM
	}
	return string(output), err
}
