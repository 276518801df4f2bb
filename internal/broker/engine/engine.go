// Package engine is the broker without its sockets: it holds the active policy,
// the grants and the jobs, and authorizes, journals and audits each operation.
package engine

import (
	"errors"
	"log/slog"
	"sync"
	"time"

	"agentsuite-provider/internal/broker/api"
	"agentsuite-provider/internal/broker/authority"
	"agentsuite-provider/internal/broker/containers"
	"agentsuite-provider/internal/broker/job"
	"agentsuite-provider/internal/broker/policy"
	"agentsuite-provider/internal/broker/store"
)

// Config is what the server fixes for its whole life.
type Config struct {
	PolicyFile string
	// Reserved are the paths of the policy, the state and the sockets.
	Reserved []string
	Agents   []uint32
	// Ceiling bounds delegated roots; empty allows none.
	Ceiling  string
	MaxTTL   time.Duration
	Store    *store.Store
	Docker   containers.Docker
	StartJob job.Starter
	Now      func() time.Time
}

// Engine is safe for concurrent use.
type Engine struct {
	config Config
	// underway holds the invocations that are being performed.
	underway sync.Map
	jobsLeft sync.WaitGroup

	// mu guards what follows. A job is authorized and listed under it in one
	// step, so no revocation can pass between the two.
	mu         sync.Mutex
	policy     *policy.Policy
	policyText []byte
	grants     map[string]api.Grant
	unrecorded []ending
	jobs       map[string]*running
	expiry     *time.Timer
	stopped    bool
}

// New resumes from the store, or on a first start activates the policy file.
func New(config Config) (*Engine, error) {
	e := &Engine{config: config, grants: map[string]api.Grant{}, jobs: map[string]*running{}}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.expiry = time.AfterFunc(time.Hour, e.onExpiry)
	err := e.resumeGrants()
	if err == nil {
		err = e.resumePolicy()
	}
	if err == nil {
		err = e.update(func(tx store.Tx) error { return tx.EndRunningJobs("the broker died while it ran") })
	}
	if err = errors.Join(err, e.expire()); err != nil {
		e.stopped = true
		return nil, err
	}
	return e, nil
}

// Stop ends every job, and starts no more.
func (e *Engine) Stop() {
	e.mu.Lock()
	e.stopped = true
	e.expiry.Stop()
	if err := e.recordEndings(); err != nil {
		slog.Error("cannot record a revocation", "error", err)
	}
	for _, j := range e.jobs {
		j.cancel(errors.New("the broker stopped"))
	}
	e.mu.Unlock()
	e.jobsLeft.Wait()
}

func (e *Engine) update(change func(store.Tx) error) error {
	return e.config.Store.Update(e.config.Now(), change)
}

// locked runs f under mu, with expired grants gone.
func locked[T any](e *Engine, f func() (T, error)) (result T, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.expire(); err != nil {
		return result, err
	}
	return f()
}

// authority returns an agent's authority as of now.
func (e *Engine) authority(uid uint32) (authority.Authority, error) {
	return locked(e, func() (authority.Authority, error) { return e.authorityLocked(uid), nil })
}

func (e *Engine) authorityLocked(uid uint32) authority.Authority {
	approved := e.matching(func(g api.Grant) bool { return g.UID == uid && g.Approved })
	return authority.Authority{Policy: e.policy, Ceiling: e.config.Ceiling, Grants: approved}
}
