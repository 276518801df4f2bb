package cageforge_test

import (
	"encoding/json"
	"io"
	"maps"
	"net"
	"slices"
	"strings"
	"testing"

	"agentsuite-provider/test/harness"
)

const domainProfile = `
filesystem.mode = "unrestricted"
command = { program = "true", environment.inherit = "all" }
[profiles.p.network]
mode = "enabled"
domain_mode = "restricted"
domains = [{ pattern = "*.allowed.test", access = "allow" }, { pattern = "blocked.allowed.test", access = "deny" }]
`

const commit = "git -c user.name=t -c user.email=t@example.test commit -q"

func TestClientsReachOnlyAllowedNames(t *testing.T) {
	anyKernel(t)
	need(t, "/usr/bin/curl", "/usr/bin/git")
	h := startHosts(t)
	harness.Succeed(t, at(h.files, harness.Modes()[0].Bare("sh", "-ec", "git init -q repo; cd repo; "+commit+" --allow-empty -m first; git update-server-info")))
	clients := map[string]string{
		"curl":  `curl -fsS https://$0/hello`,
		"plain": `curl -fsS http://$0/hello`,
		"socks": `curl -fsS -x socks5h://$AGENTSUITE_GATEWAY https://$0/hello`,
		"git":   `git clone -q https://$0/repo/.git "$(mktemp -d -p .)"`,
	}
	forbidden := []string{"denied.test", "blocked.allowed.test", publicHost, "private.allowed.test", "mixed.allowed.test"}
	eachMode(t, func(t *testing.T, mode harness.Mode) {
		dir := mode.TempDir(t)
		options := append(profile(t, mode, domainProfile), "--log", dir+"/log")
		run := func(script, host string) harness.Exit {
			return harness.Finish(t, at(dir, mode.Run(options, "sh", "-c", script, host), h.trust()...))
		}
		for name, script := range clients {
			// The mode decides how the gateway is reached, which is the same for every client.
			if name != "curl" && mode.Privileged {
				continue
			}
			wantExit(t, run(script, "www.allowed.test"), 0, "")
			for _, host := range forbidden {
				if name != "socks" {
					harness.Succeed(t, at(dir, mode.Bare("sh", "-c", script, host), h.trust()...))
				}
				h.reset()
				exit := run(script, host)
				queries, visits := h.reset()
				if exit.Code() == 0 || exit.Code() == 125 || len(visits) > 0 || queries["denied.test"]+queries["blocked.allowed.test"] > 0 {
					t.Errorf("%s %s: %v; look-ups %v, connections %v", name, host, exit, queries, visits)
				}
				if log := readFile(t, dir+"/log"); !strings.Contains(log, `"`+host+":") {
					t.Errorf("%s %s is not in the log: %s", name, host, log)
				}
			}
		}

		t.Run("a name that changes its answer", func(t *testing.T) {
			h.reset()
			wantExit(t, run(clients["curl"]+" && ! "+clients["curl"]+" && ! "+clients["git"], "changing.allowed.test"), 0, "hello")
			if queries, visits := h.reset(); queries["changing.allowed.test"] != 3 || visits[publicHost] != 1 || len(visits) != 1 {
				t.Errorf("look-ups %v, connections %v", queries, visits)
			}
		})
		t.Run("a program that ignores the proxy", func(t *testing.T) {
			direct := []string{"connect " + publicHost + ":443", "datagram 127.0.0.1:53 x"}
			denied(t, probe(t, mode, dir, options...), direct...)
			if _, visits := h.reset(); len(visits) > 0 {
				t.Errorf("connections %v", visits)
			}
			allowed(t, mode.Unconfined(t), direct...)
		})
	})
}

func TestSearchDomainsDoNotDodgeTheRules(t *testing.T) {
	anyKernel(t)
	need(t, "/usr/bin/curl")
	h, mode := startHosts(t), harness.Modes()[0]
	replaceFile(t, "/etc/resolv.conf", "nameserver 127.0.0.1\nsearch denied.test\noptions ndots:5\n")
	replaceFile(t, "/etc/hosts", secondHost+" pinned pinned.allowed.test\n")
	denyList := profile(t, mode, `filesystem.mode = "unrestricted"
		network = { mode = "enabled", domains = [{ pattern = "**.denied.test", access = "deny" }] }`)
	for _, c := range []struct {
		options     []string
		host, query string
		code        int
	}{
		{denyList, "wiki", "", 22},
		{denyList, "wiki.eu", "wiki.eu", 0},
		{denyList, "pinned", "", 0},
		{slices.Concat(denyList, []string{"--allow-domain", "wiki"}), "wiki", "", 22},
		{[]string{"--allow-domain", "*.allowed.test"}, "www.allowed.test", "www.allowed.test", 0},
		{[]string{"--allow-domain", "*.allowed.test"}, "pinned.allowed.test", "", 0},
		{[]string{"--allow-domain", "wiki"}, "wiki", "wiki.denied.test", 0},
		{[]string{"--allow-domain", "*"}, "wiki", "wiki.denied.test", 0},
	} {
		wantExit(t, harness.Finish(t, at("/", mode.Run(c.options, "curl", "-fsS", "http://"+c.host+"/hello"))), c.code, "")
		if queries, _ := h.reset(); strings.Join(slices.Collect(maps.Keys(queries)), " ") != c.query {
			t.Errorf("%s under %q: look-ups %v", c.host, c.options, queries)
		}
	}
}

