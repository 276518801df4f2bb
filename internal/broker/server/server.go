// Package server puts the engine behind its two Unix sockets.
package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"agentsuite-provider/internal/broker/containers"
	"agentsuite-provider/internal/broker/engine"
	"agentsuite-provider/internal/broker/files"
	"agentsuite-provider/internal/broker/job"
	"agentsuite-provider/internal/broker/store"
)

// Nobody is the uid that owns the operators' socket when root is the only operator.
const Nobody = 65534

const shutdownPatience = 30 * time.Second

// Config describes a broker. Its paths are clean and absolute.
type Config struct {
	PolicyFile, StateDir                      string
	AgentSocket, OperatorSocket, DockerSocket string
	Agents                                    []uint32
	// Operator may use the operators' socket, as may root.
	Operator uint32
	Ceiling  string
	MaxTTL   time.Duration
}

func (c Config) check() error {
	switch {
	case len(c.Agents) == 0:
		return errors.New("no agent is named; give each agent's user with --agent")
	case slices.Contains(c.Agents, 0):
		return errors.New("root cannot be an agent: even without capabilities it owns the policy and the state; start the agent with `agentsuite-provider run --user USER`, and name that user")
	case slices.Contains(c.Agents, c.Operator):
		return fmt.Errorf("uid %d cannot be both an agent and an operator", c.Operator)
	case slices.Contains(c.Agents, Nobody):
		return errors.New("nobody cannot be an agent, because unrelated programs share that uid; give the agent a user of its own")
	case c.MaxTTL < time.Second:
		return errors.New("--max-ttl must be at least 1s")
	case c.AgentSocket == c.OperatorSocket:
		return errors.New("the agents and the operators need different sockets")
	case os.Geteuid() != 0:
		return errors.New("the broker acts with root's privileges; start it as root")
	}
	if c.Ceiling != "" {
		if err := files.CheckRoot(c.Ceiling); err != nil {
			return fmt.Errorf("%q cannot be the ceiling: %w", c.Ceiling, err)
		}
	}
	return nil
}

// Run serves until ctx ends.
func Run(ctx context.Context, c Config) (err error) {
	if err := c.check(); err != nil {
		return err
	}
	syscall.Umask(0o022)
	stateFile := filepath.Join(c.StateDir, "state.db")
	reserved := []string{c.PolicyFile, c.StateDir, c.AgentSocket, c.OperatorSocket}
	// For file operations the state file is sealed by its own inode too.
	sealed := append(slices.Clip(reserved), stateFile)
	if err := errors.Join(files.CheckReserved(sealed, c.Agents), os.MkdirAll(c.StateDir, 0o700)); err != nil {
		return err
	}
	state, err := store.Open(stateFile, store.DefaultLimits())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, state.Close()) }()
	docker, err := containers.New(c.DockerSocket)
	if err != nil {
		return err
	}
	e, err := engine.New(engine.Config{
		PolicyFile: c.PolicyFile, Reserved: sealed, Agents: c.Agents, Ceiling: c.Ceiling, MaxTTL: c.MaxTTL,
		Store: state, Docker: docker, StartJob: job.NewStarter(reserved), Now: time.Now,
	})
	if err != nil {
		return err
	}
	defer e.Stop()
	return c.serve(ctx, e)
}

func (c Config) serve(ctx context.Context, e *engine.Engine) error {
	// uid 0 without capabilities may be a confined command. It does not own this
	// socket, so unlike the real root it can neither connect nor chmod.
	owner, mode := c.Operator, fs.FileMode(0o600)
	if owner == 0 {
		owner, mode = Nobody, 0
	}
	operators, err := listen(c.OperatorSocket, owner, mode)
	if err != nil {
		return err
	}
	defer func() { _ = operators.Close() }()
	agents, err := listenForAgents(c.AgentSocket)
	if err != nil {
		return err
	}
	defer func() { _ = agents.Close() }()

	forAgents, forOperators := newServer("agent", e.AgentHandlers()), newServer("operator", e.OperatorHandlers())
	failed := make(chan error, 2)
	go func() { failed <- forAgents.Serve(admit(agents, c.Agents...)) }()
	go func() { failed <- forOperators.Serve(admit(operators, 0, c.Operator)) }()
	if _, err = daemon.SdNotify(true, daemon.SdNotifyReady); err == nil {
		select {
		case err = <-failed:
		case <-ctx.Done():
		}
	}
	e.Stop()
	grace, cancel := context.WithTimeout(context.Background(), shutdownPatience)
	defer cancel()
	for _, s := range []*http.Server{forAgents, forOperators} {
		err = errors.Join(err, s.Shutdown(grace))
	}
	return err
}
