package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

const (
	asRoot         = "root"
	asUnprivileged = "unprivileged"
	nobody         = 65534
)

// site is where one row runs for one caller: scratch files that the caller owns,
// and commands that the caller starts.
type site struct {
	options
	caller, root string
	policies     int
	stoppers     []func() error
}

func (s *site) path(name string) string { return filepath.Join(s.root, name) }

// size picks between a quantity for a full run and one for a quick run.
func (s *site) size(full, quick int) int {
	if s.quick {
		return quick
	}
	return full
}

func (s *site) atEnd(stop func() error) { s.stoppers = append(s.stoppers, stop) }

func (s *site) stop() (err error) {
	for _, stop := range slices.Backward(s.stoppers) {
		err = errors.Join(err, stop())
	}
	return err
}

func (s *site) dropsRoot() bool { return s.caller == asUnprivileged && os.Geteuid() == 0 }

func (s *site) give(path string) string {
	if s.dropsRoot() {
		check(os.Chown(path, nobody, nobody))
	}
	return path
}

func (s *site) directories(names ...string) (paths []string) {
	for _, name := range names {
		check(os.MkdirAll(s.path(name), 0o755))
		paths = append(paths, s.give(s.path(name)))
	}
	return paths
}

func (s *site) file(name string, content []byte) string {
	check(os.WriteFile(s.path(name), content, 0o644))
	return s.give(s.path(name))
}

func (s *site) emptyFiles(names ...string) (paths []string) {
	for _, name := range names {
		paths = append(paths, s.file(name, nil))
	}
	return paths
}

// numbered returns prefix0, prefix1 and so on.
func numbered(prefix string, count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprint(prefix, i)
	}
	return names
}

func (s *site) command(argv ...string) *exec.Cmd {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = s.path("work")
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + s.path("home"), "TMPDIR=" + s.path("tmp")}
	if s.dropsRoot() {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return cmd
}

// self returns a copy of this program in a role, behind wrapper.
func (s *site) self(role string, wrapper []string, args ...string) *exec.Cmd {
	cmd := s.command(slices.Concat(wrapper, []string{filepath.Join(s.dir, "bench")}, args)...)
	cmd.Env = append(cmd.Env, roleVariable+"="+role)
	return cmd
}

func (s *site) provider(args ...string) []string {
	return append([]string{filepath.Join(s.dir, "agentsuite-provider")}, args...)
}

// wrapper returns the words that go before a command to run it under policies.
func (s *site) wrapper(policies ...[]string) []string {
	return append(s.provider(append([]string{"run"}, slices.Concat(policies...)...)...), "--")
}

func filePolicy(paths []string) []byte {
	return fmt.Appendf(nil, `{"version":"agentsuite.policy/v1","denyWritePaths":%s,"requiredCapabilities":["filesystem/deny-write/v1"]}`,
		must(json.Marshal(paths)))
}

// denyWrite returns the flags for a v1 payload.
func (s *site) denyWrite(paths ...string) []string {
	return []string{"--payload", s.compile(s.document(filePolicy(paths)))}
}

// allowTCP returns the flags for a v2 payload.
func (s *site) allowTCP(endpoints ...netip.AddrPort) []string {
	var entries []string
	for _, e := range endpoints {
		entries = append(entries, fmt.Sprintf(`{"address":"%s","protocol":"TCP","port":%d}`, e.Addr(), e.Port()))
	}
	return []string{"--payload", s.compile(s.document(fmt.Appendf(nil,
		`{"version":"agentsuite.policy/v2","network":{"egressAllow":[%s]},"requiredCapabilities":["network/egress-allow/v1"]}`,
		strings.Join(entries, ","))))}
}

// endpoints returns loopback endpoints that nothing dials.
func endpoints(count int) []netip.AddrPort {
	list := make([]netip.AddrPort, count)
	for i := range list {
		list[i] = netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 1, byte(i >> 8), byte(i)}), 443)
	}
	return list
}

func (s *site) document(content []byte) string {
	s.policies++
	return s.file(fmt.Sprint("policies/", s.policies), content)
}

func (s *site) compile(policy string) string {
	return s.document(must(output(s.command(s.provider("compile", policy)...))))
}

// output is cmd.Output with the program's complaint in the error.
func output(cmd *exec.Cmd) ([]byte, error) {
	text, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("%s: %w: %s", filepath.Base(cmd.Path), err, bytes.TrimSpace(exit.Stderr))
	}
	return text, err
}

func need(program string) string {
	path, err := exec.LookPath(program)
	if err != nil {
		skip(program + " is not installed")
	}
	return path
}
