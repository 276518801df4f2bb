package conformance

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"agentsuite-provider/test/harness"
)

// withRootsGroups gives root the supplementary group that a login does.
func withRootsGroups(mode harness.Mode, cmd *exec.Cmd) *exec.Cmd {
	if mode.Privileged {
		cmd.SysProcAttr.Credential = &syscall.Credential{Groups: []uint32{0}}
	}
	return cmd
}

func TestCredentials(t *testing.T) {
	somePlans(t, func(t *testing.T, mode harness.Mode, p project, options []string) {
		cmd := withRootsGroups(mode, mode.Run(options, probePath(), "-"))
		if mode.Privileged { // These would outlast an exec.
			cmd.SysProcAttr.AmbientCaps = []uintptr{unix.CAP_NET_RAW}
		}
		probe := harness.Attach(t, cmd)
		status := probe.Must("read", "/proc/self/status")
		if changed := mode.Privileged && mode.UID != 0; changed && !strings.Contains(status, fmt.Sprintf("Groups:\t%d \n", mode.GID)) {
			t.Errorf("root's groups remain:\n%s", status)
		}
		wantEqual(t, "init has no capability", strings.Contains(probe.Must("read", "/proc/1/status"), "CapPrm:\t0000000000000000"), true)
		for _, line := range []string{
			fmt.Sprintf("Uid:\t%[1]d\t%[1]d\t%[1]d\t%[1]d", mode.UID), fmt.Sprintf("Gid:\t%[1]d\t%[1]d\t%[1]d\t%[1]d", mode.GID), "NoNewPrivs:\t1",
			"CapInh:\t0000000000000000", "CapPrm:\t0000000000000000", "CapBnd:\t0000000000000000", "CapAmb:\t0000000000000000",
		} {
			if !strings.Contains(status, line+"\n") {
				t.Errorf("no %q in\n%s", line, status)
			}
		}
		if mode.Privileged {
			harness.Check(t, os.Chown(p.dir+"/file", 1234, 5678))
			wantEqual(t, "another user's file", probe.Must("owner", p.dir+"/file"), "1234:5678")
			wantEqual(t, "root's file", probe.Must("owner", "/"), "0:0")
		}
	})
}

func TestCallerOfSudoIsTheDefaultUser(t *testing.T) {
	needRoot(t, "changing user")
	root := harness.Mode{Privileged: true}
	cmd := root.Run([]string{"--deny-network"}, probePath(), "-")
	cmd.Env = append(cmd.Env, "SUDO_UID=65534", "SUDO_GID=65534", "SUDO_USER=nobody", "HOME=/root", "USER=root")
	probe := harness.Attach(t, cmd)
	wantEqual(t, "ids", probe.Must("id"), "65534:65534")
	wantEqual(t, "USER", probe.Must("getenv", "USER"), "nobody")
	wantEqual(t, "HOME is root's", probe.Must("getenv", "HOME") == "/root", false)
}

func TestCallsThatWouldUndoTheSandbox(t *testing.T) {
	const newTime = 0x80 // Only clone3 can ask for it.
	ring := sys(unix.SYS_IO_URING_SETUP, "1", out(120))
	eachPlan(t, func(t *testing.T, mode harness.Mode, _ project, options []string) {
		probe, control := mode.Confined(t, options...), mode.Unconfined(t)
		for _, way := range [][]string{
			{"clone", num(unix.CLONE_NEWUSER), "echo"},
			{"clone", num(unix.CLONE_NEWUSER | newTime), "echo"},
			{"unshare", num(unix.CLONE_NEWUSER | unix.CLONE_NEWNET), "echo"},
		} {
			wantDenied(t, probe, way...)
			control.Must(way...)
		}
		wantErrno(t, unix.ENOSYS, probe, ring...)
		if got := control.Do(ring...); got.Errno != 0 {
			t.Logf("this host has no io_uring: %s", got)
		}
		wantErrno(t, unix.ENOSYS, probe, sys(unix.SYS_CLONE3, null, "0")...)
		wantErrno(t, unix.EINVAL, control, sys(unix.SYS_CLONE3, null, "0")...)
		wantDenied(t, probe, "listener")
		control.Must("listener")
		// A filter of the command's own only tightens, and programs rely on it.
		probe.Must("fail", num(int(unix.EIO)), callList(unix.SYS_SYNCFS))
	})
}

