package conformance

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agentsuite-provider/test/harness"
)

// The mediator is a part of the provider, so a trapped call waits while that is stopped.
func TestUnneededCallsAreNotTrapped(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		p, allowed := newProject(t, mode), serve(t, "tcp", "127.0.0.1:0")
		probe := mode.Confined(t, "--deny-write", p.anchored, "--allow-tcp", allowed.address)
		provider := probe.Cmd.Process
		harness.Check(t, provider.Signal(unix.SIGSTOP))
		defer func() { harness.Check(t, provider.Signal(unix.SIGCONT)) }()
		harness.Eventually(t, "the provider stops", func() bool {
			return strings.Contains(content(t, "/proc/"+num(provider.Pid)+"/status"), "(stopped)")
		})
		wantEqual(t, "changes made", tamper(probe, p.dir+"/file"), len(tamperings("")))
		probe.Must("rename", p.dir+"/file", p.dir+"/free/moved")
		wantDenied(t, probe, "write", p.anchored+"/file")
		if mode.Privileged && landlockABI() >= landlockUnix {
			probe.Must("connect", allowed.address)
			probe.Must("listen", p.dir+"/sock")
			probe.Must("connect", p.dir+"/sock")
		}
	})
}

func TestUnderAnotherSeccompListener(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		p := newProject(t, mode)
		oldKernel := landlockABI() < landlockUnix
		for _, plan := range []struct {
			options  []string
			mediated bool
		}{
			{denyWrite(p.anchored), oldKernel},
			{[]string{"--deny-network", "--deny-write", p.anchored}, oldKernel},
			{[]string{"--allow-tcp", listedLocal}, oldKernel || !mode.Privileged},
			{denyWrite(p.named), true},
		} {
			argv := slices.Concat([]string{probePath(), "listener", ";", "run"}, mode.Argv("run", plan.options...), []string{"--"}, started())
			exit := harness.Finish(t, mode.Caller(argv...))
			// Denying everything needs no mediator in principle, but may use one without privilege.
			if plan.mediated || !mode.Privileged && plan.options[0] == "--deny-network" && exit.Status != 0 {
				wantRefusal(t, exit, "seccomp", "listener")
			} else if exit.Status != 0 {
				t.Errorf("%q: %s", plan.options, exit)
			}
		}
	})
}

// Each of these is in a directory with a denied name, so the mediator performs it.
func TestMediatorHasOnlyTheUsersRights(t *testing.T) {
	needRoot(t, "files of another user")
	const stranger = 1234
	attempts := [][]string{
		{"write", "theirs/new"}, {"mkdir", "theirs/new"}, {"symlink", "x", "theirs/new2"}, {"listen", "theirs/sock"},
		{"write", "theirs/file"}, {"open", "theirs/private", num(unix.O_RDONLY | unix.O_CREAT)}, {"write", "theirs/root's group"},
		sys(unix.SYS_TRUNCATE, str("theirs/file"), "0"), {"touch", "theirs/file"},
		sys(unix.SYS_SETXATTR, str("theirs/file"), attribute, str("x"), "1", "0"),
		{"chmod", "theirs/file", "0666"}, {"rename", "theirs/file", "taken"}, {"unlink", "theirs/private"},
		{"write", "closed/open/new"}, {"unlink", "sticky/file"}, {"write", "read-only"},
		sys(unix.SYS_SETXATTR, str("mine"), str("trusted.mark"), str("x"), "1", "0"),
		sys(unix.SYS_SETXATTR, str("mine"), str("security.capability"), str(pack[uint32](0x02000000, 1, 0, 0, 0)), "20", "0"),
		sys(unix.SYS_FCHOWNAT, cwd, str("mine"), sameOwner, num(stranger), "0"),
		sys(unix.SYS_FCHOWNAT, cwd, str("mine"), num(stranger), sameOwner, "0"),
		sys(unix.SYS_MKNODAT, cwd, str("null"), num(unix.S_IFCHR|0o600), num(int(unix.Mkdev(1, 3)))),
		{"listen", "127.0.0.1:80"}, {"connect", "theirs/agent"},
	}
	harness.EachMode(t, func(t *testing.T, mode harness.Mode) {
		dir := newFilesystem(t, "ext4")
		mode.Populate(t, dir, "mine", "read-only", "theirs/file", "theirs/private", "theirs/root's group", "closed/open/", "sticky/file")
		serve(t, "unix", dir+"/theirs/agent")
		for name, permissions := range map[string]uint32{
			"theirs": 0o755, "theirs/file": 0o644, "theirs/private": 0o600, "theirs/agent": 0o600, "theirs/root's group": 0o660,
			"closed": 0o700, "sticky": 0o1777, "sticky/file": 0o644,
		} {
			harness.Check(t, os.Chown(dir+"/"+name, stranger, stranger))
			harness.Check(t, unix.Chmod(dir+"/"+name, permissions))
		}
		if mode.GID != 0 {
			harness.Check(t, os.Chown(dir+"/theirs/root's group", stranger, 0))
		}
		harness.Check(t, os.Chmod(dir+"/read-only", 0o444))
		options := denyWrite(dir+"/absent", dir+"/theirs/absent", dir+"/sticky/absent")
		if mode.Privileged {
			options = append(options, "--deny-write", dir+"/closed/open/absent")
		}
		before := harness.Snapshot(t, dir)
		probe := harness.Attach(t, withRootsGroups(mode, mode.Run(append(options, "--deny-network", "--allow-unix", dir+"/theirs/agent"), probePath(), "-")))
		user, root := mode.Unconfined(t), rootProbe(t)
		user.Must("dropcaps")
		for _, session := range []*harness.Session{probe, user, root} {
			session.Must("chdir", dir)
		}
		for _, attempt := range attempts {
			want := user.Do(attempt...).Errno
			if want == 0 {
				t.Fatalf("%q needs no privilege", attempt)
			}
			wantErrno(t, want, probe, attempt...)
		}
		before.Unchanged(t)
		for _, attempt := range attempts {
			if got := root.Do(attempt...); got.Errno != 0 && got.Errno != unix.EEXIST {
				t.Errorf("root: %q: %s", attempt, got)
			}
		}
	})
}

