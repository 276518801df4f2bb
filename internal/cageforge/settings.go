package cageforge

import (
	"fmt"
	"strings"

	"agentsuite-provider/internal/refusal"
)

const (
	modeExternal   = "external"
	modeRestricted = "restricted"
	modeEnabled    = "enabled"
	modeDisabled   = "disabled"
)

var settingsKeys = []string{"description", "workspace_roots", "filesystem", "network", "local_ipc", "command", "approval", "runtime"}

// settings accumulates profiles and overlays. Each part has an apply method,
// which checks one table's form and merges it in, and a validate method for
// the result. Values stay nodes, so that a fault found late still has a place.
type settings struct {
	roots           keyed[bool]
	filesystem      filesystem
	network         network
	command         command
	approval        *node
	executableRoots keyed[*node]
}

func (s *settings) apply(profile *node) {
	profile.get("description").isText()
	s.roots.mergeTable(profile.get("workspace_roots"), func(root *node) (string, bool) {
		checkPath(root, root.key)
		return normalPath(root.key), root.boolean()
	})
	s.filesystem.apply(profile.get("filesystem"))
	s.network.apply(profile.get("network"), profile.get("local_ipc"))
	s.command.apply(profile.get("command"))

	approval := profile.get("approval")
	approval.keys("mode", "timeout_ms", "on_timeout", "persistence")
	override(&s.approval, approval.get("mode").oneOf(modeDisabled, "preflight", "on-demand", "preflight-and-on-demand"))
	approval.get("timeout_ms").atLeast(1)
	approval.get("on_timeout").oneOf("deny")
	approval.get("persistence").oneOf("launch", "session", "persistent")

	runtime := profile.get("runtime")
	runtime.keys("executable_roots")
	s.executableRoots.merge(runtime.get("executable_roots"), func(root *node) (string, *node) {
		// A Windows overlay may start its paths with a drive.
		if text := root.text(); profile.key != "windows" || strings.Index(text, ":") != 1 {
			checkAbsolute(root, text)
		}
		return root.pathKey()
	})
}

func (s *settings) validate() {
	s.filesystem.validate()
	s.network.validate()
	s.command.validate()
}

// unenforceable returns the refusal for the first setting that no run can honour.
func (s *settings) unenforceable(externalSandbox bool) error {
	refuse := func(at *node, cause, remedy string) error {
		return refusal.New(refusal.Unenforceable, at.place()+": "+cause, remedy)
	}
	for _, mode := range [...]*node{s.filesystem.mode, s.network.mode} {
		if mode.text() == modeExternal && !externalSandbox {
			return refuse(mode, `mode "external" leaves this boundary to another sandbox`, "pass --external-sandbox if one is in place")
		}
	}
	if mode := s.approval.text(); mode != "" && mode != modeDisabled {
		return refuse(s.approval, fmt.Sprintf("approval mode %q needs a host that approves launches", mode),
			`approve the profile yourself and set the mode to "disabled"`)
	}
	for _, root := range s.executableRoots.sorted() {
		return refuse(root, "executable roots exist only on macOS", "move them under platforms.macos")
	}
	for _, pipe := range s.network.pipes.sorted() {
		return refuse(pipe, "named pipes exist only on Windows", "move them under platforms.windows")
	}
	return nil
}
