package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/creack/pty"

	"agentsuite-provider/test/harness"
)

func wantText(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%q lacks %q", got, part)
		}
	}
}

func TestExamples(t *testing.T) {
	examples, err := filepath.Abs("../../examples")
	harness.Check(t, err)
	path := searchPath(t)
	for tool, argv := range map[string][]string{
		"go":      {filepath.Join(t.TempDir(), "confine")},
		"python3": {"python3", examples + "/python/confine.py"},
		"node":    {"node", examples + "/node/confine.mjs"},
	} {
		t.Run(tool, func(t *testing.T) {
			if _, err := exec.LookPath(tool); err != nil {
				t.Skip(tool, "is not installed")
			}
			if tool == "go" {
				harness.Succeed(t, exec.Command("go", "build", "-buildvcs=false", "-o", argv[0], examples+"/go"))
			}
			dir := t.TempDir()
			harness.Check(t, os.Mkdir(dir+"/denied", 0o755))
			wrap := func(payload, script string) harness.Exit {
				harness.Check(t, os.WriteFile(dir+"/payload.json", []byte(payload), 0o644))
				cmd := exec.Command(argv[0], slices.Concat(argv[1:], []string{"payload.json", "sh", "-c", script})...)
				cmd.Dir, cmd.Env = dir, append(os.Environ(), "PATH="+path)
				return harness.Finish(t, cmd)
			}
			// More than a pipe holds, so that a deadlock would show.
			payload := harness.Succeed(t, exec.Command(harness.Provider.Path(), "compile", "--deny-write", dir+"/denied")) + strings.Repeat(" ", 1<<20)
			exit := wrap(payload, "echo x > allowed; touch denied/file; exit 125")
			if wantText(t, exit.Stderr, "enforced sha256:"); exit.Code() != 125 {
				t.Errorf("the command's own 125: %v", exit)
			}
			if created, _ := filepath.Glob(dir + "/denied/*"); len(created) > 0 {
				t.Errorf("created %q", created)
			}
			harness.Check(t, os.Remove(dir+"/allowed"))
			wantText(t, wrap(strings.Replace(payload, "sha256:", "sha256:0", 1), "true").Stderr, "refused (digest-mismatch)")
			wantText(t, wrap(strings.Repeat(payload, 9), "true").Stderr, "refused (invalid-policy)")
		})
	}
}

func TestReportEndsWhileTheCommandRuns(t *testing.T) {
	harness.EachMode(t, func(t *testing.T, mode harness.Mode) {
		reportIn, reportOut, err := os.Pipe()
		harness.Check(t, err)
		cmd := mode.Run([]string{"--deny-network", "--report", "/dev/fd/3"}, harness.Probe.Path(), "-")
		cmd.ExtraFiles = []*os.File{reportOut}
		probe := harness.Attach(t, cmd)
		harness.Check(t, reportOut.Close())
		harness.Check(t, reportIn.SetReadDeadline(time.Now().Add(harness.Patience)))
		data, err := io.ReadAll(reportIn)
		harness.Check(t, err)
		harness.Check(t, validate("report", data))
		var report struct {
			PID  int
			User struct{ UID int }
		}
		harness.Check(t, json.Unmarshal(data, &report))
		argv, err := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", report.PID))
		if err != nil || !bytes.HasPrefix(argv, []byte(harness.Probe.Path()+"\x00")) || report.User.UID != mode.UID {
			t.Errorf("the report says %+v, and that process is %q, %v", report, argv, err)
		}
		probe.End()
	})
}

func TestServiceManagerIsNotified(t *testing.T) {
	mode := harness.Modes()[0]
	socket := mode.TempDir(t) + "/notify"
	manager, err := net.ListenPacket("unixgram", socket)
	harness.Check(t, err)
	defer func() { _ = manager.Close() }()
	for flag, want := range map[string]string{
		"--deny-network":        "READY=1\n",
		"--payload=/a\nREADY=1": `STATUS=cannot read /a\nREADY=1: no such file`,
	} {
		cmd := mode.Run([]string{flag}, "env")
		cmd.Env = append(cmd.Env, "NOTIFY_SOCKET="+socket)
		exit := harness.Finish(t, cmd)
		harness.Check(t, manager.SetReadDeadline(time.Now().Add(harness.Patience)))
		message := make([]byte, 4096)
		n, _, err := manager.ReadFrom(message)
		if err != nil || !strings.HasPrefix(string(message[:n]), want) || strings.Contains(exit.Stdout, "NOTIFY_SOCKET") {
			t.Errorf("%q: got %q, %v after %v", flag, message[:n], err, exit)
		}
	}
}

func TestSummaryFollowsOnlyAnInteractiveRun(t *testing.T) {
	server, err := net.Listen("tcp4", "127.0.0.1:0")
	harness.Check(t, err)
	defer func() { _ = server.Close() }()
	address := server.Addr().String()
	harness.EachMode(t, func(t *testing.T, mode harness.Mode) {
		dial := func() *exec.Cmd {
			return mode.Run([]string{"--deny-network"}, harness.Probe.Path(), "connect", address, ";", "connect", address)
		}
		if exit := harness.Finish(t, dial()); strings.Contains(exit.Stderr, "blocked") {
			t.Errorf("a summary with no terminal: %v", exit)
		}
		cmd := dial()
		terminal, err := pty.Start(cmd)
		harness.Check(t, err)
		defer func() { _ = terminal.Close() }()
		// The read ends with EIO once the run has closed the terminal.
		screen, _ := io.ReadAll(terminal)
		_ = cmd.Wait()
		wantText(t, string(screen), "blocked on the network", "2 × connect "+address+", by --deny-network")
	})
}
