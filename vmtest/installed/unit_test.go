package installed

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"agentsuite-provider/test/harness"
)

func testManual(t *testing.T) {
	page, err := os.ReadFile("../../docs/systemd.md")
	harness.Check(t, err)
	script := ""
	for _, block := range strings.Split(string(page), "```sh\n")[1:] {
		commands, _, _ := strings.Cut(block, "```")
		script += commands
	}
	sh(t, script)
	sh(t, `pgrep -u agent-reviewer -x sleep; systemctl disable --now agentsuite-agent@reviewer`)
}

// Each agent's allowed operations are the control for the other's denied ones.
func testTwoAgents(t *testing.T) {
	a, b := newAgent(t, "a"), newAgent(t, "b")
	sh(t, `systemctl start "$@"`, a.unit, b.unit)
	a.awaitTries(t, 1)
	b.awaitTries(t, 1)

	for self, other := range map[*agent]*agent{a: b, b: a} {
		if got := sh(t, `cd "$1"/locked; stat --format=%U *`, self.home); got != other.user {
			t.Errorf("%s/locked has files of %q, want only %s", self.home, got, other.user)
		}
		if !exists(self.home + "/open/" + self.user) {
			t.Errorf("%s could not write where it may", self.name)
		}
		harness.Eventually(t, "the denial is in the journal", func() bool {
			return strings.Contains(self.journal(t), `"target":"`+other.address+`"`)
		})
		harness.Eventually(t, "the server has been reached", func() bool { return self.reachedBy() != "" })
		if got := self.reachedBy(); got != self.user+"\n" {
			t.Errorf("%s's server was reached by %q", self.name, got)
		}
		processes := self.processes(t)
		if n := strings.Count(processes, self.unit+".service/"); n < 2 {
			t.Errorf("want the command and its child beneath the unit's cgroup, got:\n%s", processes)
		}
	}

	cgroup := "/sys/fs/cgroup" + a.property(t, "ControlGroup")
	sh(t, `systemctl stop "$1"`, a.unit)
	if !strings.Contains(a.progress(), "stopping") {
		t.Error("the command got no SIGTERM")
	}
	if left := a.processes(t); left != "" || exists(cgroup) {
		t.Errorf("the stop left processes %q, or the cgroup", left)
	}
	if got := a.property(t, "ActiveState") + " " + b.property(t, "ActiveState"); got != "inactive active" {
		t.Errorf("after stopping the first agent, the units are %s", got)
	}
}

func testRefusal(t *testing.T) {
	a := newAgent(t, "refused")
	sh(t, `sed -i 's/sha256:..../sha256:0000/' /etc/agentsuite/agents/refused/files.json`)
	if exit := harness.Finish(t, exec.Command("systemctl", "start", a.unit)); exit.Code() == 0 {
		t.Error("systemctl start succeeded")
	}
	// A unit that waits to be restarted is "activating".
	for property, want := range map[string]string{"ActiveState": "failed", "ExecMainStatus": "125", "NRestarts": "0"} {
		if got := a.property(t, property); got != want {
			t.Errorf("%s is %s, want %s", property, got, want)
		}
	}
	status := sh(t, `systemctl status --full --lines=0 "$1" || true`, a.unit)
	if !strings.Contains(status, "files.json") || !strings.Contains(strings.ToLower(status), "digest") {
		t.Errorf("the status lacks the reason:\n%s", status)
	}
	if a.progress() != "" || a.reachedBy() != "" {
		t.Error("the command ran")
	}
}

func testHostChange(t *testing.T) {
	a := newAgent(t, "changed")
	a.start(t)
	sh(t, `cd "$1"; install -d -m 777 .new; mv -T .new locked`, a.home)
	a.awaitTries(t, 2)
	if got := a.property(t, "NRestarts") + " " + a.property(t, "ActiveState"); got != "1 active" {
		t.Errorf("restarts and state are %s, want 1 active", got)
	}
	if !strings.Contains(a.journal(t), "status=123") {
		t.Error("the first run did not exit with 123")
	}
	if exists(a.home + "/locked/" + a.user) {
		t.Error("the new directory was written")
	}
}
