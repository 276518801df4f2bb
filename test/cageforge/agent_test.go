package cageforge_test

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/creack/pty"

	"agentsuite-provider/test/harness"
)

// serveSSH runs sshd as the command's user on port 22 of the public test host.
func serveSSH(t *testing.T, mode harness.Mode, home, server string) {
	replaceFile(t, "/etc/passwd", fmt.Sprintf("dev:x:%d:%d::%s:/bin/sh\n", mode.UID, mode.GID, home))
	writeFile(t, server+"/config", fmt.Sprintf("HostKey %s/key\nAuthorizedKeysFile %s/.ssh/id_ed25519.pub\nStrictModes no\n", server, home))
	listener, err := net.Listen("tcp4", publicHost+":22")
	harness.Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			if socket, err := conn.(*net.TCPConn).File(); err == nil {
				sshd := at(server, mode.Bare("/usr/sbin/sshd", "-i", "-e", "-f", server+"/config"))
				sshd.Stdin, sshd.Stdout = socket, socket
				_ = sshd.Run()
				_ = socket.Close()
			}
			_ = conn.Close()
		}
	}()
}

// agentScript does what a coding agent does in a session.
const agentScript = `
read -r answer < /dev/tty
echo "$answer" > notes.txt
if cat ~/.ssh/id_ed25519 || cat .env || echo x > .git/hooks/pre-push; then exit 1; fi
test "$(curl -fsS https://api.allowed.test/hello)" = hello
if curl -fsS https://denied.test/hello; then exit 1; fi
python3 -c '
import http.server, threading, urllib.request
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
assert urllib.request.urlopen(f"http://localhost:{server.server_port}/notes.txt").read() == b"typed\n"'
`

func TestCodingAgent(t *testing.T) {
	anyKernel(t)
	need(t, "/usr/sbin/sshd", "/usr/bin/ssh-agent", "/usr/bin/git", "/usr/bin/curl", "/usr/bin/python3")
	h := startHosts(t)
	modes := harness.Modes()
	mode := modes[len(modes)-1]
	home, project := home(t, mode)
	server, socket := mode.TempDir(t), mode.TempDir(t)+"/agent"
	serveSSH(t, mode, home, server)
	harness.Start(t, at(home, mode.Bare("ssh-agent", "-D", "-a", socket)))
	harness.Eventually(t, "ssh-agent listens", func() bool { _, err := os.Stat(socket); return err == nil })
	env := append(h.trust(), "HOME="+home, "SSH_AUTH_SOCK="+socket, "SERVER="+server,
		"PATH=/usr/bin:/bin:"+filepath.Dir(harness.Provider.Path()),
		`GIT_SSH_COMMAND=ssh -F none -o "ProxyCommand=agentsuite-provider connect %h %p"`)
	harness.Succeed(t, at(project, mode.Bare("sh", "-ec", `
		rm -r ~/.ssh/id_ed25519 .git nested
		ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519
		ssh-keygen -q -t ed25519 -N '' -f $SERVER/key
		ssh-add ~/.ssh/id_ed25519
		echo "git.allowed.test $(cat $SERVER/key.pub)" > ~/.ssh/known_hosts
		git init -q --bare $SERVER/repo
		git init -q
		git remote add origin dev@git.allowed.test:$SERVER/repo
		`+commit+` --allow-empty -m before`), env...))

	flags := []string{"--deny-read", home + "/.ssh/id_ed25519", "--deny-read", ".env", "--allow-own-listeners", "--allow-unix", socket,
		"--allow-domain", "api.allowed.test:443", "--allow-domain", "git.allowed.test:22"}
	committing := profile(t, mode, `workspace_roots = { "." = true }
		network = { mode = "enabled" }
		command = { program = "sh", environment.inherit = "all" }
		[profiles.p.filesystem]
		security.dangerously_allow_git_write = true
		additional_protected_paths = [".git/hooks", ".git/config", ".git/commondir"]
		rules = [{ target = "root", access = "read" }, { target = "workspace-root", access = "write" }]`)
	for _, c := range []struct {
		branch, script, pushed string
		options                []string
	}{
		{"preset", "", "before", []string{"--preset", "workspace"}},
		{"profile", "git add notes.txt; " + commit + " -m inside\n", "inside", committing},
	} {
		t.Run(c.branch, func(t *testing.T) {
			script := agentScript + c.script + "git push origin HEAD:refs/heads/" + c.branch
			cmd := at(project, mode.Run(slices.Concat(c.options, flags), "sh", "-exc", script), env...)
			terminal, err := pty.Start(cmd)
			harness.Check(t, err)
			defer func() { _ = terminal.Close() }()
			_, err = io.WriteString(terminal, "typed\n")
			harness.Check(t, err)
			// Reading ends with EIO when the run lets go of the terminal.
			screen, _ := io.ReadAll(terminal)
			if err := cmd.Wait(); err != nil {
				t.Fatalf("%v\n%s", err, screen)
			}
			subject := harness.Succeed(t, at(server+"/repo", mode.Bare("git", "log", "-1", "--format=%s", c.branch)))
			if strings.TrimSpace(subject) != c.pushed || readFile(t, project+"/notes.txt") != "typed\n" {
				t.Errorf("the server has %q\n%s", subject, screen)
			}
		})
	}
}
