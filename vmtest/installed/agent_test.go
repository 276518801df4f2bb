package installed

import (
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"

	"agentsuite-provider/test/harness"
)

// work is an agent's command. It tries to write in every directory of /srv/*/
// and to reach every port in /srv/*/port, and leaves a descendant that has a
// session of its own and ignores SIGTERM.
const work = `
for dir in /srv/*/*/; do echo "$USER" >>"$dir/$USER"; done
for port in /srv/*/port; do echo "$USER" >"/dev/tcp/127.0.0.1/$(<"$port")"; done
(trap '' TERM; exec setsid sleep infinity) &
trap 'echo stopping >>progress; exit 0' TERM
echo tried >>progress
wait
`

// An agent may not write in its locked directory, and may reach only its own
// server. Both of its directories are open to every user.
type agent struct {
	name, user, unit, home string
	address                string

	mu      sync.Mutex
	callers string
}

// newAgent sets an agent up as docs/systemd.md says.
func newAgent(t *testing.T, name string) *agent {
	a := &agent{name: name, user: "agent-" + name, unit: "agentsuite-agent@" + name, home: "/srv/" + name}
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	harness.Check(t, err)
	go a.serve(listener)
	a.address = listener.Addr().String()

	sh(t, `useradd --system --home-dir /srv/$1 agent-$1
		install -d -o agent-$1 /srv/$1
		install -d -m 777 /srv/$1/locked /srv/$1/open
		echo $2 >/srv/$1/port
		mkdir /etc/agentsuite/agents/$1
		cd /etc/agentsuite/agents/$1
		echo "$3" >work.sh
		agentsuite-provider compile /dev/stdin >files.json <<-END
			{"version": "agentsuite.policy/v1", "denyWritePaths": ["/srv/$1/locked"],
			 "requiredCapabilities": ["filesystem/deny-write/v1"]}
		END
		agentsuite-provider compile /dev/stdin >network.json <<-END
			{"version": "agentsuite.policy/v2", "requiredCapabilities": ["network/egress-allow/v1"],
			 "network": {"egressAllow": [{"address": "127.0.0.1", "protocol": "TCP", "port": $2}]}}
		END
		cat >agent.json <<-END
			{"version": 1, "command": ["/bin/bash", "$PWD/work.sh"], "directory": "/srv/$1",
			 "payloads": ["files.json", "network.json"]}
		END`, name, fmt.Sprint(listener.Addr().(*net.TCPAddr).Port), work)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(a.journal(t))
		}
		sh(t, `systemctl stop "$1" || true; rm -r "$2"`, a.unit, a.home)
		_ = listener.Close()
	})
	return a
}

func (a *agent) serve(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		caller, _ := io.ReadAll(conn)
		_ = conn.Close()
		a.mu.Lock()
		a.callers += string(caller)
		a.mu.Unlock()
	}
}

// reachedBy returns the users that have connected to the agent's server, a line each.
func (a *agent) reachedBy() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.callers
}

func (a *agent) start(t *testing.T) {
	sh(t, `systemctl start "$1"`, a.unit)
	a.awaitTries(t, 1)
}

func (a *agent) progress() string {
	text, _ := os.ReadFile(a.home + "/progress")
	return string(text)
}

func (a *agent) awaitTries(t *testing.T, n int) {
	harness.Eventually(t, a.name+" has tried everything", func() bool { return strings.Count(a.progress(), "tried") >= n })
}

func (a *agent) property(t *testing.T, name string) string {
	return sh(t, `systemctl show --value --property="$2" "$1"`, a.unit, name)
}

func (a *agent) journal(t *testing.T) string {
	return sh(t, `journalctl --output=cat --unit="$1"`, a.unit)
}

// processes lists the command line and cgroup of each process of the agent's user.
func (a *agent) processes(t *testing.T) string {
	return sh(t, `ps --no-headers -ww -o cgroup:200,args -u "$1" || true`, a.user)
}
