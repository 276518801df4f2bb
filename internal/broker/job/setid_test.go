package job

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"agentsuite-provider/test/harness"
)

const setIDCommand = "make-set-id"

// makeSetID asks for a set-uid file by each call, in the working directory.
func makeSetID() {
	const mode = 0o4755
	for _, name := range []string{"fchmod", "fchmodat", "fchmodat2", "chmod"} {
		_ = os.WriteFile(name, nil, 0o755)
	}
	fd, _ := unix.Open("fchmod", unix.O_RDONLY, 0)
	_ = unix.Fchmod(fd, mode)
	_ = unix.Fchmodat(unix.AT_FDCWD, "fchmodat", mode, 0)
	_ = unix.Fchmodat(unix.AT_FDCWD, "fchmodat2", mode, unix.AT_SYMLINK_NOFOLLOW)
	_ = unix.Mknodat(unix.AT_FDCWD, "mknodat", unix.S_IFREG|mode, 0)
	_, _ = unix.Openat(unix.AT_FDCWD, "openat", unix.O_CREAT, mode)
	_, _ = unix.Openat2(unix.AT_FDCWD, "openat2", &unix.OpenHow{Flags: unix.O_CREAT, Mode: mode})
	fd, _ = unix.Openat(unix.AT_FDCWD, ".", unix.O_TMPFILE|unix.O_WRONLY, mode)
	_ = unix.Linkat(unix.AT_FDCWD, fmt.Sprint("/proc/self/fd/", fd), unix.AT_FDCWD, "tmpfile", unix.AT_SYMLINK_FOLLOW)
	if runtime.GOARCH != "amd64" {
		return
	}
	for name, call := range map[string][3]uintptr{"open": {2, unix.O_CREAT, mode}, "creat": {85, mode}, "chmod": {90, mode}, "mknod": {133, unix.S_IFREG | mode}} {
		text, _ := unix.BytePtrFromString(name)
		_, _, _ = unix.Syscall(call[0], uintptr(unsafe.Pointer(text)), call[1], call[2])
	}
}

func TestAdminJobLeavesNoSetIDFile(t *testing.T) {
	self, err := os.Executable()
	harness.Check(t, err)
	// With a protected file, the mediator performs the calls.
	for _, entries := range [][]string{nil, {"rw/.env"}} {
		s := newSite(t, entries...)
		setID := func(dir string) string {
			return harness.Succeed(t, harness.Modes()[1].Bare("find", s.top+dir, "-perm", "/6000"))
		}
		harness.Succeed(t, harness.Modes()[1].Bare("sh", "-c", "cd $0; chmod 777 rw; cd ro; $1 "+setIDCommand, s.top, self))
		if made := setID("/ro"); strings.Count(made, s.top) < 6 {
			t.Fatalf("unconfined, only these were made: %s", made)
		}
		s.Terms.Admin, s.Terms.Read = true, []string{filepath.Dir(self)}
		if end, output := s.run(self + " " + setIDCommand + " && cp /bin/true plain && chmod 755 plain"); end != (End{}) {
			t.Errorf("got %+v, %s", end, output)
		}
		if made := setID("/rw"); made != "" {
			t.Errorf("the job left %s", made)
		}
	}
}
