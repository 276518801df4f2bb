// Package cageforge_test runs Cageforge profiles through the built provider.
package cageforge_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agentsuite-provider/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m, harness.Provider) }

// eachMode leaves out uid 0 in the guests, where emulation makes time scarce.
func eachMode(t *testing.T, test func(*testing.T, harness.Mode)) {
	for _, mode := range harness.Modes() {
		if mode.UID != 0 || !testing.Short() {
			t.Run(mode.Name, func(t *testing.T) { test(t, mode) })
		}
	}
}

// anyKernel marks a test that the guests need not repeat.
func anyKernel(t *testing.T) {
	if testing.Short() {
		t.Skip("the result does not depend on the kernel")
	}
}

// profile writes a file whose default profile has this body, and returns the
// flag that selects it. In the body, SYSTEM stands for the rules that let
// programs start.
func profile(t testing.TB, mode harness.Mode, body string) []string {
	system := `{ target = "minimal", access = "read" }, { target = "absolute", path = "/etc", access = "read" },
		{ target = "absolute", path = "` + harness.Probe.Path() + `", access = "read" }`
	file := mode.TempDir(t) + "/profile.toml"
	writeFile(t, file, "default_profile = 'p'\n[profiles.p]\n"+strings.ReplaceAll(body, "SYSTEM", system))
	return []string{"--cageforge", file}
}

func writeFile(t testing.TB, name, text string) {
	t.Helper()
	harness.Check(t, os.WriteFile(name, []byte(text), 0o644))
}

func readFile(t testing.TB, name string) string {
	t.Helper()
	text, err := os.ReadFile(name)
	harness.Check(t, err)
	return string(text)
}

// bind mounts source over target in the tests' own namespace until the test ends.
func bind(t testing.TB, source, target string) {
	harness.Check(t, unix.Mount(source, target, "", unix.MS_BIND, ""))
	t.Cleanup(func() { harness.Check(t, unix.Unmount(target, unix.MNT_DETACH)) })
}

func replaceFile(t testing.TB, target, text string) {
	source := t.TempDir() + "/file"
	writeFile(t, source, text)
	bind(t, source, target)
}

// at gives a command a working directory, and an environment that holds none
// of this machine's proxies or certificates.
func at(dir string, cmd *exec.Cmd, env ...string) *exec.Cmd {
	cmd.Dir = dir
	cmd.Env = append([]string{"PATH=/usr/bin:/bin:/usr/sbin", "HOME=" + dir}, env...)
	return cmd
}

func need(t testing.TB, programs ...string) {
	for _, program := range programs {
		if _, err := os.Stat(program); err != nil {
			t.Skipf("%s is not installed", program)
		}
	}
}

func probe(t testing.TB, mode harness.Mode, dir string, options ...string) *harness.Session {
	return harness.Attach(t, at(dir, mode.Run(options, harness.Probe.Path(), "-")))
}

// denied checks that each operation, given as words, fails.
func denied(t testing.TB, s *harness.Session, operations ...string) {
	t.Helper()
	for _, operation := range operations {
		if result := s.Do(strings.Fields(operation)...); result.Errno == 0 {
			t.Errorf("%s: %v", operation, result)
		}
	}
}

func allowed(t testing.TB, s *harness.Session, operations ...string) {
	t.Helper()
	for _, operation := range operations {
		if result := s.Do(strings.Fields(operation)...); result.Errno != 0 {
			t.Errorf("%s: %v", operation, result)
		}
	}
}

// explain returns whether each operation on the target is allowed.
func explain(t testing.TB, mode harness.Mode, dir string, options []string, target string) map[string]bool {
	t.Helper()
	exit := harness.Finish(t, at(dir, mode.Caller(slices.Concat([]string{harness.Provider.Path(), "explain", "--json"}, options, []string{target})...)))
	var answer struct {
		Verdicts []struct {
			Operation string
			Allowed   bool
		}
	}
	if err := json.Unmarshal([]byte(exit.Stdout), &answer); err != nil || len(answer.Verdicts) == 0 {
		t.Fatalf("explain %s: %v", target, exit)
	}
	verdicts := map[string]bool{}
	for _, verdict := range answer.Verdicts {
		verdicts[verdict.Operation] = verdict.Allowed
	}
	return verdicts
}

func wantExit(t testing.TB, exit harness.Exit, code int, text string) {
	t.Helper()
	if exit.Code() != code || !strings.Contains(exit.Stdout+exit.Stderr, text) {
		t.Errorf("want status %d and %q, got %v", code, text, exit)
	}
}
