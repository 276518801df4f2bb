package conformance

import (
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"agentsuite-provider/test/harness"
)

// publicPath is PATH without the directories that other users cannot reach.
func publicPath() []string {
	return slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool {
		for ; harness.Root() && filepath.IsAbs(dir) && dir != "/"; dir = filepath.Dir(dir) {
			if info, err := os.Stat(dir); err != nil || info.Mode()&1 == 0 {
				return true
			}
		}
		return false
	})
}

func needTool(t *testing.T, name string) {
	t.Helper()
	if !slices.ContainsFunc(publicPath(), func(dir string) bool { return exists(dir + "/" + name) }) {
		t.Skip(name + " is not installed")
	}
}

// job is real work in a repository, under a v1 and a v2 payload together.
// It has $ALLOWED and $UNLISTED, two servers, and an empty $HOME.
type job struct {
	name, tool string
	// slow jobs run in one mode only.
	slow bool
	// prepare runs unconfined. A line of script that starts with "denied" must fail.
	prepare, script string
}

var jobs = []job{
	{name: "git", tool: "git", script: `
		echo change >> README; mkdir -p src/deep; echo code > src/deep/file
		git add -A; git commit -qm change
		git checkout -qb topic; git mv README README.md; git commit -qam move
		git checkout -q main; git merge -q topic; git gc -q
		test -z "$(git status --porcelain)"; test -z "$(git ls-files .env)"
		denied git config core.hooksPath /tmp
		denied cp README.md .git/hooks/pre-commit`},
	{name: "git in a linked worktree", tool: "git", prepare: `git worktree add -q ../linked`, script: `
		cd ../linked; echo change >> README; git commit -qam change
		denied cp README "$(git rev-parse --git-common-dir)/hooks/pre-commit"`},
	{name: "tar, sed and the shell", tool: "tar", script: `
		mkdir -p tree/sub; echo old > tree/sub/file; ln -s sub/file tree/link; chmod 750 tree/sub
		tar cf tree.tar tree README; rm -r tree; tar xpf tree.tar; cp -a tree copy; mv copy ..
		sed -i s/old/new/ tree/sub/file README; test "$(cat tree/link)" = new
		denied sed -i s/a/b/ .git/config
		denied touch .git/config
		denied chmod 777 .git/config
		denied touch .env
		denied rm .rc
		denied cp README .rc`},
	{name: "curl", tool: "curl", script: `
		test "$(curl -sS http://$ALLOWED/)" = hello
		denied curl -sS http://$UNLISTED/`},
	{name: "python", tool: "python3", script: `
		cat > job.py <<-'END'
		import asyncio, multiprocessing, os, pty, shutil, tempfile
		async def main():
		    return await asyncio.gather(*(asyncio.to_thread(abs, -n) for n in range(4)))
		if __name__ == "__main__":
		    assert asyncio.run(main()) == [0, 1, 2, 3]
		    with multiprocessing.Pool(2) as pool:
		        assert pool.map(abs, [-1, -2]) == [1, 2]
		    os.ttyname(pty.openpty()[1])
		    with tempfile.TemporaryFile(dir=".") as f:
		        f.write(b"x")
		    shutil.copy2("README", "copy")
		END
		python3 job.py`},
	{name: "python -m venv", tool: "python3", script: `
		python3 -m venv --without-pip .venv; .venv/bin/python -c 'import sys; assert sys.prefix != sys.base_prefix'`},
	{name: "go build", tool: "go", slow: true, script: `
		printf 'module example\n' > go.mod; printf 'package main\nfunc main() { println() }\n' > main.go
		go build -buildvcs=false -gcflags='all=-N -l -dwarf=false'; ./example; test -n "$(ls "$HOME/.cache/go-build")"`},
	{name: "npm install", tool: "npm", slow: true, prepare: `
		mkdir package; echo '{"name":"dep","version":"1.0.0","bin":"index.js"}' > package/package.json
		echo 'module.exports = 42' > package/index.js; tar czf dep.tgz package; echo '{}' > package.json`, script: `
		npm install --offline --no-audit --no-fund --no-update-notifier ./dep.tgz; test "$(node -p 'require("dep")')" = 42`},
	{name: "node", tool: "node", script: `
		node -e 'assert(os.networkInterfaces().lo); assert.equal(child_process.execSync("echo hi") + "", "hi\n"); fs.promises.writeFile("new", "x")'
		test -s new`},
	{name: "java's dual-stack sockets", tool: "javac", slow: true, prepare: `
		echo 'class Dial { public static void main(String[] a) throws Exception {
			new java.net.Socket("127.0.0.1", Integer.parseInt(a[0])).close(); } }' > Dial.java; javac -J-XX:-UsePerfData Dial.java`, script: `
		java -XX:-UsePerfData Dial ${ALLOWED#*:}
		denied java -XX:-UsePerfData Dial ${UNLISTED#*:}`},
}

