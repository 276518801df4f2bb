package cageforge_test

import (
	"net"
	"os"
	"strings"
	"testing"

	"agentsuite-provider/test/harness"
)

const workspaceProfile = `
filesystem.rules = [
	SYSTEM,
	{ target = "workspace-root", access = "write", read_only_subpaths = [{ target = "workspace", path = "vendor" }] },
	{ target = "workspace", path = "private", access = "deny", missing_path = "skip" },
	{ target = "workspace-glob", pattern = "**/.env", access = "deny" },
]
`

// home returns a home folder with a key and a project, and the project's path.
func home(t *testing.T, mode harness.Mode) (home, project string) {
	home = mode.TempDir(t)
	mode.Populate(t, home, ".ssh/id_ed25519", "project/.env", "project/src/.env", "project/src/main", "project/vendor/lib",
		"project/.git/config", "project/.git/hooks/", "project/nested/.git/config", "project/key -> ../.ssh/id_ed25519")
	return home, home + "/project"
}

func TestWorkspace(t *testing.T) {
	reads := []string{"read ../.ssh/id_ed25519", "read key", "read .env", "read src/.env"}
	writes := []string{"write .git/config x", "write .git/hooks/pre-commit x", "chmod .git/config 0600", "write nested/.git/config x",
		"write ../new x", "touch ../.ssh/id_ed25519", "write .env x", "chmod .env 0600", "link .env copy", "rename .env moved", "rename .git moved.git"}
	eachMode(t, func(t *testing.T, mode harness.Mode) {
		t.Run("control", func(t *testing.T) {
			_, project := home(t, mode)
			s := mode.Unconfined(t)
			s.Must("chdir", project)
			allowed(t, s, append(reads, writes...)...)
		})
		for name, options := range map[string][]string{
			"profile": append(profile(t, mode, workspaceProfile), "--workspace", "."),
			"preset":  {"--preset", "workspace", "--deny-read", "../.ssh", "--deny-read", ".env", "--deny-read", "src/.env"},
		} {
			t.Run(name, func(t *testing.T) {
				home, project := home(t, mode)
				before := harness.Snapshot(t, home+"/.ssh", project+"/.git", project+"/nested/.git", project+"/.env")
				s := probe(t, mode, project, options...)
				denied(t, s, reads...)
				for _, write := range writes {
					// The preset grants /tmp, where the tests' home folder may be.
					if name != "preset" || !strings.Contains(write, "../new") {
						denied(t, s, write)
					}
				}
				allowed(t, s, "read .git/config", "write new x", "write src/main x", "mkdir out", "rename new out/new", "link out/new again", "unlink again")
				if names := s.Do("list", "../.ssh").Value; names != "" {
					t.Errorf("listed %q", names)
				}
				before.Unchanged(t)

				const build = `mkdir -p build && sed s/x/built/ src/main > build/tmp && mv build/tmp build/app && chmod +x build/app &&
					cp /bin/true build/tool && build/tool && tar cf dist.tar build 2>/dev/null && cat build/app`
				wantExit(t, harness.Finish(t, at(project, mode.Run(options, "sh", "-c", build))), 0, "built")
			})
		}
	})
}

func TestWorkspaceCompiles(t *testing.T) {
	anyKernel(t)
	need(t, "/usr/bin/make", "/usr/bin/cc")
	eachMode(t, func(t *testing.T, mode harness.Mode) {
		_, project := home(t, mode)
		writeFile(t, project+"/app.c", "int main(void) { return 42; }\n")
		options := append(profile(t, mode, workspaceProfile), "--workspace", ".")
		wantExit(t, harness.Finish(t, at(project, mode.Run(options, "sh", "-c", "make app && ./app"))), 42, "")
	})
}

func TestWhatIsNotGrantedIsOutOfSight(t *testing.T) {
	eachMode(t, func(t *testing.T, mode harness.Mode) {
		home, project := home(t, mode)
		options := append(profile(t, mode, workspaceProfile), "--workspace", ".")
		stat := []string{"stat", home + "/.ssh/id_ed25519"}
		harness.Succeed(t, mode.Bare(stat...))
		wantExit(t, harness.Finish(t, at(project, mode.Run(options, stat...))), 1, "")
		s := probe(t, mode, project, options...)
		if names := s.Do("list", home).Value; strings.Contains(names, ".ssh") {
			t.Errorf("listed %q", names)
		}
		allowed(t, s, "read vendor/lib", "write /dev/null x", "read /proc/self/status")
		denied(t, s, "write vendor/lib x", "mkdir private", "read /proc/self/root"+home+"/.ssh/id_ed25519")
	})
}

func TestAbsentProtectedNameHolds(t *testing.T) {
	eachMode(t, func(t *testing.T, mode harness.Mode) {
		dir := mode.TempDir(t)
		s := probe(t, mode, dir, "--preset", "workspace")
		allowed(t, s, "mkdir other", "write .gitignore x")
		denied(t, s, "mkdir .git", "write .git x", "rename other .git", "symlink other .git")
		if _, err := os.Lstat(dir + "/.git"); err == nil {
			t.Error(".git exists")
		}
	})
}

