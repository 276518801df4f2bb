// Package job runs shell jobs in the provider's sandbox.
//
// A run changes process-wide state, so each job has a launcher: the broker's
// own binary, started again. Killing the launcher ends the whole job.
package job

import (
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"syscall"
	"time"

	"agentsuite-provider/internal/broker/api"
	"agentsuite-provider/internal/broker/authority"
	"agentsuite-provider/internal/broker/cgroup"
	"agentsuite-provider/internal/broker/policy"
	"agentsuite-provider/internal/sandbox"
)

const launchPatience = time.Minute

// End is how a job ended: with Status, unless Detail gives another cause.
type End struct {
	Status int
	Detail string
}

// Starter starts a job and returns once it is confined; after an error, none of
// it has run. The end of ctx ends it. Wait must be called, once.
type Starter func(ctx context.Context, id string, terms authority.Terms, output io.Writer) (wait func() End, err error)

// NewStarter claims the broker's cgroup. If that fails, every job is refused.
func NewStarter(reserved []string) Starter {
	tree, claimErr := cgroup.Claim()
	return func(ctx context.Context, id string, terms authority.Terms, output io.Writer) (func() End, error) {
		if claimErr != nil {
			return nil, api.Errorf(api.Unavailable, "cannot limit a job's memory and tasks: %v; run the broker from its systemd unit, on a host with cgroup v2", claimErr)
		}
		group, err := tree.NewJob(id, terms.Memory)
		if err != nil {
			return nil, err
		}
		// finish gives the real cause where the kernel killed the launcher.
		finish := func(detail string) string {
			if group.OutOfMemory() {
				detail = fmt.Sprintf("it reached its memory limit of %d bytes", terms.Memory)
			}
			if err := group.Remove(); err != nil {
				slog.Error("cannot remove a job's cgroup", "error", err)
			}
			return detail
		}
		wait, err := start(ctx, order{terms, reserved, group}, output)
		if err != nil {
			refusal := api.ErrorOf(err)
			return nil, api.Errorf(refusal.Code, "the job did not start: %s", finish(refusal.Message))
		}
		return func() End {
			end := wait()
			end.Detail = finish(end.Detail)
			return end
		}, nil
	}
}

// launcher is the broker's end of a launcher process.
type launcher struct {
	cmd                     *exec.Cmd
	orders, reports, output *os.File
}

func start(ctx context.Context, o order, output io.Writer) (func() End, error) {
	l, err := spawn(ctx, o)
	if err != nil {
		return nil, err
	}
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		_, _ = io.Copy(output, l.output)
	}()
	reports := gob.NewDecoder(l.reports)
	reap := func() {
		_ = l.cmd.Process.Kill()
		_ = l.cmd.Wait()
		<-copied
		l.close()
	}
	var first report
	stalled := time.AfterFunc(launchPatience, func() { _ = l.cmd.Process.Kill() })
	if gob.NewEncoder(l.orders).Encode(o) == nil {
		_ = reports.Decode(&first)
	}
	stalled.Stop()
	if !first.Ready {
		reap()
		return nil, cmp.Or(first.Err, api.Errorf(api.Failed, "%s", cmp.Or(first.Outcome.Detail, l.death(ctx))))
	}
	return func() End {
		var last report
		err := reports.Decode(&last)
		reap()
		if err != nil {
			return End{Detail: l.death(ctx)}
		}
		return last.end(o.Terms)
	}, nil
}

func spawn(ctx context.Context, o order) (l launcher, err error) {
	var theirs launcher
	defer theirs.close()
	defer func() {
		if err != nil {
			l.close()
		}
	}()
	var errs [3]error
	theirs.orders, l.orders, errs[0] = os.Pipe()
	l.reports, theirs.reports, errs[1] = os.Pipe()
	l.output, theirs.output, errs[2] = os.Pipe()
	// The job's user reopens the pipe when it writes to /dev/stdout.
	if err := errors.Join(errs[0], errs[1], errs[2], theirs.output.Chmod(0o622)); err != nil {
		return l, err
	}
	l.cmd = exec.CommandContext(ctx, "/proc/self/exe", Subcommand)
	l.cmd.Args[0], l.cmd.Dir, l.cmd.Env = os.Args[0], "/", []string{}
	l.cmd.Stdout, l.cmd.Stderr = theirs.output, theirs.output
	l.cmd.ExtraFiles = []*os.File{theirs.orders, theirs.reports}
	l.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	// A plan says nothing of inbound connections, and blocked means both ways.
	if n := o.Terms.Network; n.Mode != policy.Unrestricted && len(n.Destinations) == 0 {
		l.cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWNET
	}
	if o.Cgroup != "" {
		group, err := o.Cgroup.Open()
		if err != nil {
			return l, err
		}
		defer func() { _ = group.Close() }()
		l.cmd.SysProcAttr.UseCgroupFD, l.cmd.SysProcAttr.CgroupFD = true, int(group.Fd())
	}
	return l, l.cmd.Start()
}

func (l *launcher) close() { _, _, _ = l.orders.Close(), l.reports.Close(), l.output.Close() }

// death says why a reaped launcher sent no report.
func (l *launcher) death(ctx context.Context) string {
	if cause := context.Cause(ctx); cause != nil {
		return cause.Error()
	}
	return "its launcher ended with " + l.cmd.ProcessState.String()
}

func (r report) end(t authority.Terms) End {
	switch status := r.Outcome.Status; {
	case r.Err != nil:
		return End{Detail: r.Err.Message}
	case r.Outcome.Ending == sandbox.TimedOut:
		return End{Detail: fmt.Sprintf("it reached its time limit of %v", t.Runtime)}
	case r.Outcome.Ending != sandbox.Finished:
		return End{Detail: cmp.Or(r.Outcome.Detail, string(r.Outcome.Ending))}
	case status.Signaled():
		return End{Status: 128 + int(status.Signal())}
	default:
		return End{Status: status.ExitStatus()}
	}
}
