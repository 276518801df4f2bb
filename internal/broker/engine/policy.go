package engine

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"

	"agentsuite-provider/internal/broker/api"
	"agentsuite-provider/internal/broker/files"
	"agentsuite-provider/internal/broker/policy"
	"agentsuite-provider/internal/broker/store"
)

// resumePolicy keeps the policy that was active. If a start read the file, a
// crash would activate edits that no operator asked for.
func (e *Engine) resumePolicy() error {
	text, err := store.View(e.config.Store, store.Tx.Policy)
	if err != nil {
		return err
	}
	if text == nil {
		return e.reloadLocked(uint32(os.Geteuid()))
	}
	if edited, _ := policy.ReadFile(e.config.PolicyFile); !bytes.Equal(edited, text) {
		slog.Warn("the policy file differs from the active policy; `agentsuite-broker operator reload` activates it", "file", e.config.PolicyFile)
	}
	// Roots are checked again at each use, so one that has gone bad disables only itself.
	e.policy, err = policy.Parse("the active policy", text, policy.Host{MaxTTL: e.config.MaxTTL, CheckRoot: func(string) error { return nil }})
	if err != nil {
		slog.Error("everything is denied until `agentsuite-broker operator reload`", "error", err)
		e.policy, text = &policy.Policy{AdminDenied: true}, nil
	}
	e.policyText = text
	return e.conform(uint32(os.Geteuid()))
}

func (e *Engine) reload(c caller, _ api.None) (api.Policy, error) {
	return locked(e, func() (api.Policy, error) {
		if err := e.reloadLocked(c.UID); err != nil {
			return api.Policy{}, errors.Join(err, e.update(func(tx store.Tx) error { return tx.Audit(store.Authority, c.record(err)) }))
		}
		return e.describe(), nil
	})
}

func (e *Engine) reloadLocked(operator uint32) error {
	text, err := policy.ReadFile(e.config.PolicyFile)
	if err == nil {
		err = files.CheckReserved(e.config.Reserved, e.config.Agents)
	}
	var next *policy.Policy
	if err == nil {
		next, err = policy.Parse(e.config.PolicyFile, text, policy.Host{MaxTTL: e.config.MaxTTL, CheckRoot: files.CheckRoot})
	}
	if err != nil {
		return api.Errorf(api.InvalidPolicy, "the file was not activated:\n%v", err)
	}
	record := api.Record{UID: operator, Operation: api.PolicyReload.Name, Target: digest(text), Outcome: "ok"}
	if err := e.update(func(tx store.Tx) error { return errors.Join(tx.SetPolicy(text), tx.Audit(store.Authority, record)) }); err != nil {
		return err
	}
	e.policy, e.policyText = next, text
	return e.conform(operator)
}

// conform ends the grants and the jobs that the active policy would not give.
func (e *Engine) conform(operator uint32) error {
	err := e.end(operator, api.GrantRevoke.Name, "is no longer allowed by the policy", e.matching(func(g api.Grant) bool {
		_, err := e.authorityLocked(g.UID).Ask(g.Ask)
		return err != nil || !slices.Contains(e.config.Agents, g.UID)
	}))
	for _, j := range e.jobs {
		if !e.allows(j) {
			j.cancel(errors.New("the new policy allows less than it had"))
		}
	}
	return err
}

func (e *Engine) showPolicy(caller, api.None) (api.Policy, error) {
	return locked(e, func() (api.Policy, error) { return e.describe(), nil })
}

func (e *Engine) describe() api.Policy {
	return api.Policy{SHA256: digest(e.policyText), Grants: e.policy.Describe()}
}

func digest(text []byte) string { return fmt.Sprintf("%x", sha256.Sum256(text)) }
