// Package conformance checks, from outside and on a real kernel, that the built
// provider keeps its promises: what a policy forbids is denied, everything else
// works as it does unconfined, and where that cannot be kept nothing starts.
//
// Every file, mount, device, cgroup and server that a test touches is its own.
// The tests are serial, because they judge what is left behind.
package conformance

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agentsuite-provider/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m, harness.Provider) }

// The provider's own exit statuses.
const (
	hostChanged = 123
	refused     = 125
)

// landlockUnix is the first Landlock ABI that judges Unix sockets by path.
const landlockUnix = 9

func landlockABI() int {
	abi, _, _ := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION)
	return int(abi)
}

func probePath() string { return harness.Probe.Path() }

func needRoot(t *testing.T, why string) {
	t.Helper()
	if !harness.Root() {
		t.Skip("needs root: " + why)
	}
}

// rootProbe is the control for what only a capability allows. Without root there is none.
func rootProbe(t *testing.T) *harness.Session {
	if !harness.Root() {
		return nil
	}
	return harness.Mode{Privileged: true}.Unconfined(t)
}

// needOwnInit ends a test that is about to aim at PID 1, unless that is the sandbox's.
func needOwnInit(t *testing.T, probe *harness.Session) {
	t.Helper()
	if pid := probe.Must("readlink", "/proc/self"); pid != "2" || probe.Must(sys(unix.SYS_GETPID)...) != pid {
		t.Fatalf("the command is process %s, so it has no PID namespace and /proc of its own", pid)
	}
}

// denyWrite returns the options that deny paths.
func denyWrite(paths ...string) (options []string) {
	for _, path := range paths {
		options = append(options, "--deny-write", path)
	}
	return options
}

// project is a small tree under every mechanism at once.
type project struct {
	dir, anchored, named, absent string
}

func newProject(t *testing.T, mode harness.Mode) project {
	dir := mode.TempDir(t)
	mode.Populate(t, dir, "hooks/file", "config", "free/file", "file")
	return project{dir, dir + "/hooks", dir + "/config", dir + "/.env"}
}

func (p project) options(more ...string) []string {
	return append(denyWrite(p.anchored, p.named, p.absent), more...)
}

func (p project) snapshot(t *testing.T) harness.Tree {
	return harness.Snapshot(t, p.anchored, p.named, p.absent)
}

// started is the command of a launch that should be refused.
func started() []string { return []string{probePath(), "echo", "the command started"} }

// wantRefusal checks a launch of started: status 125, and a message with each of words.
func wantRefusal(t *testing.T, exit harness.Exit, words ...string) {
	t.Helper()
	if exit.Code() != refused || strings.Contains(exit.Stdout, "the command started") || exit.Stderr == "" {
		t.Fatalf("want a refusal, got %s", exit)
	}
	for _, word := range words {
		if !strings.Contains(strings.ToLower(exit.Stderr), strings.ToLower(word)) {
			t.Errorf("the refusal does not mention %q: %s", word, exit.Stderr)
		}
	}
}

func wantDenied(t *testing.T, probe *harness.Session, words ...string) {
	t.Helper()
	if result := probe.Do(words...); result.Errno == 0 {
		t.Errorf("%q was allowed", words)
	}
}

func wantErrno(t *testing.T, want unix.Errno, probe *harness.Session, words ...string) {
	t.Helper()
	if result := probe.Do(words...); result.Errno != want {
		t.Errorf("%q: %s, want %s", words, result, verdict(want))
	}
}

func wantEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

func verdict(errno unix.Errno) string {
	if errno == 0 {
		return "success"
	}
	return unix.ErrnoName(errno)
}

func content(t *testing.T, path string) string {
	t.Helper()
	bytes, err := os.ReadFile(path)
	harness.Check(t, err)
	return string(bytes)
}

func number(t *testing.T, text string) int {
	t.Helper()
	n, err := strconv.Atoi(text)
	harness.Check(t, err)
	return n
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func openFile(t *testing.T, path string, flags int) *os.File {
	t.Helper()
	file, err := os.OpenFile(path, flags, 0o644)
	harness.Check(t, err)
	t.Cleanup(func() { _ = file.Close() }) // A test may have closed it.
	return file
}

// save replaces a file from outside as an editor does.
func save(t *testing.T, mode harness.Mode, path, text string) {
	t.Helper()
	harness.Check(t, os.WriteFile(path+".new", []byte(text), 0o644))
	mode.Own(t, path+".new")
	harness.Check(t, os.Rename(path+".new", path))
}