func TestMediatedCallsSeeTheCallersState(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		for _, name := range []string{"control", "confined"} {
			t.Run(name, func(t *testing.T) {
				p, probe := newProject(t, mode), mode.Unconfined(t)
				if name == "confined" {
					probe = mode.Confined(t, p.options()...)
				}
				probe.Must("chdir", p.dir)
				// Opening a FIFO blocks until its other end is opened, by another trapped call.
				probe.Must(sys(unix.SYS_MKNODAT, cwd, str("fifo"), num(unix.S_IFIFO|0o600), "0")...)
				wantErrno(t, unix.ENXIO, probe, "open", "fifo", num(unix.O_WRONLY|unix.O_NONBLOCK))
				probe.Send("write", "fifo", "through")
				wantEqual(t, "from the FIFO", content(t, p.dir+"/fifo"), "through")
				written, _ := probe.Receive()
				wantEqual(t, "to the FIFO", written.Errno, 0)

				wantErrno(t, unix.EFAULT, probe, sys(unix.SYS_MKDIRAT, cwd, "8", "0755")...)
				wantErrno(t, unix.EBADF, probe, sys(unix.SYS_MKDIRAT, "999", str("x"), "0755")...)
				wantErrno(t, unix.ENAMETOOLONG, probe, "mkdir", strings.Repeat("x/", 3000))
				wantErrno(t, unix.ENAMETOOLONG, probe, "write", strings.Repeat("x", 256))
				if name == "control" || landlockABI() >= 3 {
					probe.Must("symlink", "file", "link")
					how := func(resolve uint64) string { return str(pack(unix.O_WRONLY, 0, resolve)) }
					wantErrno(t, unix.ELOOP, probe, sys(unix.SYS_OPENAT2, cwd, str("link"), how(unix.RESOLVE_NO_SYMLINKS), "24")...)
					wantErrno(t, unix.EXDEV, probe, sys(unix.SYS_OPENAT2, cwd, str(p.dir+"/file"), how(unix.RESOLVE_BENEATH), "24")...)
					probe.Must(sys(unix.SYS_OPENAT2, cwd, str("/file"), how(unix.RESOLVE_IN_ROOT), "24")...)
				}

				// Programs that hold secrets, such as ssh-agent, do this.
				probe.Must(sys(unix.SYS_PRCTL, num(unix.PR_SET_DUMPABLE), "0")...)
				probe.Must("write", "undumpable")
				if name == "confined" || mode.UID != 0 { // Its links are now closed to its children.
					wantDenied(t, probe, "clone", "0", "write", "/proc/"+probe.Must(sys(unix.SYS_GETPID)...)+"/cwd/by-child")
				}
				probe.Must("listen", "sock")
				probe.Must("connect", "sock")
			})
		}
	})
}