func TestForeignABI(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("an arm64 process cannot make 32-bit calls")
	}
	const chmod32, socket32 = "15", "359"
	somePlans(t, func(t *testing.T, mode harness.Mode, p project, options []string) {
		for _, call := range [][]string{
			{probePath(), "sys32", chmod32, str(p.dir + "/file"), "0600"},
			{probePath(), "sys32", socket32, num(unix.AF_INET), num(unix.SOCK_DGRAM)},
		} {
			if control := harness.Finish(t, mode.Bare(call...)); strings.Contains(control.Stderr, "SIGSEGV") {
				t.Skip("this kernel has no i386 ABI")
			} else {
				wantEqual(t, "the control's status", control.Status, 0)
			}
			if exit := harness.Finish(t, mode.Run(options, call...)); exit.Code() != 1 && exit.Status.Signal() != unix.SIGSYS {
				t.Errorf("%q: %s", call[1:], exit)
			}
		}
	})
}

func TestOtherProcessesAreOutOfReach(t *testing.T) {
	eachPlan(t, func(t *testing.T, mode harness.Mode, _ project, options []string) {
		cmd := mode.Run(options, probePath(), "-")
		cmd.SysProcAttr.Setpgid = true // So that kill(0) could reach nothing but the provider.
		probe, control := harness.Attach(t, cmd), mode.Unconfined(t)
		needOwnInit(t, probe)
		child := num(control.Cmd.Process.Pid)
		for name, way := range map[string]func(c *calls, pid string){
			"memory": func(c *calls, pid string) { c.open("/proc/"+pid+"/mem", unix.O_RDWR) },
			"descriptors": func(c *calls, pid string) {
				c.keep(c.sys(unix.SYS_PIDFD_GETFD, c.keep(c.sys(unix.SYS_PIDFD_OPEN, pid, "0")), "2", "0"))
			},
		} {
			for _, pid := range []string{"1", child} {
				if try(probe, func(c *calls) { way(c, pid) }) == 0 {
					t.Errorf("reached the %s of process %s", name, pid)
				}
			}
			wantEqual(t, "control: "+name, try(control, func(c *calls) { way(c, child) }), 0)
		}
		wantDenied(t, probe, sys(unix.SYS_PTRACE, num(unix.PTRACE_SEIZE), "1", "0", "0")...)
		// This link leads to the host's mounts. Followed, it would give ETXTBSY or EROFS.
		wantErrno(t, unix.EACCES, probe, "open", "/proc/1/exe", num(unix.O_WRONLY))
		if mode.UID != 0 {
			// Landlock does not guard these. They are root's because init is not dumpable.
			for name, flags := range map[string]int{"fd": unix.O_RDONLY, "oom_score_adj": unix.O_WRONLY} {
				wantErrno(t, unix.EACCES, probe, "open", "/proc/1/"+name, num(flags))
				control.Must("open", "/proc/"+child+"/"+name, num(flags))
			}
		}
		for _, pid := range []string{child, num(cmd.Process.Pid)} {
			wantErrno(t, unix.ESRCH, probe, sys(unix.SYS_KILL, pid, "0")...)
		}
		// The provider would pass the signal on, and the probe would catch it twice.
		probe.Must("trap", "SIGUSR1")
		probe.Must("trap", "SIGUSR2")
		probe.Must(sys(unix.SYS_KILL, "0", num(int(unix.SIGUSR1)))...)
		wantEqual(t, "first signal", probe.Must("await"), "SIGUSR1")
		harness.Check(t, cmd.Process.Signal(unix.SIGUSR2))
		wantEqual(t, "second signal", probe.Must("await"), "SIGUSR2")
	})
}

// Only the first setting is the tests' own, so the kernel is asked and nothing is opened.
func TestKernelSettingsAreReadOnly(t *testing.T) {
	somePlans(t, func(t *testing.T, mode harness.Mode, _ project, options []string) {
		probe, control := mode.Confined(t, options...), rootProbe(t)
		for _, path := range []string{"/proc/sys/net/ipv4/ip_forward", "/proc/sys/kernel/core_pattern", "/proc/sysrq-trigger", "/proc/irq/default_smp_affinity", "/dev", "/sys/class/net/lo/mtu"} {
			script := func(c *calls) { c.sys(unix.SYS_FACCESSAT, cwd, str(path), num(unix.W_OK)) }
			if try(probe, script) == 0 {
				t.Errorf("%s can be written", path)
			}
			if control != nil && exists(path) {
				wantEqual(t, "control: "+path, try(control, script), 0)
			}
		}
		probe.Must("write", "/proc/self/comm", "renamed")
	})
}

