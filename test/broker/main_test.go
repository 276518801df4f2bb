// Package broker tests the built agentsuite-broker: against a mock Docker
// engine on any host, and with real systemd and Docker in the systemd guest.
package broker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"agentsuite-provider/internal/broker/api"
	"agentsuite-provider/test/harness"
)

const (
	root     = 0
	alice    = 61001
	bob      = 61002
	stranger = 61003
	olivia   = 61004
)

func inSystemdGuest() bool { return os.Getenv("AGENTSUITE_SYSTEMD_GUEST") != "" }

func TestMain(m *testing.M) {
	// systemd starts the guest's broker, so the tests must share its network.
	if inSystemdGuest() {
		os.Exit(m.Run())
	}
	harness.Main(m, harness.Provider, harness.Broker)
}

const hostPolicy = `version: 1
mode: scoped
filesystem:
  read: [TOP/app]
  write: [TOP/app]
  actions: ["*"]
docker:
  inspect: [db]
  manage: ["web*", "ab*"]
  actions: [inspect, logs, restart]
services: {manage: [app.service], actions: [restart]}
shell: {enabled: true, cwd_roots: [TOP/app]}
privilege: {admin: broker-only}
`

// broker is a server whose files all lie in top.
type broker struct {
	t       testing.TB
	top     string
	options []string
	process *harness.Process
	docker  *mockDocker
}

func newBroker(t testing.TB, options ...string) *broker {
	if !harness.Root() {
		t.Skip("the broker runs as root, and its callers need users of their own")
	}
	if inSystemdGuest() {
		t.Skip("this test needs no guest, and runs on the host")
	}
	b := &broker{t: t, top: harness.Modes()[1].TempDir(t), options: options}
	harness.Check(t, errors.Join(os.Chmod(b.top, 0o755), os.Mkdir(b.top+"/app", 0o755), os.Mkdir(b.top+"/more", 0o755)))
	b.edit(hostPolicy)
	b.docker = newMockDocker(t, b.top+"/docker.sock")
	return b
}

func startBroker(t testing.TB, options ...string) *broker {
	b := newBroker(t, options...)
	b.start()
	return b
}

func (b *broker) edit(policy string) {
	harness.Check(b.t, os.WriteFile(b.top+"/policy.yaml", []byte(strings.ReplaceAll(policy, "TOP", b.top)), 0o644))
}

// cli returns the binary, run by a user, with every socket inside top.
func (b *broker) cli(uid int, args ...string) *exec.Cmd {
	cmd := exec.Command(harness.Broker.Path(), args...)
	cmd.Dir, cmd.Env = b.top, b.environment()
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(uid)}}
	return cmd
}

func (b *broker) environment() []string {
	return []string{
		"AGENTSUITE_BROKER_SOCKET=" + b.socket(alice), "AGENTSUITE_BROKER_OPERATOR_SOCKET=" + b.socket(root),
		"DBUS_SYSTEM_BUS_ADDRESS=unix:path=" + b.top + "/no-bus",
	}
}

func (b *broker) serve(options ...string) *exec.Cmd {
	return b.cli(root, append([]string{"serve", "--policy", "policy.yaml", "--state", "state", "--docker-socket", "docker.sock",
		"--agent-socket", b.socket(alice), "--operator-socket", b.socket(root), "--ceiling", b.top,
		"--agent", fmt.Sprint(alice), "--agent", fmt.Sprint(bob)}, options...)...)
}

func (b *broker) start() {
	b.process = harness.Start(b.t, b.serve(b.options...))
	harness.Eventually(b.t, "the broker answers", func() bool {
		_, err := call(b, alice, "", api.GrantList, api.None{})
		return err == nil
	})
}

func (b *broker) socket(uid int) string {
	if uid == root {
		return b.top + "/run/operator.sock"
	}
	return b.top + "/run/agent.sock"
}

// as runs f with this thread's effective uid changed, which is what a peer sees.
func as(uid int, f func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	become := func(uid int) {
		if _, _, errno := unix.RawSyscall(unix.SYS_SETRESUID, 0, uintptr(uid), 0); errno != 0 {
			panic(errno)
		}
	}
	become(uid)
	defer become(root)
	f()
}

func call[Request api.Subject, Result any](b *broker, uid int, id string, op api.Op[Request, Result], r Request) (result Result, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), harness.Patience)
	defer cancel()
	as(uid, func() { result, err = op.Call(ctx, api.NewClient(b.socket(uid)), id, r) })
	return result, err
}

func succeed[Request api.Subject, Result any](b *broker, uid int, op api.Op[Request, Result], r Request) Result {
	b.t.Helper()
	result, err := call(b, uid, rand.Text(), op, r)
	harness.Check(b.t, err)
	return result
}

// code is "" for success, and "none" if the broker did not answer.
func code(err error) api.Code {
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		return refusal.Code
	}
	if err != nil {
		return "none"
	}
	return ""
}

// expect runs cmd, and checks its status and a part of its output.
func expect(t testing.TB, cmd *exec.Cmd, status int, part string) string {
	t.Helper()
	exit := harness.Finish(t, cmd)
	if exit.Code() != status || !strings.Contains(exit.Stdout+exit.Stderr, part) {
		t.Errorf("%q: got %v; want status %d and %q", cmd.Args[1:], exit, status, part)
	}
	return strings.TrimSpace(exit.Stdout)
}