// Only so many siblings get a grant; the mediator serves the rest.
func TestManySiblings(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		dir, count := newFilesystem(t, "tmpfs"), scaled(1500, 80)
		var siblings []string
		for i := range count {
			siblings = append(siblings, num(i)+"/")
		}
		mode.Populate(t, dir, siblings...)
		probe := mode.Confined(t, "--deny-write", dir+"/.env")
		probe.Must("write", dir+"/0/file")
		for i := 1; i < count; i++ {
			probe.Must("rename", dir+"/"+num(i-1)+"/file", dir+"/"+num(i)+"/file")
		}
		wantDenied(t, probe, "rename", dir+"/"+num(count-1)+"/file", dir+"/.env")
	})
}

// A copy of the descriptor left open in the mediator would give ETXTBSY, or keep a lock.
func TestMediatorKeepsNoDescriptor(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		p := newProject(t, mode)
		probe := mode.Confined(t, p.options()...)
		wantEqual(t, "verdicts", probe.Must("repeat", num(scaled(3000, 100)), "relock", p.dir+"/file"), "ok")
		script := `cd "$1"; for i in 1 2 3 4 5 6 7 8; do echo '#!/bin/sh' > program; chmod +x program; ./program; done`
		harness.Succeed(t, mode.Run(p.options(), "sh", "-ec", script, "sh", p.dir))
	})
}

// The mediator would perform what a Landlock layer of the command's own denies.
func TestOwnLandlockLayerIsNeverUndone(t *testing.T) {
	somePlans(t, func(t *testing.T, mode harness.Mode, p project, options []string) {
		probe := mode.Confined(t, options...)
		unavailable := try(probe, func(c *calls) {
			ruleset := c.sys(unix.SYS_LANDLOCK_CREATE_RULESET, str(pack[uint64](unix.LANDLOCK_ACCESS_FS_MAKE_DIR)), "8", "0")
			c.sys(unix.SYS_LANDLOCK_RESTRICT_SELF, ruleset, "0")
		})
		if unavailable == 0 {
			wantDenied(t, probe, "mkdir", p.dir+"/new")
		} else if !unsupported(unavailable) {
			t.Errorf("Landlock fails with %s, which does not say that it is unavailable", verdict(unavailable))
		}
	})
}

func TestSignalStorm(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		p, allowed := newProject(t, mode), serve(t, "tcp", "127.0.0.1:0")
		probe := mode.Confined(t, p.options("--allow-tcp", allowed.address)...)
		probe.Must("spin", "pester", "20us")
		rounds := scaled(200, 8)
		for range rounds {
			probe.Must("connect", allowed.address)
		}
		wantEqual(t, "connections", allowed.connections(t, "tcp"), int64(rounds))

		// Each step fails if it is repeated, and leaves a mark that says whether it happened.
		a, b := p.dir+"/a", p.dir+"/b"
		steps := []struct {
			words []string
			done  func() bool
		}{
			{[]string{"mkdir", a}, func() bool { return exists(a) }},
			{[]string{"rename", a, b}, func() bool { return exists(b) }},
			{[]string{"rmdir", b}, func() bool { return !exists(b) }},
			{[]string{"sysfd", num(unix.SYS_OPENAT), cwd, str(a), num(unix.O_CREAT | unix.O_EXCL), "0644"}, func() bool { return exists(a) }},
			{[]string{"link", a, b}, func() bool { return exists(b) }},
			{[]string{"unlink", a}, func() bool { return !exists(a) }},
			{[]string{"unlink", b}, func() bool { return !exists(b) }},
		}
		descriptors := probe.Must("list", "/proc/self/fd")
		for round := range 2 * rounds {
			if round == rounds {
				probe.Must("interruptible")
			}
			for _, step := range steps {
				result := probe.Do(step.words...)
				for round >= rounds && result.Errno == unix.EINTR && !step.done() {
					result = probe.Do(step.words...)
				}
				if result.Errno != 0 || !step.done() {
					t.Fatalf("round %d: %q: %s, and done is %v", round, step.words, result, step.done())
				}
			}
		}
		wantEqual(t, "open descriptors", probe.Must("list", "/proc/self/fd"), descriptors)
	})
}

