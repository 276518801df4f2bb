package cageforge

import (
	"fmt"

	"agentsuite-provider/internal/refusal"
)

const workspacePreset = "workspace"

// Preset returns the model's read-only, workspace or full-access policy.
func Preset(name string) (Profile, error) {
	var text string
	switch name {
	case "read-only":
		text = `filesystem.rules = [{ target = "root", access = "read" }]`
	case workspacePreset:
		text = `filesystem.rules = [
			{ target = "root", access = "read" },
			{ target = "workspace-root", access = "write" },
			{ target = "tmpdir", access = "write", missing_path = "skip" },
			{ target = "slash-tmp", access = "write", missing_path = "skip" },
		]`
	case "full-access":
		text = `filesystem.mode = "unrestricted"
			network = { mode = "enabled", local_network_access = "allow" }`
	default:
		return Profile{}, refusal.New(refusal.Usage, fmt.Sprintf("there is no preset %q", name), "use read-only, workspace or full-access")
	}
	p, err := Load(name, []byte("[profiles.preset]\n"+text), "preset")
	p.source, p.preset = "--preset "+name, name
	// A preset is about files and the network, so the command keeps its environment.
	p.command.environment.inherit = inheritAll
	return p, err
}
