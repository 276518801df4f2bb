package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const original = "original\n"

// A project is a scratch directory in which the provider is run.
type project struct {
	dir      string
	provider string
}

func newProject(provider string) (*project, error) {
	provider, err := filepath.Abs(provider)
	if err != nil {
		return nil, err
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "demo-")
	if err != nil {
		return nil, err
	}
	p := &project{dir: dir, provider: provider}
	err = errors.Join(os.Mkdir(p.path("hooks"), 0o755), os.Symlink(self, p.path("demo")))
	for _, name := range []string{"notes.txt", "hooks/pre-commit", ".env"} {
		err = errors.Join(err, os.WriteFile(p.path(name), []byte(original), 0o644))
	}
	if err != nil {
		p.remove()
		return nil, err
	}
	return p, nil
}

func (p *project) path(name string) string { return filepath.Join(p.dir, name) }

func (p *project) remove() { _ = os.RemoveAll(p.dir) }

func (p *project) changed(name string) func() bool {
	return func() bool {
		content, _ := os.ReadFile(p.path(name))
		return string(content) != original
	}
}

func denyWrite(paths ...string) string {
	list, _ := json.Marshal(paths)
	return fmt.Sprintf(`{"version":"agentsuite.policy/v1","denyWritePaths":%s,`+
		`"requiredCapabilities":["filesystem/deny-write/v1"]}`, list)
}

func allowEgress(to netip.AddrPort) string {
	return fmt.Sprintf(`{"version":"agentsuite.policy/v2",`+
		`"network":{"egressAllow":[{"address":"%s","protocol":"TCP","port":%d}]},`+
		`"requiredCapabilities":["network/egress-allow/v1"]}`, to.Addr(), to.Port())
}

// compile saves a policy, and makes the payload NAME.json of it.
func (p *project) compile(name, policy string) error {
	source := name + ".policy.json"
	if err := os.WriteFile(p.path(source), []byte(policy), 0o644); err != nil {
		return err
	}
	fmt.Printf("  $ cat %s\n  %s\n  $ agentsuite-provider compile %[1]s > %[3]s.json\n", source, policy, name)
	cmd := p.command("compile", source)
	cmd.Stderr = os.Stderr
	payload, err := cmd.Output()
	if err != nil {
		return fmt.Errorf("compile %s: %w", source, err)
	}
	return os.WriteFile(p.path(name+".json"), payload, 0o644)
}

// confined runs argv under both payloads, and reports whether it succeeded.
func (p *project) confined(argv []string) (bool, error) {
	args := append([]string{"run", "--payload", "files.json", "--payload", "network.json", "--"}, argv...)
	fmt.Print("  $ agentsuite-provider")
	for _, arg := range args {
		if strings.Contains(arg, " ") {
			arg = "'" + arg + "'"
		}
		fmt.Print(" ", arg)
	}
	fmt.Println()

	cmd := p.command(args...)
	output, err := cmd.CombinedOutput()
	for line := range strings.Lines(string(output)) {
		fmt.Print("  ", line)
	}
	// The statuses from 123 up are the provider's own, and show no verdict on the command.
	if status := cmd.ProcessState.ExitCode(); status < 0 || status >= 123 {
		return false, fmt.Errorf("the command did not run to its end: %w", err)
	}
	return err == nil, nil
}

func (p *project) command(args ...string) *exec.Cmd {
	cmd := exec.Command(p.provider, args...)
	cmd.Dir = p.dir
	// Under sudo the command would run as sudo's caller, who does not own the project.
	cmd.Env = slices.DeleteFunc(cmd.Environ(), func(v string) bool { return strings.HasPrefix(v, "SUDO_") })
	return cmd
}