func TestSignalAbortsABlockedCall(t *testing.T) {
	newHosts(t)
	someModes(t, func(t *testing.T, mode harness.Mode) {
		p := newProject(t, mode)
		harness.Check(t, unix.Mkfifo(p.dir+"/fifo", 0o600))
		mode.Own(t, p.dir)
		for _, probe := range []*harness.Session{mode.Unconfined(t), mode.Confined(t, p.options(allowListed()...)...)} {
			probe.Must("interruptible")
			probe.Must("spin", "pester", "20ms")
			wantErrno(t, unix.EINTR, probe, "connect", listedSilent)
			wantErrno(t, unix.EINTR, probe, "open", p.dir+"/fifo", num(unix.O_WRONLY))
			probe.Must("halt")
			// No open is left waiting, so a reader finds no writer.
			reader, err := unix.Open(p.dir+"/fifo", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
			harness.Check(t, err)
			_, err = unix.Read(reader, make([]byte, 1))
			harness.Check(t, err)
			harness.Check(t, unix.Close(reader))
		}
	})
}

func TestBlockedCallsRestartAndStop(t *testing.T) {
	newHosts(t)
	someModes(t, func(t *testing.T, mode harness.Mode) {
		p := newProject(t, mode)
		harness.Check(t, unix.Mkfifo(p.dir+"/fifo", 0o600))
		mode.Own(t, p.dir)
		for _, probe := range []*harness.Session{mode.Unconfined(t), mode.Confined(t, p.options(allowListed()...)...)} {
			for range 2 {
				probe.Must("begin", "connect", listedSilent)
				probe.Must("begin", "open", p.dir+"/fifo", num(unix.O_WRONLY))
			}
			// A signal for the whole process is pending for every thread, and taken by one.
			for range 20 {
				probe.Must("sleep", "5ms")
				probe.Must("raise", "SIGURG")
			}
			// The provider leaves a command stopped that has no terminal.
			command := commandOf(t, probe)
			harness.Check(t, unix.Kill(command, unix.SIGSTOP))
			harness.Eventually(t, "every thread stops", func() bool {
				threads, err := filepath.Glob("/proc/" + num(command) + "/task/*/status")
				harness.Check(t, err)
				return !slices.ContainsFunc(threads, func(path string) bool { return !strings.Contains(content(t, path), "(stopped)") })
			})
			harness.Check(t, unix.Kill(command, unix.SIGCONT))
			probe.Must("sleep", "50ms")
			wantEqual(t, "calls that have ended", probe.Must("ended"), "")
			reader := openFile(t, p.dir+"/fifo", os.O_RDONLY|unix.O_NONBLOCK)
			harness.Eventually(t, "both opens end", func() bool { return len(strings.Fields(probe.Must("ended"))) >= 2 })
			wantEqual(t, "their verdicts", probe.Must("ended"), "ok ok")
			probe.End()
			harness.Check(t, reader.Close())
		}
	})
}

// commandOf returns a probe's process id as the tests number it, by its connection's credentials.
func commandOf(t *testing.T, probe *harness.Session) int {
	listener := probe.Must("listen", "@pid")
	defer probe.Must(sys(unix.SYS_CLOSE, listener)...)
	client := int(newSocket(t, unix.AF_UNIX, unix.SOCK_STREAM).Fd())
	harness.Check(t, unix.Connect(client, &unix.SockaddrUnix{Name: "@pid"}))
	peer, err := unix.GetsockoptUcred(client, unix.SOL_SOCKET, unix.SO_PEERCRED)
	harness.Check(t, err)
	return int(peer.Pid)
}

func TestMediatorHonoursTheCallersLimits(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		p := newProject(t, mode)
		for _, probe := range []*harness.Session{mode.Unconfined(t), mode.Confined(t, p.options()...)} {
			limit := func(resource int, to uint64) {
				probe.Must(sys(unix.SYS_PRLIMIT64, "0", num(resource), str(pack(to, to)), null)...)
			}
			before := harness.Snapshot(t, p.dir)
			limit(unix.RLIMIT_FSIZE, 100)
			wantErrno(t, unix.EFBIG, probe, sys(unix.SYS_TRUNCATE, str(p.dir+"/file"), "101")...)
			limit(unix.RLIMIT_NOFILE, 3)
			wantErrno(t, unix.EMFILE, probe, "open", p.dir+"/file", num(unix.O_WRONLY|unix.O_TRUNC))
			wantErrno(t, unix.EMFILE, probe, "open", p.dir+"/new", num(unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL))
			before.Unchanged(t)
		}
	})
}
