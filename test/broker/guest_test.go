package broker

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"agentsuite-provider/internal/broker/api"
	"agentsuite-provider/test/harness"
)

const guestPolicy = `version: 1
mode: full
enabled: true
features: {full_mode_enabled: true}
filesystem: {read: [/srv/app/**, /etc/agentsuite-broker], write: [/srv/app/**]}
network: {mode: allowlist, destinations: [DESTINATION]}
services: {manage: [own.service], actions: ["*"]}
docker: {manage: [own], actions: ["*"]}
shell: {enabled: true, run_as: runner, cwd_roots: [/srv/app], max_output_bytes: 4096}
privilege: {admin: broker-only}
`

const guestSetUp = `
useradd agent; useradd runner
install -d -o runner /srv/app /srv/more /etc/agentsuite-broker; chown root /etc/agentsuite-broker
echo hush > /srv/app/.env; echo extra > /srv/more/file
ln -sf "$AGENTSUITE_BIN_DIR/agentsuite-broker" /usr/bin/
echo 'BROKER_OPTIONS="--agent agent --ceiling /srv"' > /etc/default/agentsuite-broker
cp ../../packaging/agentsuite-broker.service ../../packaging/agentsuite-broker.socket /etc/systemd/system/
for name in own other; do
	printf '[Service]\nExecStart=/bin/sh -c "echo up; exec sleep infinity"\nExecReload=touch /srv/more/reloaded\n[Install]\nWantedBy=multi-user.target\n' > /etc/systemd/system/$name.service
done
systemctl start own other`

// Other tests install the product in the same guest afterwards.
const guestCleanUp = `
systemctl stop agentsuite-broker.socket agentsuite-broker.service own other
rm -r /usr/bin/agentsuite-broker /etc/systemd/system/agentsuite-broker.* /etc/default/agentsuite-broker \
	/etc/agentsuite-broker /var/lib/agentsuite-broker /srv/app /srv/more`

// Starting a container is most of the test's time in an emulated guest, so the
// other one is only created, and neither gets a network of its own.
const dockerSetUp = `
tar -C /bin -c busybox | docker import - busybox
docker create --name other busybox /busybox sleep 9999 &
docker run -d --name own --network host --stop-signal KILL busybox /busybox sh -c 'echo up; exec /busybox sleep 9999'
wait $!`

type guest struct {
	*testing.T
	// commands and answers are the streams of the confined agent.
	commands io.Writer
	answers  *bufio.Reader
}

func (g guest) shell(script string) string {
	g.Helper()
	return harness.Succeed(g, exec.Command("sh", "-ec", script))
}

func (g guest) setPolicy(destination string) {
	harness.Check(g, os.WriteFile("/etc/agentsuite-broker/policy.yaml", []byte(strings.Replace(guestPolicy, "DESTINATION", destination, 1)), 0o644))
}

// confine starts the agent: a shell, confined once for the whole test.
func confine(t *testing.T) guest {
	cmd := exec.Command(harness.Provider.Path(), "run", "--user", "agent", "--deny-write", "/srv", "--allow-unix", api.AgentSocket, "--", "sh")
	cmd.Dir = "/srv/app"
	commands, err := cmd.StdinPipe()
	harness.Check(t, err)
	answers, err := cmd.StdoutPipe()
	harness.Check(t, err)
	harness.Start(t, cmd)
	return guest{t, commands, bufio.NewReader(answers)}
}

// agent has the agent run the client, and checks its status and a part of its output.
func (g guest) agent(status int, part string, args ...string) string {
	g.Helper()
	line := "agentsuite-broker"
	for _, arg := range args {
		line += " '" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
	}
	_, err := fmt.Fprintf(g.commands, "timeout 120 %s 2>&1; printf '\\0%%s\\n' $?\n", line)
	harness.Check(g, err)
	output, err := g.answers.ReadString(0)
	harness.Check(g, err)
	var got int
	_, err = fmt.Fscanln(g.answers, &got)
	harness.Check(g, err)
	if output = strings.TrimRight(output, "\n\x00"); got != status || !strings.Contains(output, part) {
		g.Errorf("%q: got status %d and %q; want %d and %q", args, got, output, status, part)
	}
	return output
}

