package egress

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"agentsuite-provider/internal/refusal"
)

// roleVariable tells a copy of the test binary what it is for.
const roleVariable = "EGRESS_TEST_ROLE"

// TestMain gives root's tests a cgroup and a network namespace of their own.
func TestMain(m *testing.M) {
	var err error
	switch role := os.Getenv(roleVariable); {
	case role == "actor":
		err = act()
	case role == "owner":
		err = own()
	case role == "isolated":
		if err = raiseLoopback(); err == nil {
			os.Exit(m.Run())
		}
	case os.Geteuid() != 0:
		os.Exit(m.Run())
	default:
		err = isolate()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func self(role string, group *Cgroup, args ...string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", args...)
	cmd.Env = append(os.Environ(), roleVariable+"="+role)
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{}
	if group != nil {
		cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = true, group.FD()
	}
	return cmd
}

func isolate() error {
	group, err := NewCgroup()
	if err != nil {
		return err
	}
	cmd := self("isolated", group, os.Args[1:]...)
	cmd.Stdout = os.Stdout
	cmd.SysProcAttr.Cloneflags = unix.CLONE_NEWNET
	return errors.Join(cmd.Run(), group.Close())
}

func raiseLoopback() error {
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	return errors.Join(netlink.LinkSetUp(loopback),
		os.WriteFile("/proc/sys/net/ipv4/ping_group_range", []byte("0 0"), 0))
}

func needRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newGroup(t testing.TB) *Cgroup {
	t.Helper()
	needRoot(t)
	group, err := NewCgroup()
	check(t, err)
	t.Cleanup(func() { check(t, group.Close()) })
	return group
}

func wantRefusal(t *testing.T, err error, code refusal.Code, cause string) {
	t.Helper()
	r, ok := errors.AsType[*refusal.Error](err)
	if !ok || r.Code != code || !strings.Contains(r.Cause, cause) || r.Remedy == "" {
		t.Fatalf("got %#v, want a refusal %s about %q, with a remedy", err, code, cause)
	}
}
