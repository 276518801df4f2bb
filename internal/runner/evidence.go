package runner

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"agentsuite-provider/internal/callerfile"
	"agentsuite-provider/internal/escape"
	"agentsuite-provider/internal/eventlog"
	"agentsuite-provider/internal/plan"
	"agentsuite-provider/internal/refusal"
	"agentsuite-provider/internal/report"
	"agentsuite-provider/internal/sandbox"
)

// reportFile is the target of --report; nil if there is none.
type reportFile struct {
	out  callerfile.Output
	sent bool
	// stops are the signals that end the wait for a reader.
	stops []os.Signal
}

func (l *launch) openReport() (*reportFile, error) {
	if l.options.Report == "" {
		return nil, nil
	}
	out, err := l.files.Create(l.options.Report, l.writable)
	// An earlier run's report must not be taken for this one's.
	if err == nil && out.Named {
		err = out.Truncate(0)
	}
	if err != nil {
		return nil, unwritable("report", l.options.Report, err)
	}
	// Asked now, since the sandbox is about to catch even those that the caller ignores.
	stops := slices.DeleteFunc([]os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM}, signal.Ignored)
	return &reportFile{out: out, stops: stops}, nil
}

// write delivers the report. A descriptor gets one document and is closed, so
// that its reader sees the end while the command runs. A named file is
// rewritten if we fail after all.
func (f *reportFile) write(r report.Report) error {
	if f == nil || f.sent && !f.out.Named {
		return nil
	}
	data, err := escape.JSON(r)
	if err == nil && f.sent {
		err = f.out.Truncate(0)
	}
	if f.sent = true; err == nil && f.out.Named {
		_, err = f.out.Write(data)
	} else if err == nil {
		err = f.send(data)
	}
	if _, refused := errors.AsType[*refusal.Error](err); err != nil && !refused {
		return unwritable("report", f.out.Name(), err)
	}
	return err
}

// readerGrace is how long a signal waits for the report to be read.
const readerGrace = time.Second

// send writes to a reader that may never read. The sandbox holds signals for a
// command that has not started, so nothing else would act on them.
func (f *reportFile) send(data []byte) error {
	stop, done := make(chan os.Signal, 1), make(chan error, 1)
	signal.Notify(stop, f.stops...)
	defer signal.Stop(stop)
	go func() {
		_, err := f.out.Write(data)
		done <- cmp.Or(err, f.out.Close())
	}()
	select {
	case err := <-done:
		return err
	case s := <-stop:
		// The reader may have had all of it, and have sent this for the command.
		select {
		case err := <-done:
			return err
		case <-time.After(readerGrace):
			return refusal.New(refusal.Setup, fmt.Sprintf("%s came while the report waited for its reader", unix.SignalName(s.(unix.Signal))),
				"read the report to its end before waiting for the command")
		}
	}
}

func (l *launch) openLog() (*eventlog.Log, error) {
	if l.options.Log == "" {
		return nil, nil
	}
	out, err := l.files.Create(l.options.Log, l.writable)
	if err != nil {
		return nil, unwritable("log", l.options.Log, err)
	}
	return eventlog.New(out), nil
}

// writable is false wherever a policy that we could not read might protect path.
func (l *launch) writable(path string) bool {
	if !l.loaded {
		return false
	}
	verdict, err := sandbox.ExplainPath(l.set.Plan, path)
	return err == nil && verdict.Access == plan.Write
}

func unwritable(what, name string, err error) error {
	return refusal.New(refusal.Path, fmt.Sprintf("cannot write the %s to %s: %v", what, name, err), "name a file of its own by its real path, or pass a descriptor as /dev/fd/N")
}