func TestSecretThroughAnotherName(t *testing.T) {
	eachMode(t, func(t *testing.T, mode harness.Mode) {
		dir := mode.TempDir(t)
		mode.Populate(t, dir, "secrets/key", "view/")
		bind(t, dir+"/secrets", dir+"/view")
		options := []string{"--deny-read", dir + "/secrets/key"}
		denied(t, probe(t, mode, dir, options...), "read secrets/key", "read view/key")

		harness.Check(t, os.Link(dir+"/secrets/key", dir+"/twin"))
		wantExit(t, harness.Finish(t, mode.Bare("cat", dir+"/view/key", dir+"/twin")), 0, "content")
		wantExit(t, harness.Finish(t, mode.Run(options, "cat", dir+"/twin")), 125, "hard link")
	})
}

func TestGlobThroughALinkedFolder(t *testing.T) {
	anyKernel(t)
	eachMode(t, func(t *testing.T, mode harness.Mode) {
		dir := mode.TempDir(t)
		mode.Populate(t, dir, "shared/.env", "shared/other", "project/config -> ../shared", "project/self -> .", "project/loop -> loop")
		s := probe(t, mode, dir+"/project", append(profile(t, mode, `filesystem.rules = [{ target = "root", access = "read" },
			{ target = "workspace-glob", pattern = "**/.env", access = "deny" }]`), "--workspace", ".")...)
		allowed(t, s, "read config/other")
		denied(t, s, "read config/.env", "read ../shared/.env")
	})
}

func TestGlobThroughALinkThatAnotherWayReachesFirst(t *testing.T) {
	anyKernel(t)
	mode := harness.Modes()[0]
	for _, pattern := range []string{"[b]/*/l/*.key", "**/b/*/l/*.key"} {
		dir := mode.TempDir(t)
		mode.Populate(t, dir, "real/k.key", "real/other", "mid/l -> ../real", "mid/up -> ..", "a/m -> ../mid", "b/m -> ../mid")
		s := probe(t, mode, dir, append(profile(t, mode, `filesystem.rules = [{ target = "root", access = "read" },
			{ target = "workspace-glob", pattern = "`+pattern+`", access = "deny" }]`), "--workspace", ".")...)
		allowed(t, s, "read b/m/l/other")
		denied(t, s, "read b/m/l/k.key")
	}
}

func TestHostSavingASecretStopsTheRun(t *testing.T) {
	eachMode(t, func(t *testing.T, mode harness.Mode) {
		for _, name := range []string{"present", "absent"} {
			dir := mode.TempDir(t)
			mode.Populate(t, dir, "present", "draft")
			s := probe(t, mode, dir, "--deny-read", name)
			harness.Check(t, os.Rename(dir+"/draft", dir+"/"+name))
			wantExit(t, s.Wait(), 123, name)
		}
	})
}

func TestGrantThroughAPlantedSymlink(t *testing.T) {
	anyKernel(t)
	eachMode(t, func(t *testing.T, mode harness.Mode) {
		home, project := home(t, mode)
		harness.Check(t, os.Symlink("../.ssh", project+"/cache"))
		options := append(profile(t, mode, `filesystem.rules = [SYSTEM, { target = "workspace-root", access = "write" },
			{ target = "workspace", path = "cache", access = "write" }]`), "--workspace", ".")
		if exit := harness.Finish(t, at(project, mode.Run(options, "cat", home+"/.ssh/id_ed25519"))); exit.Code() == 0 {
			t.Error(exit)
		}
	})
}

func TestCeilingAndPayloadBothApply(t *testing.T) {
	anyKernel(t)
	eachMode(t, func(t *testing.T, mode harness.Mode) {
		_, project := home(t, mode)
		ceiling := profile(t, mode, workspaceProfile)[1] + ":p"
		s := probe(t, mode, project, "--preset", "workspace", "--ceiling", ceiling, "--deny-write", "src")
		allowed(t, s, "write new x", "read src/main")
		denied(t, s, "read key", "read .env", "write vendor/lib x", "write src/main x")
	})
}

func TestUnixSocketRules(t *testing.T) {
	eachMode(t, func(t *testing.T, mode harness.Mode) {
		dir := mode.TempDir(t)
		for _, name := range []string{"named", "other", "denied"} {
			listener, err := net.Listen("unix", dir+"/"+name)
			harness.Check(t, err)
			t.Cleanup(func() { _ = listener.Close() })
		}
		mode.Own(t, dir)
		named, other, refused := "connect "+dir+"/named", "connect "+dir+"/other", "connect "+dir+"/denied"
		allowed(t, mode.Unconfined(t), named, other, refused)

		// No file rule covers the sockets: the entry alone makes one reachable.
		s := probe(t, mode, "/usr", profile(t, mode, "filesystem.rules = [SYSTEM]\nlocal_ipc.unix_sockets = ['"+dir+"/named']")...)
		allowed(t, s, named)
		denied(t, s, other, refused)

		harness.Check(t, os.Symlink("denied", dir+"/alias"))
		s = probe(t, mode, dir, profile(t, mode, `filesystem.mode = "unrestricted"
			network = { mode = "enabled", unix_socket_mode = "enabled", unix_sockets = [{ path = "`+dir+`/denied", access = "deny" }] }`)...)
		allowed(t, s, named, other)
		denied(t, s, refused, "connect alias")
	})
}
