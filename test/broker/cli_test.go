package broker

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"agentsuite-provider/test/harness"
)

func TestCheck(t *testing.T) {
	file := t.TempDir() + "/policy.yaml"
	check := func(policy string, status int, part string, options ...string) {
		t.Helper()
		harness.Check(t, os.WriteFile(file, []byte(policy), 0o644))
		expect(t, exec.Command(harness.Broker.Path(), append([]string{"check", file}, options...)...), status, part)
	}
	check("version: 1\nmode: full\n", 0, "off (needs mode: full and enabled: true): shell.admin, filesystem.read:any")
	check("version: 1\nmode: full\ngrant: {max_ttl_minutes: 11}\n", 1, file+":3: grant.max_ttl_minutes", "--max-ttl", "10m")
	check("version: 1\nmode: scoped\nfilesystem:\n  read: ["+file+"]\n", 1, "is not a directory")
	expect(t, exec.Command(harness.Broker.Path(), "check", file+".missing"), 1, "no such file")
	expect(t, exec.Command(harness.Broker.Path(), "--version"), 0, "agentsuite-broker version")
	expect(t, exec.Command(harness.Broker.Path(), "file", "reed"), 1, "unknown command")
}

func TestServeRefusals(t *testing.T) {
	b := newBroker(t)
	expect(t, b.serve("--agent", "root"), 1, "root cannot be an agent")
	expect(t, b.serve("--operator", fmt.Sprint(bob)), 1, "both an agent and an operator")
	expect(t, b.serve("--agent", "no-such-user"), 1, "no user")
	harness.Check(t, os.Chown(b.top+"/policy.yaml", alice, 0))
	expect(t, b.serve(), 1, "an agent owns")
	harness.Check(t, os.Chown(b.top+"/policy.yaml", root, 0))
	b.edit("version: 1\nmode: scoped\nshel: {}\n")
	expect(t, b.serve(), 1, `policy.yaml:3: unknown key "shel"`)

	b.edit(hostPolicy)
	b.start()
	expect(t, b.serve(), 1, "another broker is using")
	expect(t, b.serve("--state", "state2"), 1, "another server is listening")
	expect(t, b.cli(alice, "policy"), 0, b.top+"/app")
	harness.Check(t, b.process.Cmd.Process.Signal(syscall.SIGTERM))
	if exit := b.process.Wait(); exit.Code() != 0 || exit.Stderr != "" {
		t.Errorf("after SIGTERM: %v", exit)
	}
}

func TestCallersAreWhoTheKernelSays(t *testing.T) {
	b := startBroker(t, "--operator", fmt.Sprint(olivia))
	id := expect(t, b.cli(alice, "request", "--root", "more", "--access", "work", "--ttl", "5m", "--reason", "to tidy"), 0, "")
	expect(t, b.cli(stranger, "grants"), 3, "--agent does not name uid 61003")
	expect(t, b.cli(root, "grants"), 3, "--agent does not name uid 0")
	expect(t, b.cli(alice, "operator", "approve", id), 1, "permission denied")
	expect(t, b.cli(alice, "operator", "approve", id, "--socket", b.socket(alice)), 1, "has no operation")
	harness.Check(t, os.Chmod(b.socket(root), 0o666))
	expect(t, b.cli(alice, "operator", "approve", id), 3, "--operator does not name uid 61001")
	expect(t, b.cli(alice, "file", "mkdir", "more/d"), 3, "filesystem.write")

	expect(t, b.cli(olivia, "operator", "grants"), 0, "to tidy")
	expect(t, b.cli(olivia, "operator", "approve", id), 0, "approved")
	expect(t, b.cli(alice, "file", "mkdir", "more/d"), 0, "")
	expect(t, b.cli(bob, "file", "mkdir", "more/e"), 3, "filesystem.write")
	expect(t, b.cli(bob, "revoke", id), 1, "not_found")
	expect(t, b.cli(alice, "revoke", id), 0, "")
	expect(t, b.cli(alice, "file", "mkdir", "more/e"), 3, "filesystem.write")
	expect(t, b.cli(root, "operator", "audit"), 0, "uid=61004 grant.approve ok")
	id = expect(t, b.cli(alice, "request", "--root", "more", "--permanent"), 0, "")
	expect(t, b.cli(olivia, "operator", "approve", id), 0, "no end")
}

