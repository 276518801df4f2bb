// Package agentdir reads the directory that describes one agent to a service
// manager: its command and payloads, with no shell to expand them.
package agentdir

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"agentsuite-provider/internal/callerfile"
	"agentsuite-provider/internal/policy"
	"agentsuite-provider/internal/refusal"
)

// Agent is the content of agent.json.
type Agent struct {
	Version int      `json:"version"`
	Command []string `json:"command"`
	// Directory is the absolute working directory; empty keeps the caller's.
	Directory string `json:"directory"`
	// The file holds these paths relative to its own directory; Read joins the two.
	Payloads     []string `json:"payloads"`
	AllowUnix    []string `json:"allowUnix"`
	AllowDevices []string `json:"allowDevices"`

	ExpectDigests []string `json:"expectDigests"`
}

// Read reads dir/agent.json.
func Read(files *callerfile.Table, dir string) (Agent, error) {
	dir = strings.TrimSuffix(dir, "/") + "/"
	name := dir + "agent.json"
	var agent Agent
	data, err := files.Read(name, policy.MaxPolicyBytes)
	if err == nil {
		err = policy.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &agent)
	}
	if err == nil {
		err = agent.validate()
	}
	if err != nil {
		return Agent{}, refusal.New(refusal.InvalidPolicy, fmt.Sprintf("%s: %v", name, err),
			`the file's form is {"version": 1, "command": ["PROGRAM", "ARGUMENT"], "payloads": ["FILE"]}`)
	}
	for _, paths := range [][]string{agent.Payloads, agent.AllowUnix, agent.AllowDevices} {
		for i, path := range paths {
			if !filepath.IsAbs(path) {
				paths[i] = dir + path
			}
		}
	}
	return agent, nil
}

func (a Agent) validate() error {
	switch {
	case a.Version != 1:
		return &policy.Error{Place: "version", Problem: "must be 1"}
	case len(a.Command) == 0 || a.Command[0] == "":
		return &policy.Error{Place: "command", Problem: "names no program"}
	case strings.Contains(strings.Join(a.Command, ""), "\x00"):
		return &policy.Error{Place: "command", Problem: "holds a NUL"}
	case len(a.Payloads) == 0:
		return &policy.Error{Place: "payloads", Problem: "names no payload"}
	case slices.Contains(slices.Concat(a.Payloads, a.AllowUnix, a.AllowDevices), ""):
		return &policy.Error{Problem: "a list holds an empty path"}
	case a.Directory != "" && !filepath.IsAbs(a.Directory):
		return &policy.Error{Place: "directory", Problem: "is not an absolute path"}
	}
	return nil
}
