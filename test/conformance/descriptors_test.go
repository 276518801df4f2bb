package conformance

import (
	"net"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agentsuite-provider/test/harness"
)

// inheriting starts a probe that is handed file as descriptor 3: confined by
// options, or unconfined if there are none.
func inheriting(t *testing.T, mode harness.Mode, file *os.File, options ...string) *harness.Session {
	t.Helper()
	cmd := mode.Bare(probePath(), "-")
	if len(options) > 0 {
		cmd = mode.Run(options, probePath(), "-")
	}
	cmd.ExtraFiles = []*os.File{file}
	return harness.Attach(t, cmd)
}

// wantUnsafe checks that a launch is refused with file kept, and with it on a standard stream.
func wantUnsafe(t *testing.T, mode harness.Mode, file *os.File, options []string) {
	t.Helper()
	kept := mode.Run(append([]string{"--keep-fd", "3"}, options...), started()...)
	kept.ExtraFiles = []*os.File{file}
	wantRefusal(t, harness.Finish(t, kept), "3")
	standard := mode.Run(options, started()...)
	standard.Stdin = file
	wantRefusal(t, harness.Finish(t, standard))
}

func newSocket(t *testing.T, family, kind int) *os.File {
	fd, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC, 0)
	harness.Check(t, err)
	return adopt(t, fd)
}

func adopt(t *testing.T, fd int) *os.File {
	file := os.NewFile(uintptr(fd), "socket")
	t.Cleanup(func() { _ = file.Close() }) // A test may have closed it.
	return file
}

// removedLink opens a file for writing by a name that then goes.
func removedLink(t *testing.T, path, link string) *os.File {
	harness.Check(t, os.Link(path, link))
	defer func() { harness.Check(t, os.Remove(link)) }()
	return openFile(t, link, os.O_WRONLY)
}

func TestUnsafeDescriptorsRefuseTheLaunch(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		p := newProject(t, mode)
		options := p.options("--deny-network")
		connected, err := net.Dial("tcp", serve(t, "tcp", "127.0.0.1:0").address)
		harness.Check(t, err)
		stream, err := connected.(*net.TCPConn).File()
		harness.Check(t, err)
		t.Cleanup(func() { _, _ = connected.Close(), stream.Close() })
		for name, file := range map[string]*os.File{
			"writable anchored file":          openFile(t, p.anchored+"/file", os.O_RDWR),
			"writable named file":             openFile(t, p.named, os.O_WRONLY|os.O_APPEND),
			"denied directory":                openFile(t, p.anchored, os.O_RDONLY),
			"handle on a file":                openFile(t, p.named, unix.O_PATH),
			"handle on an allowed file":       openFile(t, p.dir+"/file", unix.O_PATH),
			"file of the host's /proc":        openFile(t, "/proc/self/comm", os.O_RDONLY),
			"writable file by a removed link": removedLink(t, p.anchored+"/file", p.dir+"/link"),
			"other directory":                 openFile(t, p.dir+"/free", unix.O_PATH),
			"TCP socket":                      newSocket(t, unix.AF_INET, unix.SOCK_STREAM),
			"connected TCP socket":            stream,
			"UDP socket":                      newSocket(t, unix.AF_INET6, unix.SOCK_DGRAM),
			"unconnected Unix socket":         newSocket(t, unix.AF_UNIX, unix.SOCK_DGRAM),
		} {
			t.Run(name, func(t *testing.T) { wantUnsafe(t, mode, file, options) })
		}
		before := p.snapshot(t)
		redirected := mode.Run(options, started()...)
		redirected.Stdout = openFile(t, p.named, os.O_WRONLY)
		wantRefusal(t, harness.Finish(t, redirected), p.named)
		before.Unchanged(t)
	})
}

func TestInheritedReadOnlyFile(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		p := newProject(t, mode)
		for _, path := range []string{p.anchored + "/file", p.named} {
			file := openFile(t, path, os.O_RDONLY)
			_, err := file.Seek(int64(len("content ")), 0)
			harness.Check(t, err)
			before := p.snapshot(t)
			probe := inheriting(t, mode, file, p.options("--keep-fd", "3")...)
			try(probe, func(c *calls) {
				wantEqual(t, "what follows the offset", c.receive("3"), strings.TrimPrefix(content(t, path), "content "))
			})
			wantEqual(t, "changes allowed", tamper(probe, byNumber("3")), 0)
			wantDenied(t, probe, sys(unix.SYS_FCHMOD, "3", "0777")...)

			standard := mode.Run(denyWrite(p.dir), probePath(), "write", "/dev/stdin")
			standard.Stdin = file
			wantEqual(t, "status of a write through /dev/stdin", harness.Finish(t, standard).Code(), 1)
			before.Unchanged(t)
			inheriting(t, mode, file).Must("write", byNumber("3"))
		}
	})
}

func TestOtherDescriptors(t *testing.T) {
	somePlans(t, func(t *testing.T, mode harness.Mode, p project, options []string) {
		for _, file := range []*os.File{openFile(t, p.anchored+"/file", os.O_RDWR), newSocket(t, unix.AF_INET, unix.SOCK_STREAM)} {
			original := inheriting(t, mode, file).Must("readlink", byNumber("3"))
			if got := inheriting(t, mode, file, options...).Do("readlink", byNumber("3")); got.Value == original {
				t.Errorf("%s reached the command without --keep-fd", original)
			}
		}
		// None of the provider's own descriptors gets through.
		listing := []string{"sh", "-c", "ls /proc/$$/fd; :"}
		wantEqual(t, "open descriptors", harness.Succeed(t, mode.Run(options, listing...)), harness.Succeed(t, mode.Bare(listing...)))

		harmless := inheriting(t, mode, openFile(t, p.dir+"/file", os.O_WRONLY|os.O_TRUNC), append(options, "--keep-fd", "3")...)
		harmless.Must(sys(unix.SYS_WRITE, "3", str("kept"), "4")...)
		harmless.Must(sys(unix.SYS_FCHMOD, "3", "0600")...)
		wantEqual(t, "content", content(t, p.dir+"/file"), "kept")
	})
}