// Even with the operators' socket allowed by mistake, uid 0 without
// capabilities is no operator.
func TestConfinedCallers(t *testing.T) {
	b := startBroker(t)
	confined := func(uid int, args ...string) *exec.Cmd {
		cmd := harness.Mode{Privileged: true, UID: uid, GID: uid}.Run(
			[]string{"--deny-network", "--allow-unix", b.socket(alice), "--allow-unix", b.socket(root)},
			append([]string{harness.Broker.Path()}, args...)...)
		cmd.Dir, cmd.Env = b.top, b.environment()
		return cmd
	}
	expect(t, confined(alice, "container", "restart", "web"), 0, "running")
	expect(t, confined(root, "container", "restart", "web"), 3, "does not name uid 0")
	expect(t, confined(root, "operator", "reload"), 1, "permission denied")
	expect(t, b.cli(root, "operator", "reload"), 0, "read roots")
}

func TestFilesThroughTheClient(t *testing.T) {
	b := startBroker(t)
	harness.Check(t, os.Chown(b.top+"/app", stranger, stranger))
	content, name := "a\x00\xff\r\nb", "app/d/é \x1b[2J\u009b"
	expect(t, b.cli(alice, "file", "mkdir", "app/d"), 0, "")
	write := b.cli(alice, "file", "write", name)
	write.Stdin = strings.NewReader(content)
	expect(t, write, 0, "")
	expect(t, b.cli(alice, "file", "read", name), 0, content)
	expect(t, b.cli(alice, "file", "stat", name), 0, `"uid": 61003`)
	shown := expect(t, b.cli(alice, "file", "list", "app/d"), 0, "é") + expect(t, b.cli(root, "operator", "audit"), 0, "file.write ok")
	if strings.ContainsAny(shown, "\x1b\u009b") {
		t.Errorf("control characters reached the terminal: %q", shown)
	}

	harness.Check(t, os.Mkdir(b.top+"/app/other", 0o755))
	harness.Check(t, unix.Mount("tmpfs", b.top+"/app/other", "tmpfs", 0, ""))
	t.Cleanup(func() { harness.Check(t, unix.Unmount(b.top+"/app/other", unix.MNT_DETACH)) })
	expect(t, b.cli(alice, "file", "move", name, "app/other/f"), 0, "")
	expect(t, b.cli(alice, "file", "read", "app/other/f"), 0, content)
	expect(t, b.cli(alice, "file", "read", name), 1, "not_found")
}

func TestOwnFilesAreOutOfReachThroughAnotherMount(t *testing.T) {
	b := startBroker(t)
	harness.Check(t, os.Mkdir(b.top+"/app/view", 0o755))
	harness.Check(t, unix.Mount(b.top, b.top+"/app/view", "", unix.MS_BIND, ""))
	t.Cleanup(func() { harness.Check(t, unix.Unmount(b.top+"/app/view", unix.MNT_DETACH)) })
	for _, line := range []string{
		"write app/view/policy.yaml", "read app/view/policy.yaml", "read app/view/state/state.db", "remove -r app/view/state",
		"remove app/view/run/operator.sock", "move app/view/run app/view/x", "chmod 777 app/view/run", "remove -r app/view",
	} {
		expect(t, b.cli(alice, strings.Fields("file "+line)...), 3, "reserved path")
	}
	expect(t, b.cli(alice, "file", "write", "app/view/other"), 0, "")
}

func TestMissingMeansAreRefused(t *testing.T) {
	b := startBroker(t)
	// This broker shares its cgroup with the test, so it cannot limit a job.
	expect(t, b.cli(alice, "run", "--cwd", "app", "touch ran"), 125, "cannot limit a job's memory and tasks")
	if _, err := os.Stat(b.top + "/app/ran"); err == nil {
		t.Error("the job ran")
	}
	for range 2 {
		expect(t, b.cli(alice, "service", "restart", "app.service", "--id", "one"), 1, "cannot reach systemd")
	}
}
