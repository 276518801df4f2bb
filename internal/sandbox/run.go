package sandbox

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"agentsuite-provider/internal/event"
	"agentsuite-provider/internal/fsdeny"
	"agentsuite-provider/internal/launch"
	"agentsuite-provider/internal/mediate"
	"agentsuite-provider/internal/mounts"
	"agentsuite-provider/internal/plan"
	"agentsuite-provider/internal/refusal"
)

// The exit statuses of the runs that we end.
const (
	exitHostChanged = 123
	exitTimedOut    = 124
)

var errTimedOut = errors.New("timed out")

// Run runs the command to its end. An error is a refusal or a failure of ours.
func Run(request Request) (outcome Outcome, err error) {
	if len(request.Argv) == 0 {
		return outcome, refusal.New(refusal.Usage, "there is no command to run", "give one after --")
	}
	s := &sandbox{Request: request, signals: make(chan (<-chan os.Signal), 1)}
	defer func() { err = errors.Join(err, s.close()) }()
	if err := s.setUp(); err != nil {
		return outcome, err
	}
	signals := <-s.signals
	if s.Ready != nil {
		if err := s.Ready(s.coverage(s.confined.PID)); err != nil {
			return outcome, err
		}
	}
	if err := s.descriptors.Release(); err != nil {
		return outcome, err
	}
	go func() { s.stop(s.watcher.Wait()) }()
	if s.Timeout > 0 {
		defer time.AfterFunc(s.Timeout, func() { s.stop(errTimedOut) }).Stop()
	}
	err = s.launch.Exec(s.Argv, s.network.serve(s.mediator, s.user.Environ(s.Env)))
	if failure, ok := errors.AsType[*launch.NotStarted](err); ok {
		return exited(NotStarted, failure.ExitCode(), failure.Error()), nil
	} else if err != nil {
		return outcome, err
	}
	status, err := s.launch.Wait(signals, func() {
		if err := s.watcher.Check(); err != nil {
			s.stop(err)
		}
	})
	if err == io.EOF {
		return s.cutShort()
	}
	return Outcome{Ending: Finished, Status: status}, err
}

// cutShort is the outcome of a sandbox that was killed under its command.
func (s *sandbox) cutShort() (Outcome, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change, changed := errors.AsType[*fsdeny.Change](s.stopped)
	switch {
	case changed:
		if s.Events != nil {
			s.Events(event.Event{Kind: event.HostChange, Operation: change.What, Target: change.Path, Reason: s.layout.Verdict(change.Path).Reason})
		}
		return exited(HostChanged, exitHostChanged, fmt.Sprintf("stopped the command: on the host, %v; start it again", change)), nil
	case s.stopped == errTimedOut:
		return exited(TimedOut, exitTimedOut, fmt.Sprintf("stopped the command at its time limit of %v", s.Timeout)), nil
	}
	return Outcome{Ending: Finished, Status: syscall.WaitStatus(syscall.SIGKILL)}, s.stopped
}

func exited(ending Ending, code int, detail string) Outcome {
	return Outcome{Ending: ending, Status: syscall.WaitStatus(code << 8), Detail: detail}
}

// Check does all of Run's set-up, starts no command, and undoes it.
func Check(request Request) (Coverage, error) {
	s := &sandbox{Request: request}
	if err := errors.Join(s.setUp(), s.close()); err != nil {
		return Coverage{}, err
	}
	return s.coverage(0), nil
}

// ExplainPath returns the verdict that a run would enforce for an absolute
// path, with symlinks and other mounts taken into account.
func ExplainPath(p plan.Plan, name string) (plan.FileVerdict, error) {
	table, err := mounts.Of("self")
	if err != nil {
		return plan.FileVerdict{}, err
	}
	sockets, err := mediate.FindHostSockets(p)
	if err != nil {
		return plan.FileVerdict{}, err
	}
	layout, err := fsdeny.Survey(fsdeny.Input{Layers: p.Files, Visible: sockets.Paths, Devices: p.Exceptions.Devices, UID: os.Geteuid(), Mounts: table, Hypothetical: true})
	if err != nil {
		return plan.FileVerdict{}, err
	}
	return layout.Explain(name)
}

// Exit ends this process with the outcome's wait status, death by signal included.
func (o Outcome) Exit() { launch.Exit(o.Status) }