const repository = `
	mkdir home repository; cd repository; git init -qb main --template=; mkdir .git/hooks
	echo old > README; echo settings > ../rc; ln -s ../rc .rc; git add README .rc; git commit -qm first`

// plainTree stands in for the repository in jobs that need no git.
const plainTree = `
	mkdir -p home repository/.git/hooks; cd repository
	echo old > README; echo settings > ../rc; ln -s ../rc .rc; echo name > .git/config`

func TestRealWork(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Check(t, err)
	web := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("hello")) })}
	go func() { _ = web.Serve(listener) }() // It ends with ErrServerClosed.
	t.Cleanup(func() { harness.Check(t, web.Close()) })
	allowed, unlisted := listener.Addr().String(), serve(t, "tcp", "127.0.0.1:0")
	modes := harness.Modes()
	for i, job := range jobs {
		for j, mode := range modes {
			// Under -short, each kernel takes every other job.
			if testing.Short() && (i+landlockABI()/4)%2 != 0 || (job.slow || testing.Short()) && j != (i+2)%len(modes) {
				continue
			}
			t.Run(job.name+"/"+mode.Name, func(t *testing.T) {
				needTool(t, job.tool)
				job.run(t, mode, allowed, unlisted.address)
				wantEqual(t, "connections to the unlisted server", unlisted.connections(t, "tcp"), 0)
			})
		}
	}
}

func (j job) run(t *testing.T, mode harness.Mode, allowed, unlisted string) {
	dir := mode.TempDir(t)
	in := func(where string, cmd *exec.Cmd) *exec.Cmd {
		cmd.Dir = where
		cmd.Env = []string{
			"PATH=" + strings.Join(publicPath(), ":"), "TMPDIR=" + os.TempDir(), "ALLOWED=" + allowed, "UNLISTED=" + unlisted,
			"GIT_AUTHOR_NAME=test", "GIT_COMMITTER_NAME=test", "EMAIL=test@localhost", "GIT_CONFIG_NOSYSTEM=1", "CGO_ENABLED=0",
		}
		return cmd
	}
	// A changed user gets its own HOME, so the script sets it.
	shell := func(script string) []string {
		return []string{"sh", "-ec", "export HOME=" + dir + "/home\n" + `denied() { if "$@"; then echo "allowed: $*"; exit 1; fi; }` + "\n" + script}
	}
	tree := plainTree
	if j.tool == "git" {
		tree = repository
	}
	harness.Succeed(t, in(dir, mode.Bare(shell(tree+"\n"+j.prepare)...)))
	repo := dir + "/repository"
	denied := []string{repo + "/.env", repo + "/.git/config", repo + "/.git/hooks", repo + "/.rc"}
	before := harness.Snapshot(t, append(denied, dir+"/rc")...)
	options := []string{"--payload", filePayload(t, mode, denied...), "--payload", networkPayload(t, mode, allowed)}
	harness.Succeed(t, in(repo, mode.Run(options, shell(j.script)...)))
	before.Unchanged(t)
}

// ssh refuses an included file that neither root nor the user owns, as root's
// files seem to be in a user namespace. With -G it connects to nothing.
func TestSSHReadsRootsInclude(t *testing.T) {
	needRoot(t, "a file that root owns")
	needTool(t, "ssh")
	mode := harness.Modes()[0]
	p := newProject(t, mode)
	harness.Check(t, os.WriteFile(p.dir+"/included", []byte("Port 2222\n"), 0o644))
	harness.Check(t, os.WriteFile(p.dir+"/file", []byte("Include "+p.dir+"/included\n"), 0o644))
	settings := harness.Succeed(t, mode.Run(p.options("--deny-network"), "ssh", "-G", "-F", p.dir+"/file", "localhost"))
	wantEqual(t, "the included setting applies", strings.Contains(settings, "port 2222\n"), true)
}
