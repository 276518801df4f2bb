package runner

import (
	"cmp"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"agentsuite-provider/internal/event"
	"agentsuite-provider/internal/eventlog"
	"agentsuite-provider/internal/refusal"
	"agentsuite-provider/internal/report"
	"agentsuite-provider/internal/sandbox"
)

// Result is the end of a run.
type Result struct {
	Outcome sandbox.Outcome
	// Notes are lines for standard error, not yet escaped.
	Notes []string
}

// Run runs the command to its end. An error is a refusal, and the report, the
// log and the service manager have had it too.
func Run(o Options) (Result, error) {
	l := &launch{options: o}
	// The outputs open even if a policy is bad, so that they can say so.
	loadErr := l.load()
	evidence, reportErr := l.openReport()
	log, logErr := l.openLog()
	var result Result
	err := cmp.Or(loadErr, reportErr, logErr)
	if err == nil {
		result, err = l.run(evidence, log)
	}
	if err != nil {
		err = refusal.Of(err)
		notifyStatus(err.Error())
		if err := evidence.write(l.refused(err)); err != nil {
			result.Notes = append(result.Notes, err.Error())
		}
	} else if detail := result.Outcome.Detail; detail != "" {
		notifyStatus(detail)
		result.Notes = append(result.Notes, detail)
	}
	if log != nil {
		if err := log.Close(eventlog.OutcomeOf(result.Outcome, err)); err != nil {
			result.Notes = append(result.Notes, fmt.Sprintf("the log %s is incomplete: %v", o.Log, err))
		}
	}
	return result, err
}

func (l *launch) run(evidence *reportFile, log *eventlog.Log) (Result, error) {
	if len(l.request.Argv) == 0 {
		return Result{}, refusal.New(refusal.Usage, "no command was given", "put it after the flags, as in: -- COMMAND [ARG…]")
	}
	var summary eventlog.Summary
	var sinks []event.Sink
	if log != nil {
		sinks = append(sinks, log.Record)
	}
	if p := l.request.Plan; len(p.Egress)+len(p.Domains) > 0 && isTerminal(0) && isTerminal(2) {
		sinks = append(sinks, summary.Record)
	}
	if len(sinks) > 0 {
		l.request.Events = func(e event.Event) {
			for _, sink := range sinks {
				sink(e)
			}
		}
	}
	// Describing the coverage takes time that a plain launch need not spend.
	if evidence != nil || os.Getenv("NOTIFY_SOCKET") != "" {
		l.request.Ready = func(coverage sandbox.Coverage) error {
			if evidence != nil {
				if err := evidence.write(l.covered(report.Enforced, coverage)); err != nil {
					return err
				}
			}
			notifyReady()
			return nil
		}
	}
	var outcome sandbox.Outcome
	err := l.enter(func(request sandbox.Request) (err error) {
		outcome, err = sandbox.Run(request)
		return err
	})
	return Result{outcome, summary.Lines()}, err
}

func isTerminal(fd int) bool {
	_, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	return err == nil
}
