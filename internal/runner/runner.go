// Package runner carries out a run or a check as the command line describes
// it: it loads the policies, calls the sandbox, and delivers the evidence.
package runner

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"

	"agentsuite-provider/internal/agentdir"
	"agentsuite-provider/internal/callerfile"
	"agentsuite-provider/internal/load"
	"agentsuite-provider/internal/plan"
	"agentsuite-provider/internal/refusal"
	"agentsuite-provider/internal/report"
	"agentsuite-provider/internal/sandbox"
)

// Options are the flags and arguments of run and check.
type Options struct {
	load.Options
	AgentDir  string
	Argv      []string
	User      string
	KeepFDs   []int
	Report    string
	Log       string
	LogWrites bool
	// Version is the provider's own.
	Version string
	// Misuse is a fault in the flags. It is reported like any other refusal.
	Misuse error
}

// launch is one run or check, from loading to its end.
type launch struct {
	options Options
	files   callerfile.Table
	set     load.Set
	// loaded means that set holds every policy.
	loaded  bool
	request sandbox.Request
}

// Plan returns what a run with these options would allow.
func Plan(o Options) (plan.Plan, error) {
	l := launch{options: o}
	if err := l.load(); err != nil {
		return plan.Plan{}, err
	}
	own := plan.DenyWrite("the boundary round the run's own files", l.files.Paths())
	return l.set.Plan.Intersect(plan.Plan{Files: []plan.FileLayer{own}}), nil
}

func (l *launch) load() error {
	o := l.options
	if o.Misuse != nil {
		return o.Misuse
	}
	command := load.Command{Argv: o.Argv, Env: slices.DeleteFunc(os.Environ(), isNotifySocket)}
	if o.AgentDir != "" {
		agent, err := agentdir.Read(&l.files, o.AgentDir)
		if err != nil {
			return err
		}
		o.Payloads = slices.Concat(agent.Payloads, o.Payloads)
		o.AllowUnix = slices.Concat(agent.AllowUnix, o.AllowUnix)
		o.AllowDevices = slices.Concat(agent.AllowDevices, o.AllowDevices)
		o.ExpectDigests = slices.Concat(agent.ExpectDigests, o.ExpectDigests)
		command.Dir = agent.Directory
		if len(o.Argv) == 0 {
			command.Argv = agent.Command
		}
	}
	var err error
	l.set, err = load.Load(&l.files, o.Options, command)
	l.loaded = err == nil
	c := l.set.Command
	l.request = sandbox.Request{
		Plan: l.set.Plan, Argv: c.Argv, Env: c.Env, Dir: c.Dir, Timeout: c.Timeout,
		User: o.User, KeepFDs: o.KeepFDs, LogUnix: o.Log != "", LogWrites: o.LogWrites,
	}
	return err
}

// enter calls the sandbox once all the caller's files are open, having taken
// them out of the command's reach.
func (l *launch) enter(call func(sandbox.Request) error) error {
	if l.set.Unenforceable != nil {
		return l.set.Unenforceable
	}
	if l.options.LogWrites && l.options.Log == "" {
		return refusal.New(refusal.Usage, "--log-writes adds to a log, but there is none", "give --log FILE too")
	}
	for _, fd := range l.options.KeepFDs {
		if l.files.Took(fd) {
			return refusal.New(refusal.Descriptor, fmt.Sprintf("descriptor %d carries a policy, the report or the log, so the command may not have it", fd), "take it out of --keep-fd")
		}
	}
	l.request.OwnFiles = l.files.Paths()
	if err := l.files.Release(); err != nil {
		return err
	}
	return withNullStreams(l.set.Command.NullStreams, func() error { return call(l.request) })
}

func (l *launch) covered(status report.Status, coverage sandbox.Coverage) report.Report {
	exceptions := report.Exceptions(l.request.Plan.Exceptions)
	for _, pattern := range l.options.AllowDomains {
		exceptions = append(exceptions, report.Exception{Flag: "--allow-domain", Value: pattern})
	}
	if l.options.ExternalSandbox {
		exceptions = append(exceptions, report.Exception{Flag: "--external-sandbox"})
	}
	for _, fd := range l.options.KeepFDs {
		exceptions = append(exceptions, report.Exception{Flag: "--keep-fd", Value: strconv.Itoa(fd)})
	}
	return report.New(l.options.Version, l.set.Policies).Cover(status, coverage, exceptions)
}

func (l *launch) refused(err error) report.Report {
	return report.New(l.options.Version, l.set.Policies).Refuse(err)
}

// Check returns the report that Run would give here, and starts no command.
func Check(o Options) report.Report {
	l := &launch{options: o}
	err := l.load()
	evidence, openErr := l.openReport()
	var coverage sandbox.Coverage
	if err = cmp.Or(err, openErr); err == nil {
		err = l.enter(func(request sandbox.Request) (err error) {
			coverage, err = sandbox.Check(request)
			return err
		})
	}
	if err == nil {
		result := l.covered(report.Covered, coverage)
		if err = evidence.write(result); err == nil {
			return result
		}
	}
	// The caller gets the refusal as our result, even if the file does not.
	_ = evidence.write(l.refused(err))
	return l.refused(err)
}
