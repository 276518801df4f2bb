package job

import (
	"encoding/gob"
	"errors"
	"io"
	"os"
	"slices"
	"syscall"

	"agentsuite-provider/internal/broker/api"
	"agentsuite-provider/internal/broker/authority"
	"agentsuite-provider/internal/broker/cgroup"
	"agentsuite-provider/internal/broker/files"
	"agentsuite-provider/internal/sandbox"
)

// Subcommand is the argument with which the broker's binary must call [Launch].
const Subcommand = "launch-job"

// The launcher's pipes from and to the broker.
const (
	orderFD = 3 + iota
	reportFD
)

// order is sent with gob, which unlike JSON keeps every byte of a path.
type order struct {
	Terms    authority.Terms
	Reserved []string
	Cgroup   cgroup.Job
}

// report is sent once the command can start, and again at its end.
type report struct {
	Ready   bool
	Outcome sandbox.Outcome
	Err     *api.Error
}

// Launch is the whole life of the launcher process.
func Launch() error {
	syscall.CloseOnExec(orderFD)
	syscall.CloseOnExec(reportFD)
	orders, reports := os.NewFile(orderFD, "orders"), gob.NewEncoder(os.NewFile(reportFD, "reports"))
	var o order
	if err := gob.NewDecoder(orders).Decode(&o); err != nil {
		return errors.New("only the broker starts " + Subcommand)
	}
	// The pipe closes however the broker dies, and the job dies with us.
	go func() {
		_, _ = io.Copy(io.Discard, orders)
		os.Exit(1)
	}()
	outcome, err := o.run(func() error { return reports.Encode(report{Ready: true}) })
	last := report{Outcome: outcome}
	if err != nil {
		last.Err = api.ErrorOf(err)
	}
	return reports.Encode(last)
}

func (o order) run(ready func() error) (sandbox.Outcome, error) {
	t := o.Terms
	protected, err := files.Protected(slices.Concat(t.Read, t.Write))
	if err != nil {
		return sandbox.Outcome{}, err
	}
	p := planFor(t, protected, o.Reserved)
	if t.Admin {
		t.User = "0"
		// A write through a shared mapping leaves a file's set-id bits in place.
		programs, err := files.SetID(t.Write)
		if err != nil {
			return sandbox.Outcome{}, err
		}
		p = p.Intersect(readOnly(programs))
	}
	return sandbox.Run(sandbox.Request{
		Plan: p,
		Argv: []string{"/bin/sh", "-c", "--", t.Command},
		// A job has no /tmp unless a root holds it, but its /dev/shm is its own.
		Env:     []string{"PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG=C.UTF-8", "TMPDIR=/dev/shm"},
		Dir:     t.Dir,
		User:    t.User,
		NoSetID: t.Admin,
		Timeout: t.Runtime,
		Ready: func(c sandbox.Coverage) error {
			if (c.UID == 0 || c.GID == 0) && !t.Admin {
				return errors.New("shell.run_as has uid 0 or gid 0; name an ordinary user")
			}
			if o.Cgroup != "" {
				if err := o.Cgroup.LimitTasks(t.Tasks); err != nil {
					return err
				}
			}
			return ready()
		},
	})
}
