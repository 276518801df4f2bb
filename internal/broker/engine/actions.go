package engine

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"agentsuite-provider/internal/broker/api"
	"agentsuite-provider/internal/broker/containers"
	"agentsuite-provider/internal/broker/files"
	"agentsuite-provider/internal/broker/policy"
	"agentsuite-provider/internal/broker/services"
)

const defaultLines = 100

func onFiles[Request api.Subject, Result any](e *Engine, op api.Op[Request, Result], perform func(files.Scope, Request) (Result, error)) Handler {
	return handle(e, op, func(c caller, r Request) (result Result, err error) {
		a, err := e.authority(c.UID)
		if err == nil {
			result, err = perform(files.Scope{Authority: a, Reserved: e.config.Reserved}, r)
		}
		if errors.Is(err, fs.ErrNotExist) {
			err = api.Errorf(api.NotFound, "%v", err)
		}
		return result, err
	})
}

// action is the policy's name for the operation: "restart" for service.restart.
func (c caller) action() string {
	_, action, _ := strings.Cut(c.operation, ".")
	return action
}

func (e *Engine) allow(c caller, kind policy.Kind, name string) error {
	checkName := containers.CheckName
	if kind.Key == policy.Service.Key {
		checkName = services.CheckName
	}
	if err := checkName(name); err != nil {
		return err
	}
	a, err := e.authority(c.UID)
	if err != nil {
		return err
	}
	return a.Resource(kind, c.action(), name)
}

func inspecting[State any](e *Engine, op api.Op[api.Named, State], kind policy.Kind, inspect func(context.Context, string) (State, error)) Handler {
	return handle(e, op, func(c caller, r api.Named) (state State, err error) {
		if err := e.allow(c, kind, r.Name); err != nil {
			return state, err
		}
		return inspect(c.ctx, r.Name)
	})
}

func changing[State any](e *Engine, op api.Op[api.Named, State], kind policy.Kind, change func(ctx context.Context, action, name string) (State, error)) Handler {
	return handle(e, op, func(c caller, r api.Named) (state State, err error) {
		if err := e.allow(c, kind, r.Name); err != nil {
			return state, err
		}
		if state, err = change(c.ctx, c.action(), r.Name); err != nil && api.ErrorOf(err).Code == api.Failed {
			err = unknownOutcome{err}
		}
		return state, err
	})
}

func logging(e *Engine, op api.Op[api.Logs, api.Content], kind policy.Kind, logs func(context.Context, string, uint16) (api.Content, error)) Handler {
	return handle(e, op, func(c caller, r api.Logs) (api.Content, error) {
		if err := e.allow(c, kind, r.Name); err != nil {
			return api.Content{}, err
		}
		return logs(c.ctx, r.Name, cmp.Or(r.Lines, defaultLines))
	})
}

// listing shows what the agent may inspect, or for containers, list.
func listing[State any](e *Engine, op api.Op[api.None, []State], kind policy.Kind, list func(context.Context) ([]State, error), name func(State) string) Handler {
	return handle(e, op, func(c caller, _ api.None) ([]State, error) {
		a, err := e.authority(c.UID)
		if err != nil {
			return nil, err
		}
		action := "inspect"
		if err := a.Action(kind, action); err != nil {
			if action = "list"; a.Action(kind, action) != nil {
				return nil, err
			}
		}
		all, err := list(c.ctx)
		all = slices.DeleteFunc(all, func(s State) bool { return a.Resource(kind, action, name(s)) != nil })
		slices.SortFunc(all, func(a, b State) int { return strings.Compare(name(a), name(b)) })
		return all, err
	})
}
