// Package suite finds an agent's policy in an extracted AgentSuite artifact.
//
// It verifies the chain that binds the policy (agentsuite.json, the agent's
// manifest, the policy) and no other part of the artifact.
package suite

import (
	"bytes"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"agentsuite-provider/internal/callerfile"
	"agentsuite-provider/internal/policy"
)

const rebuild = "extract the artifact again, or rebuild it so that its descriptors match its files"

// Policy returns the policy that agent binds in the artifact at dir, and the
// name of its file. With an error, the name is that of the file at fault.
func Policy(files *callerfile.Table, dir, agent string) (string, policy.SuitePolicy, error) {
	a := &artifact{files: files, dir: dir}
	p, err := a.policy(agent)
	return filepath.Join(dir, a.current), p, err
}

func (a *artifact) policy(agent string) (policy.SuitePolicy, error) {
	manifest, err := a.findAgent(agent)
	if err != nil {
		return policy.SuitePolicy{}, err
	}
	binding, err := a.findBinding(agent, manifest)
	if err != nil {
		return policy.SuitePolicy{}, err
	}
	data, err := a.follow(binding)
	if err != nil {
		return policy.SuitePolicy{}, err
	}
	p, err := policy.DecodeSuitePolicy(data)
	if err != nil {
		return policy.SuitePolicy{}, err
	}
	mediaType := "application/vnd." + strings.Replace(p.Version, "/", ".", 1) + "+json"
	if err := want("its descriptor's mediaType", binding.Descriptor.MediaType, mediaType); err != nil {
		return policy.SuitePolicy{}, err
	}
	if canonical, err := p.AuthoredBytes(); err != nil || !bytes.Equal(canonical, data) {
		return policy.SuitePolicy{}, notCanonical()
	}
	return p, nil
}

func (a *artifact) findAgent(agent string) (reference, error) {
	data, err := a.read(rootManifest)
	if err != nil {
		return reference{}, err
	}
	var root suiteManifest
	if err := decode(data, &root, &root.Header, suiteMediaType); err != nil {
		return reference{}, err
	}
	var ids []string
	var found []reference
	for _, entry := range root.Agents {
		if ids = append(ids, entry.ID); entry.ID == agent {
			found = append(found, entry.Reference)
		}
	}
	switch len(found) {
	case 0:
		return reference{}, &policy.Error{Place: "agents", Problem: fmt.Sprintf("there is no agent %q", agent), Fix: fmt.Sprintf("choose one of: %.500s", strings.Join(ids, ", "))}
	case 1:
		return found[0], want("the agent's descriptor.mediaType", found[0].Descriptor.MediaType, agentMediaType)
	}
	return reference{}, &policy.Error{Place: "agents", Problem: fmt.Sprintf("agent %q is listed more than once", agent), Fix: rebuild}
}

func (a *artifact) findBinding(agent string, ref reference) (reference, error) {
	data, err := a.follow(ref)
	if err != nil {
		return reference{}, err
	}
	var manifest agentManifest
	if err := decode(data, &manifest, &manifest.Header, agentMediaType); err != nil {
		return reference{}, err
	}
	if canonical := jsontext.Value(bytes.Clone(data)); canonical.Canonicalize() != nil || !bytes.Equal(canonical, data) {
		return reference{}, notCanonical()
	}
	if err := want("id", manifest.ID, agent); err != nil {
		return reference{}, err
	}
	if manifest.Policy == nil {
		return reference{}, &policy.Error{
			Place:   "policy",
			Problem: fmt.Sprintf("agent %q binds no policy, and is not run unconfined", agent),
			Fix:     "bind one in the artifact, or pass --policy in place of --suite",
		}
	}
	return *manifest.Policy, want("policy.path", manifest.Policy.Path, "policies/"+agent+".json")
}

func want(field, got, expected string) error {
	if got == expected {
		return nil
	}
	return &policy.Error{Problem: fmt.Sprintf("%s is %.200q, not %q", field, got, expected), Fix: rebuild}
}

func notCanonical() error {
	return &policy.Error{Problem: "not stored as its canonical (RFC 8785) bytes", Fix: rebuild}
}