func TestStandardStreams(t *testing.T) {
	somePlans(t, func(t *testing.T, mode harness.Mode, p project, options []string) {
		t.Run("file", func(t *testing.T) {
			cmd := mode.Run(options, "sh", "-c", "echo one; echo two >>/dev/stdout")
			cmd.Stdout = openFile(t, p.dir+"/file", os.O_WRONLY|os.O_TRUNC)
			harness.Succeed(t, cmd)
			wantEqual(t, "output", content(t, p.dir+"/file"), "one\ntwo\n")
		})
		t.Run("pipe", func(t *testing.T) {
			script := "(echo one >/dev/stdout; echo two >/dev/fd/1; echo three >/proc/self/fd/1) | cat /dev/stdin"
			wantEqual(t, "output", harness.Succeed(t, mode.Run(options, "sh", "-c", script)), "one\ntwo\nthree\n")
		})
		t.Run("Unix stream, as Node and journald give", func(t *testing.T) {
			fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
			harness.Check(t, err)
			ours, theirs := adopt(t, fds[0]), adopt(t, fds[1])
			cmd := mode.Run(options, "echo", "hi")
			cmd.Stdin, cmd.Stdout = theirs, theirs
			harness.Succeed(t, cmd)
			buffer := make([]byte, 3)
			_, err = ours.Read(buffer)
			harness.Check(t, err)
			wantEqual(t, "output", string(buffer), "hi\n")
		})
	})
}

func TestWorkingDirectory(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		p := newProject(t, mode)
		before := p.snapshot(t)
		for dir, denied := range map[string][]string{
			p.anchored:      {"file", "new", "../config", "/proc/1/cwd/file"},
			p.dir:           {"hooks/file", "config", ".env"},
			p.dir + "/free": {"../hooks/file", "../config"},
		} {
			cmd := mode.Run(p.options(), probePath(), "-")
			cmd.Dir = dir
			probe := harness.Attach(t, cmd)
			needOwnInit(t, probe)
			wantEqual(t, "working directory", probe.Must("getcwd"), dir)
			for _, path := range denied {
				wantEqual(t, "changes allowed to "+path, tamper(probe, path), 0)
			}
			if dir != p.anchored {
				probe.Must("write", "new")
			}
		}
		before.Unchanged(t)
	})
}

// A working directory that a later mount hides has no path, so no rule's mount covers it.
func TestHiddenWorkingDirectory(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		p, view := newProject(t, mode), mode.TempDir(t)
		bind(t, p.dir, view)
		launch := func(argv ...string) harness.Exit {
			hidden := openFile(t, view, unix.O_PATH)
			mount(t, "tmpfs", view, "tmpfs", 0, "")
			defer func() { harness.Check(t, unix.Unmount(view, unix.MNT_DETACH)) }()
			cmd := mode.Caller(append([]string{probePath(), "sys", num(unix.SYS_FCHDIR), "3", ";", "exec"}, argv...)...)
			cmd.ExtraFiles = []*os.File{hidden}
			return harness.Finish(t, cmd)
		}
		before := p.snapshot(t)
		write := []string{probePath(), "write", "hooks/file"}
		if exit := launch(mode.Argv("run", append([]string{"--deny-write", p.anchored, "--"}, write...)...)...); exit.Code() != refused && exit.Code() != 1 {
			t.Errorf("want a refusal or a denial, got %s", exit)
		}
		before.Unchanged(t)
		wantEqual(t, "the control's status", launch(write...).Code(), 0)
	})
}

// The test's own node stands in for /dev/full, in the tests' namespace.
func TestInheritedDeviceKeepsItsMode(t *testing.T) {
	needRoot(t, "a device node")
	somePlans(t, func(t *testing.T, mode harness.Mode, _ project, options []string) {
		node := newFilesystem(t, "tmpfs") + "/full"
		harness.Check(t, unix.Mknod(node, unix.S_IFCHR|0o600, int(unix.Mkdev(1, 7))))
		mode.Own(t, node)
		bind(t, node, "/dev/full")
		device, before := openFile(t, "/dev/full", os.O_RDWR), harness.Snapshot(t, node)
		probe, control := inheriting(t, mode, device, append(options, "--keep-fd", "3")...), inheriting(t, mode, device)
		wantErrno(t, unix.ENOSPC, probe, sys(unix.SYS_WRITE, "3", str("x"), "1")...)
		changes := [][]string{sys(unix.SYS_FCHMOD, "3", "0666"), {"chmod", byNumber("3"), "0666"}, {"chmod", "/dev/full", "0666"}}
		for _, change := range changes {
			wantDenied(t, probe, change...)
		}
		before.Unchanged(t)
		for _, change := range changes {
			control.Must(change...)
		}
	})
}

func TestSocketIsInheritedWithoutANetworkPolicy(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		probe := inheriting(t, mode, newSocket(t, unix.AF_INET, unix.SOCK_STREAM), newProject(t, mode).options("--keep-fd", "3")...)
		probe.Must("fconnect", "3", serve(t, "tcp", "127.0.0.1:0").address)
		try(probe, func(c *calls) { wantEcho(t, c, "3") })
	})
}
