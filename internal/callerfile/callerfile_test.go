package callerfile

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func enter(t *testing.T) string {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	t.Chdir(dir)
	return dir
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v, want %q", err, part)
	}
}

func TestSocketIsReadAndThenClosed(t *testing.T) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
	must(t, err)
	go func() {
		_, _ = unix.Write(pair[1], []byte("policy"))
		_ = unix.Close(pair[1])
	}()
	var files Table
	if data, err := files.Read(fmt.Sprint("/dev/fd/", pair[0]), 1<<20); err != nil || string(data) != "policy" || !files.Took(pair[0]) {
		t.Fatalf("got %q, %v", data, err)
	}
	must(t, files.Release())
	if _, err := unix.FcntlInt(uintptr(pair[0]), unix.F_GETFD, 0); err != unix.EBADF {
		t.Errorf("the descriptor is still open: %v", err)
	}
}

func TestOurOwnDescriptorIsNotTheCallers(t *testing.T) {
	file, err := os.Create(t.TempDir() + "/ours")
	must(t, err)
	_, err = new(Table).Create(fmt.Sprint("/dev/fd/", file.Fd()), nil)
	wantError(t, err, "was not passed")
	must(t, file.Close())
}

func TestPathsAreRealAndOnlyForNamedRegularFiles(t *testing.T) {
	dir := enter(t)
	memory, err := unix.MemfdCreate("policy", 0)
	must(t, err, os.WriteFile("real", []byte("x"), 0o644), os.Symlink("real", "link"))
	_, err = unix.Write(memory, []byte("x"))
	must(t, err)
	var files Table
	for _, name := range []string{"link", "real", fmt.Sprint("/dev/fd/", memory)} {
		if data, err := files.Read(name, 1<<20); err != nil || string(data) != "x" {
			t.Errorf("%s: got %q, %v", name, data, err)
		}
	}
	if got := files.Paths(); !slices.Equal(got, []string{dir + "/real"}) {
		t.Errorf("got %q", got)
	}
	must(t, files.Release())
}

func TestInputPastTheLimit(t *testing.T) {
	enter(t)
	must(t, os.WriteFile("large", nil, 0o644), os.Truncate("large", 1<<30))
	for _, name := range []string{"large", "/dev/zero"} {
		_, err := new(Table).Read(name, 1<<20)
		wantError(t, err, "1 MiB")
	}
}

func TestPreparedNamesDoNotRedirectOutput(t *testing.T) {
	dir := enter(t)
	must(t,
		os.Mkdir("protected", 0o755), os.Mkdir("open", 0o755), os.WriteFile("protected/file", []byte("kept"), 0o644),
		os.Symlink("protected/file", "symlink"), os.Symlink("protected/new", "dangling"), os.Link("protected/file", "hard"),
		os.Symlink("protected", "to-protected"), os.Symlink(dir+"/open", "to-open"), os.Symlink("loop", "loop"),
		os.WriteFile("policy", nil, 0o644), unix.Mkfifo("fifo", 0o644))
	refused := map[string]string{
		"symlink": "symlink", "dangling": "symlink", "hard": "hard link", "to-protected/new": "may protect",
		"loop/new": "symbolic links", "policy": "also given", "fifo": "nobody reads", "open": "directory", "absent/new": "no such",
	}
	if os.Geteuid() == 0 {
		must(t, os.Symlink("open", "foreign"), os.Lchown("foreign", 65534, 65534))
		refused["foreign/new"] = "user 65534"
	}
	var files Table
	_, err := files.Read("policy", 1<<20)
	must(t, err)
	writable := func(path string) bool { return !strings.HasPrefix(path, dir+"/protected/") }
	for name, cause := range refused {
		_, err := files.Create(name, writable)
		wantError(t, err, cause)
	}
	if _, err := os.Lstat("protected/new"); err == nil {
		t.Error("a file appeared in the protected directory")
	}
	for _, name := range []string{"to-open/../open/new", "protected/log"} {
		out, err := files.Create(name, writable)
		must(t, err)
		must(t, out.Close())
	}
	if got := files.Paths()[1:]; !slices.Equal(got, []string{dir + "/open/new", dir + "/protected/log"}) {
		t.Errorf("got %q", got)
	}
}

func TestStreamIsReadWholeUpToTheLimit(t *testing.T) {
	const limit = 1 << 20
	for _, size := range []int{0, 64 << 10, 64<<10 + 1, 64<<10 + 2, limit, limit + 1} {
		r, w, err := os.Pipe()
		must(t, err)
		text := strings.Repeat("1234567", size)[:size]
		go func() {
			_, _ = w.WriteString(text)
			_ = w.Close()
		}()
		if data, err := new(Table).ReadFile(r, limit); size > limit {
			wantError(t, err, "1 MiB")
		} else if err != nil || string(data) != text {
			t.Errorf("of %d bytes, got %d and %v", size, len(data), err)
		}
		must(t, r.Close())
	}
}
