package hosts

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agentsuite-provider/internal/report"
	"agentsuite-provider/test/harness"
)

// The test binary runs itself as "observe START…" inside each host's wrapper,
// so that one container serves for all launches.
const (
	observeCommand = "observe"
	startRoot      = "root"
	startUser      = "user"
)

type observations struct{ Files, Network observation }

// An observation is one launch, whose command tries an allowed and a forbidden
// operation, as seen from outside the sandbox.
type observation struct {
	Allowed, Forbidden bool // whether each took effect
	Status             int
	Stderr             string
	Report             report.Report
}

func TestMain(m *testing.M) {
	if len(os.Args) < 2 || os.Args[1] != observeCommand {
		os.Exit(m.Run())
	}
	seen := map[string]observations{}
	for _, start := range os.Args[2:] {
		mode := harness.Mode{Privileged: true}
		if start == startUser {
			mode = harness.Mode{UID: 65534, GID: 65534}
		}
		seen[start] = observations{observeFiles(mode), observeNetwork(mode)}
	}
	check(json.NewEncoder(os.Stdout).Encode(seen))
}

func observeFiles(mode harness.Mode) observation {
	dir := scratch(mode)
	made := func(path string) func() bool {
		return func() bool { return os.Remove(path) == nil }
	}
	allowed, forbidden := filepath.Join(dir, "allowed"), filepath.Join(dir, "forbidden")
	return observe(mode, []string{"--deny-write", forbidden},
		[]string{"mkdir", allowed, ";", "mkdir", forbidden}, made(allowed), made(forbidden))
}

func observeNetwork(mode harness.Mode) observation {
	allowed, reachedAllowed := listen()
	forbidden, reachedForbidden := listen()
	return observe(mode, []string{"--allow-tcp", allowed},
		[]string{"connect", allowed, ";", "connect", forbidden}, reachedAllowed, reachedForbidden)
}

// observe runs the probe bare and then confined. Each of allowed and forbidden
// reports whether its operation took effect since it was last asked.
func observe(mode harness.Mode, policy, operations []string, allowed, forbidden func() bool) observation {
	probe := append([]string{harness.Probe.Path()}, operations...)
	if output, err := mode.Bare(probe...).CombinedOutput(); err != nil || !allowed() || !forbidden() {
		check(fmt.Errorf("the control failed: %v\n%s", err, output))
	}

	reportFile := filepath.Join(scratch(mode), "report.json")
	cmd := mode.Run(append(policy, "--report", reportFile), probe...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		check(err)
	}
	o := observation{Allowed: allowed(), Forbidden: forbidden(), Status: cmd.ProcessState.ExitCode(), Stderr: stderr.String()}
	document, err := os.ReadFile(reportFile)
	if err := errors.Join(err, json.Unmarshal(document, &o.Report)); err != nil {
		check(fmt.Errorf("no report: %w\n%s", err, &stderr))
	}
	return o
}

// listen returns a loopback address, and a function that takes a waiting connection if there is one.
func listen() (string, func() bool) {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(err)
	raw, err := listener.SyscallConn()
	check(err)
	return listener.Addr().String(), func() (reached bool) {
		check(raw.Control(func(fd uintptr) {
			conn, _, err := unix.Accept(int(fd))
			reached = err == nil && unix.Close(conn) == nil
		}))
		return reached
	}
}

func scratch(mode harness.Mode) string {
	// A container's image is empty.
	check(os.MkdirAll(os.TempDir(), 0o755))
	dir, err := os.MkdirTemp("", "")
	check(err)
	check(os.Chown(dir, mode.UID, mode.GID))
	return dir
}

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "observe:", err)
		os.Exit(1)
	}
}
