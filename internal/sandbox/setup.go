package sandbox

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"agentsuite-provider/internal/capcheck"
	"agentsuite-provider/internal/fsdeny"
	"agentsuite-provider/internal/launch"
	"agentsuite-provider/internal/mediate"
	"agentsuite-provider/internal/refusal"

	"golang.org/x/sys/unix"
)

// sandbox is one run's parts. Those that it does not need stay zero.
type sandbox struct {
	Request
	host        capcheck.Host
	how         capcheck.Mechanisms
	user        launch.User
	network     network
	launch      *launch.Launch
	layout      *fsdeny.Layout
	descriptors launch.Descriptors
	mediation   mediate.Config
	confined    launch.Confined
	mediator    *mediate.Mediator
	watcher     *fsdeny.Watcher
	signals     chan (<-chan os.Signal)

	mu sync.Mutex
	// stopped is the first reason for which we ended the run.
	stopped error
}

// setUp does all but start the command. This is the whole launch order.
func (s *sandbox) setUp() (err error) {
	if err := s.decide(); err != nil {
		return err
	}
	sockets, err := mediate.FindHostSockets(s.Plan)
	if err != nil {
		return err
	}
	// The cgroup comes first: moving a process into one later takes milliseconds.
	if err := s.network.prepare(s.Plan, s.how, s.Events); err != nil {
		return s.uncovered(err, capcheck.EgressAllow, capcheck.DomainAllow)
	}
	if s.launch, err = launch.Fork(s.how, s.user, s.network.cgroupFD()); err != nil {
		return s.uncovered(err)
	}
	// These two run beside the rest.
	filtered := s.network.filter()
	if s.signals != nil {
		go func() { s.signals <- launch.CatchSignals() }()
	}
	// Aliases are sought in the child's own table, which no later mount can enter.
	table, err := s.launch.Mounts()
	if err != nil {
		return s.uncovered(err)
	}
	s.layout, err = fsdeny.Survey(fsdeny.Input{
		Layers: s.Plan.Files, OwnFiles: s.OwnFiles, Visible: sockets.Paths, Devices: s.Plan.Exceptions.Devices, UID: s.user.UID, Mounts: table,
	})
	if err != nil {
		return s.uncovered(err, capcheck.DenyWrite)
	}
	if s.descriptors, err = s.launch.Inherit(s.KeepFDs, s.layout); err != nil {
		return err
	}
	if err := errors.Join(s.layout.Build(s.launch.Process, s.descriptors.Setting), s.launch.DropPrivilege(s.Dir)); err != nil {
		return err
	}
	// We walk the denied trees while the child mounts. What we find decides the filter.
	if err := s.layout.CheckFiles(); err != nil {
		return s.uncovered(err, capcheck.DenyWrite)
	}
	s.mediation = mediate.Config{
		Plan: s.Plan, How: s.how, Layout: s.layout, Endpoints: s.network.endpoints, Gateway: s.network.gatewayAddress(), Sockets: sockets,
		Become: s.user.Become, Events: s.Events, LogUnix: s.LogUnix, LogWrites: s.LogWrites,
	}
	s.confined, err = s.launch.Confine(launch.Confinement{Layout: s.layout, Descriptors: s.descriptors, Sockets: sockets.Allowed, Traps: s.mediation.Rules(), NoSetID: s.NoSetID})
	if err != nil {
		return s.uncovered(err)
	}
	if err := s.supervise(); err != nil {
		return s.uncovered(err)
	}
	return s.uncovered(filtered(), capcheck.EgressAllow, capcheck.DomainAllow)
}

// decide settles all that needs no sandbox.
func (s *sandbox) decide() (err error) {
	if err := launch.CheckKept(s.KeepFDs); err != nil {
		return err
	}
	if s.host, err = capcheck.Probe(); err != nil {
		return err
	}
	if s.how, err = capcheck.Choose(s.Plan, s.host); err != nil {
		return s.uncovered(err)
	}
	if s.user, err = launch.ChooseUser(s.User, !s.how.UserNamespace); err != nil {
		return err
	}
	if s.Dir == "" {
		if s.Dir, err = unix.Getwd(); err != nil {
			return refusal.New(refusal.Path, fmt.Sprintf("cannot find the working directory: %v", err), "start in a directory that exists")
		}
	}
	return nil
}

// supervise starts the mediator, and reads the mounts back under watch.
func (s *sandbox) supervise() (err error) {
	var held func(fsdeny.ID) bool
	if s.confined.Listener >= 0 {
		if s.mediator, err = mediate.Start(s.mediation, s.confined.Listener, s.confined.Root, s.stop); err != nil {
			return err
		}
		for _, id := range s.descriptors.Files {
			s.mediator.Opened(id)
		}
		held = s.mediator.MayHold
	}
	s.watcher, err = s.layout.Watch(s.confined.Root, held)
	return err
}

// uncovered names, in a refusal, the first capability that the plan needs
// among some, or among all if none are given.
func (s *sandbox) uncovered(err error, among ...string) error {
	if err == nil {
		return nil
	}
	for _, capability := range capcheck.Needed(s.Plan) {
		if len(among) == 0 || slices.Contains(among, capability) {
			return refusal.For(capability, err)
		}
	}
	return err
}

// stop ends the run for a reason of ours.
func (s *sandbox) stop(reason error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped == nil {
		s.stopped = reason
	}
	s.launch.Kill()
}

// close returns once every process has gone and the cgroup with them.
func (s *sandbox) close() error {
	var err error
	if s.launch != nil {
		err = s.launch.Close()
	}
	return errors.Join(err, s.network.close())
}