func (g guest) operator(args ...string) {
	g.Helper()
	expect(g, exec.Command(harness.Broker.Path(), append([]string{"operator"}, args...)...), 0, "")
}

// web starts a server on loopback, and returns its port and its count of requests.
func (g guest) web() (int, *atomic.Int32) {
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	harness.Check(g, err)
	hits := new(atomic.Int32)
	server := &http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) { hits.Add(1) })}
	go func() { _ = server.Serve(listener) }()
	g.Cleanup(func() { _ = server.Close() })
	return listener.Addr().(*net.TCPAddr).Port, hits
}

func (g guest) wantNoJobs() {
	g.Helper()
	harness.Eventually(g, "no job's cgroup is left", func() bool {
		left, _ := filepath.Glob("/sys/fs/cgroup/system.slice/agentsuite-broker.service/job-*")
		return len(left) == 0
	})
}

func TestGuest(t *testing.T) {
	if !inSystemdGuest() {
		t.Skip("this test changes its host, so it runs only in the systemd guest")
	}
	g := guest{T: t}
	docker := harness.Start(t, exec.Command("sh", "-ec", dockerSetUp))
	g.shell(guestSetUp)
	g.setPolicy("")
	g.shell("systemctl start agentsuite-broker")
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(g.shell("journalctl -n 40 -u agentsuite-broker"))
		}
		g.shell(guestCleanUp)
	})
	g = confine(t)
	step := func(name string, test func(guest)) {
		t.Run(name, func(t *testing.T) { test(guest{t, g.commands, g.answers}) })
	}
	step("services", guest.services)
	step("files of a job", guest.jobFiles)
	step("network of a job", guest.jobNetwork)
	step("limits of a job", guest.jobLimits)
	step("delegation", guest.delegation)
	step("admin", guest.admin)
	if exit := docker.Wait(); exit.Code() != 0 {
		t.Fatal(exit)
	}
	step("containers", guest.containers)
	step("crash", guest.crash)
}

// restartsOnlyItsOwn judges from outside, by a script that prints one changing word for each of the two.
func (g guest) restartsOnlyItsOwn(noun, suffix, rule, observe string) {
	before := strings.Fields(g.shell(observe))
	g.agent(0, `"running"`, noun, "restart", "own"+suffix, "--id", noun)
	g.agent(3, rule, noun, "restart", "other"+suffix)
	after := strings.Fields(g.shell(observe))
	if before[0] == after[0] || before[1] != after[1] {
		g.Errorf("own and other went from %v to %v", before, after)
	}
	g.agent(0, `"running"`, noun, "restart", "own"+suffix, "--id", noun)
	if again := strings.Fields(g.shell(observe)); again[0] != after[0] {
		g.Error("the repeat restarted it again")
	}
	g.agent(0, "up", noun, "logs", "own"+suffix)
	if listed := g.agent(0, `"own`, noun, "list"); strings.Count(listed, `"name"`) != 1 {
		g.Errorf("listed %s", listed)
	}
}

func (g guest) services() {
	g.restartsOnlyItsOwn("service", ".service", "services.manage", "systemctl show --value -p InvocationID own other")
	const link = "/etc/systemd/system/multi-user.target.wants/own.service"
	for _, c := range [][3]string{
		{"reload", `"running"`, "test -f /srv/more/reloaded"},
		{"stop", `"inactive"`, "test ! -e /sys/fs/cgroup/system.slice/own.service"},
		{"start", `"running"`, "grep -q . /sys/fs/cgroup/system.slice/own.service/cgroup.procs"},
		{"enable", `"enabled": "enabled"`, "test -L " + link},
		{"disable", `"enabled": "disabled"`, "test ! -L " + link},
	} {
		g.agent(0, c[1], "service", c[0], "own.service")
		g.shell(c[2])
	}
}

func (g guest) containers() {
	g.restartsOnlyItsOwn("container", "", "docker.manage", `curl -s --unix-socket /run/docker.sock 'http://docker/containers/{own,other}/json' | grep -o '"StartedAt":"[^"]*'`)
	for _, c := range [][2]string{{"stop", "exited"}, {"start", "running"}} {
		g.agent(0, c[1], "container", c[0], "own")
		g.shell(`curl -s --unix-socket /run/docker.sock http://docker/containers/own/json | grep '"Status":"` + c[1] + `"'`)
	}
}