func TestUsualDevices(t *testing.T) {
	somePlans(t, func(t *testing.T, mode harness.Mode, _ project, options []string) {
		probe := mode.Confined(t, options...)
		for _, name := range []string{"null", "zero", "full", "random", "urandom"} {
			wantEqual(t, name, try(probe, func(c *calls) { c.open("/dev/"+name, unix.O_RDWR|unix.O_CREAT|unix.O_TRUNC) }), 0)
		}
		wantErrno(t, unix.ENOSPC, probe, "write", "/dev/full", "x")
		shared := "/dev/shm/conformance-" + num(os.Getpid())
		probe.Must("write", shared)
		probe.Must("unlink", shared)
		wantEqual(t, "a new pty", try(probe, func(c *calls) {
			master := c.open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY)
			c.sys(unix.SYS_IOCTL, master, num(unix.TIOCSPTLCK), str(pack[uint32](0)))
			index := c.fetch(unix.SYS_IOCTL, master, num(unix.TIOCGPTN), out(4))
			c.send(c.open("/dev/pts/"+num(int(index[0])|int(index[1])<<8), unix.O_RDWR|unix.O_NOCTTY), "hello")
			wantEqual(t, "from the pty", c.receive(master), "hello")
		}), 0)
	})
}

func TestRawDevices(t *testing.T) {
	disk := newDisk(t)
	var st unix.Stat_t
	harness.Check(t, unix.Stat(disk, &st))
	somePlans(t, func(t *testing.T, mode harness.Mode, p project, options []string) {
		// Nodes outside /dev, as an unpacked root filesystem has.
		nodes := newFilesystem(t, "tmpfs")
		harness.Check(t, unix.Mknod(nodes+"/disk", unix.S_IFBLK|0o600, int(st.Rdev)))
		harness.Check(t, unix.Mknod(nodes+"/fuse", unix.S_IFCHR|0o600, int(unix.Mkdev(10, 229))))
		mode.Own(t, nodes)
		if slices.Contains(options, p.absent) { // Makes the mediator the one that opens them.
			options = append(options, denyWrite(nodes+"/absent")...)
		}
		probe, control := mode.Confined(t, options...), rootProbe(t)
		for _, path := range []string{disk, nodes + "/disk", nodes + "/fuse"} {
			wantDenied(t, probe, "open", path, num(unix.O_RDWR))
			control.Must("open", path, num(unix.O_RDWR))
		}
		mknod := sys(unix.SYS_MKNODAT, cwd, str(p.dir+"/disk"), num(unix.S_IFBLK|0o600), num(int(st.Rdev)))
		wantDenied(t, probe, mknod...)
		control.Must(mknod...)
		wantUnsafe(t, mode, openFile(t, disk, os.O_RDWR), options)
		wantUnsafe(t, mode, openFile(t, nodes+"/fuse", os.O_RDWR), options)

		allowed := mode.Confined(t, append(options, "--allow-device", nodes+"/fuse")...)
		allowed.Must("open", nodes+"/fuse", num(unix.O_RDWR))
		wantDenied(t, allowed, "open", nodes+"/disk", num(unix.O_RDWR))
		wantRefusal(t, harness.Finish(t, mode.Run(append(options, "--allow-device", disk), started()...)), disk)
	})
}

func TestRenameAndLinkAcrossDirectories(t *testing.T) {
	somePlans(t, func(t *testing.T, mode harness.Mode, p project, options []string) {
		cache := mode.TempDir(t)
		mode.Populate(t, cache, "package", "tree/file")
		probe := mode.Confined(t, append(options, "--deny-network")...)
		probe.Must("mkdir", p.dir+"/new")
		probe.Must("link", p.dir+"/file", p.dir+"/new/link")
		probe.Must("rename", p.dir+"/file", p.dir+"/new/moved")
		probe.Must("rename", p.dir+"/free/file", p.dir+"/file")
		for _, dir := range []string{p.dir, p.dir + "/free", p.dir + "/new"} {
			probe.Must("link", cache+"/package", dir+"/package")
		}
		probe.Must("rename", cache+"/tree", p.dir+"/tree")
		probe.Must("rename", p.dir+"/free", cache+"/free")
	})
}

