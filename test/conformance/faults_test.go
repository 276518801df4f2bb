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

	"golang.org/x/sys/unix"

	"agentsuite-provider/test/harness"
)

// setUpCalls are the system calls that build the sandbox. The Go runtime needs none of them.
var setUpCalls = []int{
	unix.SYS_UNSHARE, unix.SYS_CLONE3, unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_OPEN_TREE, unix.SYS_MOVE_MOUNT, unix.SYS_MOUNT_SETATTR,
	unix.SYS_FSOPEN, unix.SYS_FSCONFIG, unix.SYS_FSMOUNT, unix.SYS_PIVOT_ROOT, unix.SYS_CHDIR, unix.SYS_FCHDIR,
	unix.SYS_LANDLOCK_CREATE_RULESET, unix.SYS_LANDLOCK_ADD_RULE, unix.SYS_LANDLOCK_RESTRICT_SELF,
	unix.SYS_SECCOMP, unix.SYS_BPF, unix.SYS_MKDIRAT, unix.SYS_CAPSET, unix.SYS_SETGROUPS, unix.SYS_SETRESUID, unix.SYS_SETRESGID,
	unix.SYS_CLOSE_RANGE, unix.SYS_INOTIFY_INIT1, unix.SYS_INOTIFY_ADD_WATCH, unix.SYS_PIDFD_GETFD, unix.SYS_SOCKETPAIR, unix.SYS_PRCTL,
}

// harmless reports whether a failed call takes nothing from the sandbox: the
// naming of memory or of a thread.
func harmless(call, firstArgument int) bool {
	return call == unix.SYS_PRCTL && slices.Contains([]int{unix.PR_SET_VMA, unix.PR_SET_NAME}, firstArgument)
}

// mayBeFeatureProbe reports whether a call could be for one of the throwaway maps and
// programs by which cilium/ebpf learns about the kernel. A launch may outlive the
// failure of one, if its filter holds.
func mayBeFeatureProbe(call, firstArgument int) bool {
	return call == unix.SYS_BPF && (firstArgument == unix.BPF_MAP_CREATE || firstArgument == unix.BPF_PROG_LOAD)
}

// TestFailureAtEachSetUpStep traces the shipped binary and fails its first
// set-up call, then its second, and so on until none is left.
func TestFailureAtEachSetUpStep(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("the probe injects failures on amd64 only")
	}
	someModes(t, func(t *testing.T, mode harness.Mode) {
		p, group := newProject(t, mode), newCgroup(t)
		mounts := content(t, "/proc/self/mountinfo")
		// One operation for each eBPF program, and one for their map.
		provider := mode.Argv("run", slices.Concat(p.options("--allow-tcp", listedLocal, "--"), []string{
			probePath(), "connect", "127.0.0.1:1", ";", "connect", "[::1]:1", ";", "stray", "127.0.0.1:1", ";", "connect", listedLocal, ";",
		}, started()[1:])...)
		stride := scaled(1, 29)
		if mode.UID == 0 { // Its steps are those of a user under root, but for three.
			stride += 6
		}
		for step := 1 + turn(t)%stride; ; step += stride {
			tracer := append([]string{probePath(), "inject", num(step), callList(setUpCalls...)}, provider...)
			exit := harness.Finish(t, group.holding(mode.Caller(tracer...)))
			var status, call, argument int
			report := exit.Stdout[max(strings.LastIndex(exit.Stdout, `ok "`), 0):]
			if _, err := fmt.Sscanf(report, `ok "%d %d %d"`, &status, &call, &argument); err != nil {
				t.Fatalf("step %d: %s", step, exit)
			}
			exit.Status = syscall.WaitStatus(status)
			ran := strings.Contains(exit.Stdout, "the command started")
			filtered := ran && exit.Code() == 1 && strings.Count(exit.Stdout, "EPERM ")+strings.Count(exit.Stdout, "EACCES ") == 3 &&
				strings.Contains(exit.Stdout, "ECONNREFUSED ")
			if call < 0 {
				if !filtered || step < 20 {
					t.Errorf("with no failure after %d steps: %s", step, exit)
				}
				break
			}
			survivable := harmless(call, argument) || filtered && mayBeFeatureProbe(call, argument)
			if !survivable && (ran || exit.Code() != refused || exit.Stderr == "") {
				t.Errorf("step %d, call %d(%d): %s", step, call, argument, exit)
			}
			group.waitUntilEmpty(t)
			if left := group.children(); len(left) > 0 {
				t.Errorf("step %d, call %d(%d) left %s", step, call, argument, left)
			}
		}
		wantNoSurvivors(t, p.dir)
		wantEqual(t, "mounts", content(t, "/proc/self/mountinfo"), mounts)
	})
}

// without starts the provider on a host where some calls fail, as under a container's profile.
func without(mode harness.Mode, errno unix.Errno, calls []int, options []string, argv ...string) *exec.Cmd {
	return mode.Caller(slices.Concat(
		[]string{probePath(), "fail", num(int(errno)), callList(calls...), ";", "exec"},
		mode.Argv("run", options...), []string{"--"}, argv)...)
}

func TestNoMeansToFilter(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		unlisted := serve(t, "tcp", "127.0.0.1:0")
		command := append([]string{probePath(), "connect", unlisted.address, ";"}, started()[1:]...)
		for _, errno := range []unix.Errno{unix.EPERM, unix.ENOSYS} {
			cmd := without(mode, errno, []int{unix.SYS_BPF, unix.SYS_SECCOMP}, []string{"--deny-network"}, command...)
			wantRefusal(t, harness.Finish(t, cmd))
		}
		wantEqual(t, "connections", unlisted.connections(t, "tcp"), 0)
		harness.Succeed(t, without(mode, unix.EPERM, nil, []string{"--allow-tcp", unlisted.address}, command...))
	})
}

func TestNoLandlock(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		for _, errno := range []unix.Errno{unix.EOPNOTSUPP, unix.ENOSYS} {
			cmd := without(mode, errno, []int{unix.SYS_LANDLOCK_CREATE_RULESET}, newProject(t, mode).options(), started()...)
			wantRefusal(t, harness.Finish(t, cmd), "Landlock")
		}
	})
}

// Ubuntu 24.04 lets a user make a namespace, and denies every use of its
// capabilities. The setting here is a mock, mounted in the tests' own namespace.
func TestUbuntuLimitOnUserNamespaces(t *testing.T) {
	const setting = "apparmor_restrict_unprivileged_userns"
	lastCapability := content(t, "/proc/sys/kernel/cap_last_cap")
	mount(t, "tmpfs", "/proc/sys/kernel", "tmpfs", 0, "mode=755")
	harness.Check(t, os.WriteFile("/proc/sys/kernel/"+setting, []byte("1\n"), 0o644))
	harness.Check(t, os.WriteFile("/proc/sys/kernel/cap_last_cap", []byte(lastCapability), 0o644))
	someModes(t, func(t *testing.T, mode harness.Mode) {
		options := newProject(t, mode).options()
		if mode.Privileged {
			harness.Succeed(t, mode.Run(options, started()...))
			return
		}
		mounting := []int{unix.SYS_MOUNT, unix.SYS_MOUNT_SETATTR, unix.SYS_OPEN_TREE, unix.SYS_FSOPEN}
		for _, errno := range []unix.Errno{unix.EPERM, unix.EACCES} {
			wantRefusal(t, harness.Finish(t, without(mode, errno, mounting, options, started()...)), setting, "profile")
		}
	})
}