func TestLogNamesTheProcessBehindADenial(t *testing.T) {
	need(t, "/usr/bin/curl")
	eachMode(t, func(t *testing.T, mode harness.Mode) {
		dir := mode.TempDir(t)
		options := []string{"--allow-domain", "www.allowed.test", "--log", dir + "/log", "--report", dir + "/report"}
		wantExit(t, harness.Finish(t, at(dir, mode.Run(options, "curl", "-fsS", "http://denied.test"))), 22, "403")
		var report, denial struct {
			PID     int
			Process string
		}
		harness.Check(t, json.Unmarshal([]byte(readFile(t, dir+"/report")), &report))
		log := readFile(t, dir+"/log")
		for line := range strings.Lines(log) {
			if strings.Contains(line, "denied.test") {
				harness.Check(t, json.Unmarshal([]byte(line), &denial))
			}
		}
		if denial.PID == 0 || denial.PID != report.PID || denial.Process != "curl" {
			t.Errorf("the command is process %d: %s", report.PID, log)
		}
	})
}

func TestOtherPoliciesNarrowTheGateway(t *testing.T) {
	anyKernel(t)
	need(t, "/usr/bin/curl")
	h := startHosts(t)
	eachMode(t, func(t *testing.T, mode harness.Mode) {
		domains := profile(t, mode, domainProfile)
		for _, c := range []struct {
			options         []string
			allowed, denied string
		}{
			{slices.Concat(domains, []string{"--allow-tcp", secondHost + ":443"}), "https://second.allowed.test", "https://www.allowed.test"},
			{[]string{"--allow-domain", "www.allowed.test:443"}, "https://www.allowed.test", "http://www.allowed.test"},
			{[]string{"--preset", "full-access", "--ceiling", domains[1]}, "https://www.allowed.test", "https://denied.test"},
			{[]string{"--allow-domain", "*", "--allow-domain", privateHost}, "http://" + privateHost, "http://private.allowed.test"},
		} {
			script := "curl -fsS " + c.allowed + "/hello && ! curl -fsS " + c.denied + "/hello"
			wantExit(t, harness.Finish(t, at("/", mode.Run(c.options, "sh", "-c", script), h.trust()...)), 0, "403")
		}
	})
}

func TestDisabledAndOpenNetworks(t *testing.T) {
	anyKernel(t)
	startHosts(t)
	eachMode(t, func(t *testing.T, mode harness.Mode) {
		allowed(t, probe(t, mode, "/", "--preset", "full-access"), "connect "+privateHost+":80")
		denied(t, probe(t, mode, "/", "--preset", "read-only"), "connect "+privateHost+":80")
	})
}

func TestGatewayServesOnlyItsRun(t *testing.T) {
	need(t, "/usr/bin/curl")
	h := startHosts(t)
	eachMode(t, func(t *testing.T, mode harness.Mode) {
		dir := mode.TempDir(t)
		options := []string{"--allow-domain", "www.allowed.test"}
		s := harness.Attach(t, at(dir, mode.Run(options, "sh", "-c",
			`curl -fsSo address http://www.allowed.test/hello && printf %s "$AGENTSUITE_GATEWAY" > address && exec "$0" -`, harness.Probe.Path())))
		address := readFile(t, dir+"/address")
		allowed(t, s, "connect "+address)
		h.reset()

		fetch := []string{"curl", "-fsS", "-x", "http://" + address, "http://www.allowed.test/hello"}
		for who, exit := range map[string]harness.Exit{
			"the same user outside": harness.Finish(t, at(dir, mode.Bare(fetch...))),
			"another run":           harness.Finish(t, at(dir, mode.Run([]string{"--preset", "full-access"}, fetch...))),
		} {
			if _, visits := h.reset(); exit.Code() == 0 || exit.Code() == 125 || len(visits) > 0 {
				t.Errorf("%s: %v; connections %v", who, exit, visits)
			}
		}
	})
}

func TestOwnListeners(t *testing.T) {
	host, err := net.Listen("tcp4", "127.0.0.1:0")
	harness.Check(t, err)
	defer func() { _ = host.Close() }()
	go func() {
		for conn, err := host.Accept(); err == nil; conn, err = host.Accept() {
			if text, _ := io.ReadAll(conn); len(text) > 0 {
				t.Errorf("the host's server got %q", text)
			}
			_ = conn.Close()
		}
	}()
	eachMode(t, func(t *testing.T, mode harness.Mode) {
		allowed(t, mode.Unconfined(t), "connect "+host.Addr().String())
		for _, policy := range [][]string{{"--preset", "read-only"}, {"--allow-domain", "www.allowed.test"}} {
			s := probe(t, mode, "/", policy...)
			denied(t, s, "connect "+s.Must("local", s.Must("listen", "127.0.0.1:0")))

			s = probe(t, mode, "/", append(policy, "--allow-own-listeners")...)
			for listen, dial := range map[string]string{"127.0.0.1:0": "127.0.0.1", "0.0.0.0:0": "127.0.0.1", "[::]:0": "127.0.0.1", "[::1]:0": "[::1]"} {
				_, port, _ := net.SplitHostPort(s.Must("local", s.Must("listen", listen)))
				allowed(t, s, "connect "+dial+":"+port)
			}
			denied(t, s, "connect "+host.Addr().String()+" leak")
		}
	})
}