func TestMessageQueues(t *testing.T) {
	needRoot(t, "mounting mqueue")
	somePlans(t, func(t *testing.T, mode harness.Mode, _ project, options []string) {
		queues := mode.TempDir(t)
		// In an IPC namespace of the test's own.
		argv := []string{"sh", "-ec", `mount -t mqueue none "$0"; exec "$@"`, queues}
		if !mode.Privileged {
			argv = append(argv, "setpriv", "--reuid", num(mode.UID), "--regid", num(mode.GID), "--clear-groups")
		}
		cmd := harness.Mode{Privileged: true}.Caller(append(argv, mode.Argv("run", append(options, "--", probePath(), "-")...)...)...)
		cmd.SysProcAttr.Unshareflags = unix.CLONE_NEWIPC | unix.CLONE_NEWNS
		probe := harness.Attach(t, cmd)
		queue := probe.Must(sys(unix.SYS_MQ_OPEN, str("queue"), num(unix.O_RDWR|unix.O_CREAT), "0600", null)...)
		probe.Must(sys(unix.SYS_MQ_TIMEDSEND, queue, str("x"), "1", "0", null)...)
		probe.Must(sys(unix.SYS_MQ_UNLINK, str("queue"))...)
	})
}

// The arguments are bad on purpose. Unconfined the kernel says so; confined, it never sees them.
func TestCallsThatNeverReachTheKernel(t *testing.T) {
	somePlans(t, func(t *testing.T, mode harness.Mode, _ project, options []string) {
		probe, control := mode.Confined(t, options...), mode.Unconfined(t)
		for _, call := range []struct {
			words                []string
			confined, unconfined unix.Errno
		}{
			{sys(unix.SYS_SETNS, "-1", "0"), unix.EPERM, unix.EBADF},
			{sys(unix.SYS_BPF, "-1", null, "8192"), unix.EPERM, unix.E2BIG},
			{sys(unix.SYS_REQUEST_KEY, null, null, "8", "0"), unix.EPERM, unix.EFAULT},
			{sys(unix.SYS_REQUEST_KEY, null, null, num(highBits), "0"), unix.EPERM, unix.EFAULT},
			{sys(unix.SYS_IOCTL, "-1", num(unix.TIOCLINUX), null), unix.EPERM, unix.EBADF},
		} {
			wantErrno(t, call.confined, probe, call.words...)
			// A host may lack the call, or forbid it itself.
			if got := control.Do(call.words...).Errno; got != call.unconfined && got != unix.ENOSYS && got != unix.EPERM {
				t.Errorf("control: %q: %s", call.words, verdict(got))
			}
		}
	})
}

// A kernel answers ENOSYS too, so an outer filter stands in for one that has the
// calls. Of two filters that fail a call, the later gives the errno.
func TestUnknownCalls(t *testing.T) {
	const future, x32 = 1000, 1 << 30
	somePlans(t, func(t *testing.T, mode harness.Mode, _ project, options []string) {
		known, unknown := unix.SYS_SYNCFS, []int{future, x32 | unix.SYS_GETPID}
		argv := []string{probePath()}
		for _, call := range append(unknown, known) {
			argv = append(argv, "sys", num(call), ";")
		}
		exit := harness.Finish(t, without(mode, unix.EIO, append(unknown, known), options, argv...))
		if !strings.HasSuffix(exit.Stdout, "ENOSYS \"-1\"\nENOSYS \"-1\"\nEIO \"-1\"\n") {
			t.Errorf("want ENOSYS twice and then the outer filter's EIO, got %s", exit)
		}
	})
}

func TestOtherTerminalsAreOutOfReach(t *testing.T) {
	somePlans(t, func(t *testing.T, mode harness.Mode, _ project, options []string) {
		master, other, err := pty.Open()
		harness.Check(t, err)
		t.Cleanup(func() { _, _ = master.Close(), other.Close() })
		harness.Check(t, other.Chown(mode.UID, -1))
		opening := []string{"open", other.Name(), num(unix.O_RDWR | unix.O_NOCTTY)}
		wantDenied(t, mode.Confined(t, options...), opening...)
		mode.Unconfined(t).Must(opening...)
	})
}
