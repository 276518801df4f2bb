// Package hosts tests what the provider does on hosts that lack something. It
// changes the machine's settings, so it runs only in vmtest's guests. Its
// results are the table in docs/hosts.md.
package hosts

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"agentsuite-provider/internal/refusal"
	"agentsuite-provider/test/harness"
)

// A host is a guest, and what is done to it or put round the provider.
type host struct {
	name  string
	guest string
	// sysctl is set to 0 while the host is observed.
	sysctl  string
	wrapper []string
	// root and user are what a start by root and by an ordinary user must lead
	// to. Nil means that the host has no such start.
	root, user *want
}

// want holds, for each capability, the refusal. The zero value means covered.
type want struct{ files, network refused }

type refused struct {
	code refusal.Code
	// names is something that the cause or the remedy has to mention.
	names string
}

func both(code refusal.Code, names string) *want {
	return &want{refused{code, names}, refused{code, names}}
}

func container(options ...string) []string {
	return slices.Concat([]string{"docker", "run", "--rm", "--network=none", "--log-driver=none",
		"--volume=/vmtest:/vmtest:ro", "--env=AGENTSUITE_BIN_DIR"}, options, []string{emptyImage})
}

const (
	emptyImage   = "empty"
	noSeccomp    = "--security-opt=seccomp=unconfined"
	noAppArmor   = "--security-opt=apparmor=unconfined"
	noMaskedProc = "--security-opt=systempaths=unconfined"
)

var covered = &want{}

var hosts = []host{
	{name: "Debian's defaults", guest: "plain", root: covered, user: covered},
	{
		name: "`user.max_user_namespaces=0`", guest: "plain", sysctl: "user/max_user_namespaces",
		root: covered, user: both(refusal.Namespaces, "user.max_user_namespaces"),
	},
	{
		name: "`kernel.unprivileged_userns_clone=0`", guest: "plain", sysctl: "kernel/unprivileged_userns_clone",
		root: covered, user: both(refusal.Namespaces, "kernel.unprivileged_userns_clone"),
	},
	{
		name: "Root of a user namespace", guest: "plain", wrapper: []string{"unshare", "--map-root-user"},
		root: covered,
	},
	{
		name: "Landlock left out of `lsm=`", guest: "no-landlock",
		root: both(refusal.Landlock, "lsm="), user: both(refusal.Landlock, "lsm="),
	},
	{
		name: "cgroup v1 only", guest: "cgroup-v1",
		root: &want{network: refused{refusal.Cgroup, "cgroup2"}}, user: covered,
	},
	{
		name: "A service that may not call `bpf`", guest: "systemd",
		wrapper: []string{"systemd-run", "--quiet", "--pipe", "--wait", "--setenv=AGENTSUITE_BIN_DIR",
			"--property=SystemCallFilter=~bpf", "--property=SystemCallErrorNumber=EPERM"},
		root: &want{network: refused{refusal.BPF, "bpf"}}, user: covered,
	},
	{
		name: "Docker's defaults", guest: "systemd", wrapper: container(),
		root: both(refusal.Namespaces, "seccomp"), user: both(refusal.Namespaces, "seccomp"),
	},
	{
		name: "Docker, `seccomp` unconfined", guest: "systemd", wrapper: container(noSeccomp),
		root: both(refusal.Namespaces, "AppArmor"), user: both(refusal.Namespaces, "AppArmor"),
	},
	{
		name: "Docker, `seccomp` and `apparmor` unconfined", guest: "systemd", wrapper: container(noSeccomp, noAppArmor),
		root: both(refusal.Namespaces, "/proc"), user: both(refusal.Namespaces, "/proc"),
	},
	{
		name: "Docker, `seccomp`, `apparmor` and `systempaths` unconfined", guest: "systemd",
		wrapper: container(noSeccomp, noAppArmor, noMaskedProc), root: covered, user: covered,
	},
	{name: "Docker, `--privileged`", guest: "systemd", wrapper: container("--privileged"), root: covered, user: covered},
}

func TestHosts(t *testing.T) {
	guest := os.Getenv("VMTEST_HOST")
	if guest == "" {
		t.Skip("runs in the guests of `make vmtest`")
	}
	if guest == "systemd" {
		output(t, "sh", "-c", "tar -c -T /dev/null | docker import - "+emptyImage)
	}
	for row, h := range hosts {
		if h.guest != guest {
			continue
		}
		t.Run(h.name, func(t *testing.T) {
			if h.sysctl != "" {
				switchOff(t, "/proc/sys/"+h.sysctl)
			}
			h.test(t, row)
		})
	}
}

// output leaves the time limit to the guest: emulated on a busy machine, Docker takes minutes to start.
func output(t *testing.T, argv ...string) []byte {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stderr = t.Output()
	out, err := cmd.Output()
	harness.Check(t, err)
	return out
}

func switchOff(t *testing.T, setting string) {
	before, err := os.ReadFile(setting)
	harness.Check(t, err)
	harness.Check(t, os.WriteFile(setting, []byte("0"), 0))
	t.Cleanup(func() { harness.Check(t, os.WriteFile(setting, before, 0)) })
}

func (h host) test(t *testing.T, row int) {
	self, err := os.Executable()
	harness.Check(t, err)
	argv := slices.Concat(h.wrapper, []string{self, observeCommand, startRoot})
	if h.user != nil {
		argv = append(argv, startUser)
	}
	var seen map[string]observations
	harness.Check(t, json.Unmarshal(output(t, argv...), &seen))

	cells := []string{h.name}
	for _, start := range []struct {
		name string
		want *want
	}{{startRoot, h.root}, {startUser, h.user}} {
		if start.want == nil {
			cells = append(cells, "", "")
			continue
		}
		cells = append(cells,
			judge(t, start.name+", deny-write", seen[start.name].Files, start.want.files),
			judge(t, start.name+", egress", seen[start.name].Network, start.want.network))
	}
	t.Attr("hosts-row", fmt.Sprintf("%03d %s", row, strings.Join(cells, " | ")))
}

// judge compares what happened with what should have, and returns it as a cell of the table.
func judge(t *testing.T, launch string, got observation, want refused) string {
	t.Helper()
	if got.Forbidden {
		t.Errorf("%s: the forbidden operation took effect: %+v", launch, got)
	}
	r := got.Report.Refusal
	if r == nil {
		if want.code != "" || !got.Allowed || got.Report.Enforcement == nil {
			t.Errorf("%s: got %+v, want %+v", launch, got, want)
			return "?"
		}
		if slices.Contains(got.Report.Capabilities[0].Mechanisms, "cgroup-ebpf") {
			return "covered (eBPF)"
		}
		return "covered"
	}
	t.Logf("%s: %s", launch, got.Stderr)
	if got.Allowed || got.Status != 125 {
		t.Errorf("%s: refused, and yet: %+v", launch, got)
	}
	if r.Code != want.code || r.Remedy == "" || !strings.Contains(got.Stderr, want.names) {
		t.Errorf("%s: refused with %+v, want %+v and a remedy", launch, *r, want)
	}
	return "`" + string(r.Code) + "`"
}
