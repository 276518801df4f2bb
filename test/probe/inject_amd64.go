package main

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

func init() {
	operations["inject"] = inject
	// traced CALLS PROGRAM ARG… is inject's child.
	operations["traced"] = func(a []string) (string, error) {
		must(filter(a[0], unix.SECCOMP_RET_TRACE, 0))
		return "", unix.Exec(a[1], a[1:], os.Environ())
	}
}

// inject is "inject N CALLS PROGRAM ARG…". Of those calls that PROGRAM and its
// children make before one of them executes another program, it fails the Nth
// with EIO. It reports the wait status and that call's number and first
// argument, or -1 if there were fewer calls.
func inject(a []string) (string, error) {
	cmd := child(append([]string{self(), "traced"}, a[1:]...))
	cmd.SysProcAttr = &syscall.SysProcAttr{Ptrace: true}
	check(cmd.Start())
	root := cmd.Process.Pid
	must(unix.Wait4(root, nil, 0, nil))
	check(unix.PtraceSetOptions(root, unix.PTRACE_O_TRACESECCOMP|unix.PTRACE_O_TRACEEXEC|
		unix.PTRACE_O_TRACECLONE|unix.PTRACE_O_TRACEFORK|unix.PTRACE_O_TRACEVFORK))
	check(unix.PtraceCont(root, 0))
	countdown, executions, failed := number(a[0]), 0, "-1 0"
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WALL, nil)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		check(err)
		if !status.Stopped() {
			if pid == root {
				return fmt.Sprint(int(status), " ", failed), nil
			}
			continue
		}
		signal := status.StopSignal()
		switch status.TrapCause() {
		case unix.PTRACE_EVENT_EXEC:
			executions++
		case unix.PTRACE_EVENT_SECCOMP:
			if executions == 1 {
				if countdown--; countdown == 0 {
					failed = failCall(pid)
				}
			}
		}
		if signal == unix.SIGTRAP || signal == unix.SIGSTOP {
			signal = 0 // Tracing's own stops.
		}
		_ = unix.PtraceCont(pid, int(signal)) // It may have been killed meanwhile.
	}
}

func failCall(pid int) string {
	var regs unix.PtraceRegs
	check(unix.PtraceGetRegs(pid, &regs))
	call := fmt.Sprint(regs.Orig_rax, " ", int64(regs.Rdi))
	result := -int64(unix.EIO)
	regs.Orig_rax, regs.Rax = ^uint64(0), uint64(result)
	check(unix.PtraceSetRegs(pid, &regs))
	return call
}
