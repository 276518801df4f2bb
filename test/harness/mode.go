package harness

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// Mode is one way to start the provider.
type Mode struct {
	Name string
	// Privileged says that root starts the provider.
	Privileged bool
	// UID and GID are the command's.
	UID, GID int
}

const nobody = 65534

// Root reports whether the tests run as root.
func Root() bool { return os.Getuid() == 0 }

// Modes returns a user under root, uid 0 without capabilities, and an
// unprivileged start; only the last when the tests are not root.
func Modes() []Mode {
	if !Root() {
		return []Mode{{"unprivileged", false, os.Getuid(), os.Getgid()}}
	}
	return []Mode{{"user", true, nobody, nobody}, {"uid0", true, 0, 0}, {"unprivileged", false, nobody, nobody}}
}

// EachMode runs test once for each mode, as a subtest.
func EachMode(t *testing.T, test func(*testing.T, Mode)) {
	t.Helper()
	for _, mode := range Modes() {
		t.Run(mode.Name, func(t *testing.T) { test(t, mode) })
	}
}

// Caller returns a command run by whoever starts the provider in this mode.
func (m Mode) Caller(argv ...string) *exec.Cmd {
	if m.Privileged {
		return command(0, 0, argv)
	}
	return m.Bare(argv...)
}

// Bare returns an unconfined command run by the command's user: the control.
func (m Mode) Bare(argv ...string) *exec.Cmd { return command(m.UID, m.GID, argv) }

// Argv returns the words of "agentsuite-provider VERB ARG…", with --user where the mode needs it.
func (m Mode) Argv(verb string, args ...string) []string {
	argv := []string{Provider.Path(), verb}
	if m.Privileged && m.UID != 0 {
		argv = append(argv, "--user", fmt.Sprintf("%d:%d", m.UID, m.GID))
	}
	return append(argv, args...)
}

// Run returns "agentsuite-provider run OPTIONS… -- ARGV…".
func (m Mode) Run(options []string, argv ...string) *exec.Cmd {
	return m.Caller(m.Argv("run", slices.Concat(options, []string{"--"}, argv)...)...)
}

func command(uid, gid int, argv []string) *exec.Cmd {
	if !Root() {
		argv = append([]string{Probe.Path(), "exec"}, argv...)
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = "/" // The package's directory may be closed to the user.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "SUDO_") })
	cmd.SysProcAttr = &syscall.SysProcAttr{}
	if uid != os.Getuid() {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	}
	return cmd
}

// TempDir returns a new directory that the command's user owns. Its path is
// short enough for sockets.
func (m Mode) TempDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "")
	Check(t, err)
	t.Cleanup(func() { Check(t, os.RemoveAll(dir)) })
	Check(t, os.Chmod(dir, 0o755))
	m.Own(t, dir)
	return dir
}

// Own gives a tree to the command's user, so that only the sandbox can deny it.
func (m Mode) Own(t testing.TB, root string) {
	t.Helper()
	Check(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Lchown(path, m.UID, m.GID)
	}))
}

// Populate makes entries under root, with their parents, and gives the tree to
// the command's user. An entry is "file", "directory/" or "link -> target".
func (m Mode) Populate(t testing.TB, root string, entries ...string) {
	t.Helper()
	for _, entry := range entries {
		name, target, isLink := strings.Cut(entry, " -> ")
		path := root + "/" + name
		Check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		if isLink {
			Check(t, os.Symlink(target, path))
		} else if !strings.HasSuffix(name, "/") {
			Check(t, os.WriteFile(path, []byte("content of "+name+"\n"), 0o644))
		}
	}
	m.Own(t, root)
}
