package runner

import (
	"cmp"
	"fmt"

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
	return &reportFile{out: out}, nil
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
	if f.sent = true; err == nil {
		_, err = f.out.Write(data)
	}
	if !f.out.Named {
		err = cmp.Or(err, f.out.Close())
	}
	if err != nil {
		return unwritable("report", f.out.Name(), err)
	}
	return nil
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
