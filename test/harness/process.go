package harness

import (
	"bytes"
	"fmt"
	"os/exec"
	"syscall"
	"testing"
	"time"
)

// Patience bounds every wait. It only turns a hang into a failure, so it is
// long enough for an emulated guest.
const Patience = 2 * time.Minute

// Exit is how a process ended.
type Exit struct {
	Status         syscall.WaitStatus
	Stdout, Stderr string
}

// Code returns the exit status, or -1 for death by a signal.
func (e Exit) Code() int { return e.Status.ExitStatus() }

func (e Exit) String() string {
	ending := fmt.Sprint("exit status ", e.Code())
	if e.Status.Signaled() {
		ending = "signal: " + e.Status.Signal().String()
	}
	return fmt.Sprintf("%s, stdout %q, stderr %q", ending, e.Stdout, e.Stderr)
}

// Process is a started command. It is killed when the test ends.
type Process struct {
	Cmd            *exec.Cmd
	t              testing.TB
	stdout, stderr bytes.Buffer
	done           chan struct{}
}

// Start starts cmd and collects the output streams that it leaves unset.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{Cmd: cmd, t: t, done: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	Check(t, cmd.Start())
	go func() {
		_ = cmd.Wait() // Wait reports the status.
		close(p.done)
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // It has usually ended.
		p.Wait()
	})
	return p
}

// Wait waits for the process to end and for its output streams to close.
func (p *Process) Wait() Exit {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(Patience):
		p.t.Fatalf("%.300s: still running, or its output is still open", p.Cmd)
	}
	return Exit{p.Cmd.ProcessState.Sys().(syscall.WaitStatus), p.stdout.String(), p.stderr.String()}
}

// Finish runs cmd to its end.
func Finish(t testing.TB, cmd *exec.Cmd) Exit {
	t.Helper()
	return Start(t, cmd).Wait()
}

// Succeed runs cmd, ends the test unless it exits 0, and returns its output.
func Succeed(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	exit := Finish(t, cmd)
	if exit.Status != 0 {
		t.Fatalf("%.1000s: %s", cmd, exit)
	}
	return exit.Stdout
}

// Eventually waits until holds returns true.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > Patience {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
