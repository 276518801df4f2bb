// Package harness drives the built binaries from end-to-end tests.
//
//	func TestMain(m *testing.M) { harness.Main(m, harness.Provider) }
//
//	func TestDenied(t *testing.T) {
//		harness.EachMode(t, func(t *testing.T, mode harness.Mode) {
//			dir := mode.TempDir(t)
//			before := harness.Snapshot(t, dir)
//			probe := mode.Confined(t, "--deny-write", dir)
//			if probe.Do("write", dir+"/new").Errno == 0 { … }
//			before.Unchanged(t)
//		})
//	}
//
// The tests run in mount and network namespaces of their own, with only
// loopback up, so their mounts and servers never touch the machine's.
package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Program is one of the project's binaries.
type Program string

// The programs that tests drive.
const (
	Provider Program = "agentsuite-provider"
	Broker   Program = "agentsuite-broker"
	Probe    Program = "probe"
)

const (
	binDirVariable   = "AGENTSUITE_BIN_DIR"
	isolatedVariable = "AGENTSUITE_TEST_ISOLATED"
)

// Path returns where the binary is. Main must have been given the program.
func (p Program) Path() string { return filepath.Join(os.Getenv(binDirVariable), string(p)) }

// Main is the body of a TestMain. It builds the probe and the programs, unless
// $AGENTSUITE_BIN_DIR holds them, and runs the tests in new namespaces.
func Main(m *testing.M, programs ...Program) {
	var (
		status int
		err    error
	)
	if os.Getenv(isolatedVariable) == "" {
		status, err = buildAndIsolate(append(programs, Probe))
	} else if err = prepareNamespaces(); err == nil {
		status = m.Run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "harness:", err)
		status = 1
	}
	os.Exit(status)
}

func buildAndIsolate(programs []Program) (status int, err error) {
	// Other users run the binaries and reach their files through this directory.
	scratch, err := os.MkdirTemp("", "as")
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	if err := os.Chmod(scratch, 0o777|os.ModeSticky); err != nil {
		return 0, err
	}
	bin := os.Getenv(binDirVariable)
	if bin == "" {
		bin = filepath.Join(scratch, "bin")
		if err := build(bin, programs); err != nil {
			return 0, err
		}
	}
	if bin, err = filepath.Abs(bin); err != nil {
		return 0, err
	}
	self, err := os.Executable()
	if err != nil {
		return 0, err
	}
	tests := exec.Command(self, os.Args[1:]...)
	tests.Env = append(os.Environ(), isolatedVariable+"=1", binDirVariable+"="+bin, "TMPDIR="+scratch)
	tests.Stdout, tests.Stderr = os.Stdout, os.Stderr
	tests.SysProcAttr = isolation()
	runtime.LockOSThread() // Pdeathsig follows the thread that forked.
	if err := tests.Run(); tests.ProcessState == nil {
		return 0, fmt.Errorf("start the tests in new namespaces: %w", err)
	}
	return tests.ProcessState.ExitCode(), nil
}

func build(dir string, programs []Program) error {
	syscall.Umask(0o022)
	args := []string{"build", "-buildvcs=false", "-o", dir + "/"}
	for _, program := range programs {
		folder := "cmd/"
		if program == Probe {
			folder = "test/"
		}
		args = append(args, "agentsuite-provider/"+folder+string(program))
	}
	compiler := exec.Command("go", args...)
	compiler.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := compiler.CombinedOutput(); err != nil {
		return fmt.Errorf("go build: %w\n%s", err, output)
	}
	return nil
}

// isolation gives an ordinary user a user namespace too, in which it keeps its
// ids and may mount and make test hosts.
func isolation() *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWNET, Pdeathsig: unix.SIGKILL}
	if !Root() {
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: os.Getuid(), HostID: os.Getuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: os.Getgid(), HostID: os.Getgid(), Size: 1}}
		attr.AmbientCaps = []uintptr{
			unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_NET_RAW, unix.CAP_NET_BIND_SERVICE,
			unix.CAP_DAC_OVERRIDE, unix.CAP_SYS_PTRACE,
		}
	}
	return attr
}

func prepareNamespaces() error {
	syscall.Umask(0o022)
	// What the test runner left open is not for the commands under test.
	if err := unix.CloseRange(3, ^uint(0), unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return fmt.Errorf("close_range: %w", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("make the mounts private: %w", err)
	}
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	return netlink.LinkSetUp(loopback)
}

// Check ends the test if a step of its own set-up failed.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
