package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"agentsuite-provider/internal/broker/api"
	"agentsuite-provider/internal/broker/authority"
	"agentsuite-provider/internal/broker/job"
	"agentsuite-provider/internal/broker/store"
	"agentsuite-provider/internal/broker/tail"
)

const (
	// maxRunning bounds the jobs of one agent.
	maxRunning = 8
	maxWait    = 60 * time.Second
)

type running struct {
	uid     uint32
	command api.Command
	terms   authority.Terms
	state   api.Job
	output  *tail.Buffer
	cancel  context.CancelCauseFunc
	// done closes once the store has the job's end.
	done chan struct{}
}

func (e *Engine) startJob(c caller, command api.Command) (api.Job, error) {
	ctx, cancel := context.WithCancelCause(context.Background())
	j, err := locked(e, func() (*running, error) { return e.admit(c.UID, command, cancel) })
	if err != nil {
		cancel(err)
		return api.Job{}, err
	}
	// The record comes first: once the command runs, the request must not fail.
	if err := e.update(func(tx store.Tx) error { return tx.PutJob(j.uid, j.state, api.Content{}) }); err != nil {
		e.finish(j, job.End{Detail: err.Error()})
		return api.Job{}, err
	}
	wait, err := e.config.StartJob(ctx, j.state.ID, j.terms, j.output)
	if err != nil {
		e.finish(j, job.End{Detail: err.Error()})
		return api.Job{}, err
	}
	go func() { e.finish(j, wait()) }()
	return j.state, nil
}

func (e *Engine) admit(uid uint32, command api.Command, cancel context.CancelCauseFunc) (*running, error) {
	terms, err := e.authorityLocked(uid).Job(command)
	if err != nil {
		return nil, err
	}
	if e.stopped {
		return nil, api.Errorf(api.Unavailable, "the broker is stopping")
	}
	count := 0
	for _, j := range e.jobs {
		if j.uid == uid {
			count++
		}
	}
	if count >= maxRunning {
		return nil, api.Errorf(api.Busy, "an agent may run %d jobs at once", maxRunning)
	}
	j := &running{
		uid: uid, command: command, terms: terms, cancel: cancel,
		state:  api.Job{ID: newID(), State: api.Running, Network: terms.Network.Mode, Started: e.config.Now()},
		output: tail.New(int(terms.Output)), done: make(chan struct{}),
	}
	e.jobs[j.state.ID] = j
	e.jobsLeft.Add(1)
	return j, nil
}

// allows reports whether a job would get all that it has if it started now.
func (e *Engine) allows(j *running) bool {
	terms, err := e.authorityLocked(j.uid).Job(j.command)
	return err == nil && j.terms.Within(terms)
}

func (e *Engine) finish(j *running, end job.End) {
	defer e.jobsLeft.Done()
	j.cancel(nil)
	state := j.state
	record := api.Record{UID: j.uid, Operation: "job.end", Target: state.ID, Outcome: "ok", Detail: end.Detail}
	if state.State, state.Detail = api.Ended, end.Detail; end.Detail == "" {
		state.State, state.ExitStatus = api.Exited, &end.Status
		record.Detail = fmt.Sprint("exit status ", end.Status)
	}
	err := e.update(func(tx store.Tx) error {
		return errors.Join(tx.PutJob(j.uid, state, j.output.Content()), tx.Audit(store.Action, record))
	})
	if err != nil {
		slog.Error("cannot record the end of a job", "job", state.ID, "error", err)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.jobs, state.ID)
	close(j.done)
}

// own returns the caller's running job, or nil.
func (e *Engine) own(c caller, id string) *running {
	e.mu.Lock()
	defer e.mu.Unlock()
	if j := e.jobs[id]; j != nil && j.uid == c.UID {
		return j
	}
	return nil
}

func (e *Engine) jobStatus(c caller, r api.Wait) (api.Job, error) {
	if j := e.own(c, r.ID); j != nil {
		select {
		case <-j.done:
		case <-c.ctx.Done():
			return j.state, nil
		case <-time.After(min(time.Duration(r.Seconds)*time.Second, maxWait)):
			return j.state, nil
		}
	}
	state, err := store.View(e.config.Store, func(tx store.Tx) (api.Job, error) { return tx.Job(c.UID, r.ID) })
	if state.State == api.Running {
		state.State, state.Detail = api.Ended, "the broker could not record its end"
	}
	return state, err
}

func (e *Engine) jobOutput(c caller, r api.ID) (api.Content, error) {
	if j := e.own(c, r.ID); j != nil {
		return j.output.Content(), nil
	}
	return store.View(e.config.Store, func(tx store.Tx) (api.Content, error) { return tx.Output(c.UID, r.ID) })
}

func (e *Engine) cancelJob(c caller, r api.ID) (api.Job, error) {
	if j := e.own(c, r.ID); j != nil {
		j.cancel(errors.New("its agent cancelled it"))
	}
	return e.jobStatus(c, api.Wait{ID: r.ID, Seconds: uint8(maxWait / time.Second)})
}