func (g guest) jobFiles() {
	output := g.agent(7, "runner", "run", `id -un > /dev/stdout; echo made > made
		cat .env /etc/agentsuite-broker/policy.yaml /srv/more/file; ls /var/lib /run; exit 7`)
	for _, hidden := range []string{"hush", "version", "extra", "dpkg", "systemd"} {
		if strings.Contains(output, hidden) {
			g.Errorf("the job saw %q in %s", hidden, output)
		}
	}
	g.shell("grep made /srv/app/made")
}

func (g guest) jobNetwork() {
	listed, listedHits := g.web()
	unlisted, unlistedHits := g.web()
	fetch := func(host string) string {
		return fmt.Sprintf("curl -s http://%s:%d http://%[1]s:%[3]d; true", host, listed, unlisted)
	}
	want := func(hits string) {
		g.Helper()
		if got := fmt.Sprint(listedHits.Swap(0), unlistedHits.Swap(0)); got != hits {
			g.Errorf("the listed and the unlisted server got %s requests, want %s", got, hits)
		}
	}
	g.shell(fetch("127.0.0.1"))
	want("1 1")
	g.setPolicy(fmt.Sprintf("'127.0.0.1:%d'", listed))
	g.shell("systemctl reload agentsuite-broker")
	g.agent(0, "", "run", fetch("127.0.0.1"))
	want("1 0")
	g.shell("echo 127.0.0.1 api.test >> /etc/hosts")
	g.setPolicy(fmt.Sprintf("'*.test:%d'", listed))
	g.operator("reload")
	g.agent(0, "", "run", fetch("api.test")+"; curl -s --noproxy '*' http://127.0.0.1:"+fmt.Sprint(listed)+"; true")
	want("1 0")
}

func (g guest) jobLimits() {
	g.agent(125, "time limit", "run", "--runtime", "1s", "sleep 999")
	g.agent(125, "memory limit", "run", "--memory", "48000000", "tail /dev/zero")
	// The shell is one task, so its fourth child is one too many.
	output := g.agent(2, "Cannot fork", "run", "--tasks", "4", "seq 10000; for n in 1 2 3 4; do sleep 999 & echo started $n; done")
	if strings.Count(output, "started") != 3 || !strings.Contains(output, "bytes were dropped") || len(output) > 4096+100 {
		g.Errorf("under limits of 4 tasks and 4096 bytes: %s", output)
	}
	g.wantNoJobs()
}

func (g guest) delegation() {
	read := []string{"file", "read", "/srv/more/file"}
	id := g.agent(0, "", "request", "--root", "/srv/more", "--access", "work", "--ttl", "10s")
	g.agent(3, "filesystem.read", read...)
	g.operator("approve", id)
	g.agent(0, "extra", read...)
	g.agent(125, "grant "+id+" expired", "run", "--cwd", "/srv/more", "cp file copy; sleep 999")
	g.agent(3, "filesystem.read", read...)
	g.shell("test -f /srv/more/copy")
	g.wantNoJobs()
}

func (g guest) admin() {
	id := g.agent(0, "", "request", "--capability", "shell.admin", "--ttl", "10m")
	g.agent(125, "shell.admin is not granted", "run", "--admin", "id")
	g.operator("approve", id)
	g.shell("chmod 777 /srv/app")
	output := g.agent(0, "uid=0(root)", "run", "--admin", "id; grep CapEff /proc/self/status; cat /etc/shadow /etc/agentsuite-broker/policy.yaml; touch /usr/planted; true")
	if !strings.Contains(output, "CapEff:\t0000000000000000") || strings.Contains(output, "root:") || strings.Contains(output, "version") {
		g.Errorf("the admin job saw %s", output)
	}
	g.shell("test ! -e /usr/planted")
}

func (g guest) crash() {
	id := g.agent(0, "", "job", "start", "sleep 999")
	g.shell("systemctl kill --kill-whom=main --signal=KILL agentsuite-broker")
	g.wantNoJobs()
	g.shell("systemctl start agentsuite-broker")
	g.agent(0, "the broker died", "job", "status", id)
	g.agent(0, "again", "run", "echo again")
}
