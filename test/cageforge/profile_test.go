package cageforge_test

import (
	"path/filepath"
	"strings"
	"testing"

	"agentsuite-provider/test/harness"
)

func TestExamplesExplain(t *testing.T) {
	anyKernel(t)
	examples, _ := filepath.Abs("../../../shared/formats/examples/cageforge")
	need(t, examples)
	mode := harness.Modes()[0]
	dir := mode.TempDir(t)
	for file, cases := range map[string][]string{
		"network-gateway":       {"connect a.example.com:443", "!connect example.org:443", "!read /usr"},
		"permission-preflight":  {"write ./a", "!write ./.git/config", "read /etc/tool/config", "!read /etc/passwd", "!connect example.com:443"},
		"platform-targets-unix": {"!write /proj/project/a", "read /proj/project/a", "write /tmp/a", "!read /proj/project/target/a.rlib", "!connect blocked.example.com:443"},
		"profile-inheritance":   {"write /proj/artifacts/a", "!read /proj/cache", "connect blocked.example.com:443"},
		"workspace-development": {"write /proj/shared/a", "!write /proj/shared/.env", "read /usr/bin", "!read /proj/disabled"},
	} {
		for _, c := range cases {
			operation, target, _ := strings.Cut(strings.TrimPrefix(c, "!"), " ")
			if explain(t, mode, dir, []string{"--cageforge", examples + "/" + file + ".toml"}, target)[operation] == (c[0] == '!') {
				t.Errorf("%s: want %s", file, c)
			}
		}
	}
}

func TestCommandOfAProfile(t *testing.T) {
	anyKernel(t)
	eachMode(t, func(t *testing.T, mode harness.Mode) {
		dir := mode.TempDir(t)
		mode.Populate(t, dir, "sub/")
		options := profile(t, mode, `workspace_roots = { "." = true }
			filesystem.rules = [SYSTEM, { target = "workspace-root", access = "write" }]
			[profiles.p.command]
			program = "sh"
			args = ["-c", 'echo "$PWD|$SET|$TOKEN|$LANG|$(cat)"; echo noise >&2; exit 7']
			working_directory = "sub"
			environment.set = { SET = "a b" }
			stdio = { stdin = "null", stderr = "null" }`)
		cmd := at(dir, mode.Caller(mode.Argv("run", options...)...), "TOKEN=secret", "LANG=C")
		cmd.Stdin = strings.NewReader("input")
		if exit := harness.Finish(t, cmd); exit.Code() != 7 || exit.Stdout != dir+"/sub|a b||C|\n" || exit.Stderr != "" {
			t.Error(exit)
		}
	})
}

func TestTimeout(t *testing.T) {
	anyKernel(t)
	eachMode(t, func(t *testing.T, mode harness.Mode) {
		options := profile(t, mode, `filesystem.mode = "unrestricted"
			command = { program = "true", timeout = { mode = "limit", milliseconds = 200 } }`)
		// Finish also waits for the background process to let go of the output.
		wantExit(t, harness.Finish(t, mode.Run(options, "sh", "-c", "trap '' TERM; sleep 600 & sleep 600")), 124, "")
	})
}

func TestRefusals(t *testing.T) {
	anyKernel(t)
	eachMode(t, func(t *testing.T, mode harness.Mode) {
		const external = "filesystem.mode = 'external'\nnetwork.mode = 'external'"
		dir := mode.TempDir(t)
		before := harness.Snapshot(t, dir)
		for body, want := range map[string]string{
			"filesystem.mod = 'unrestricted'": "profile.toml:3:12: profiles.p.filesystem.mod: unknown key",
			external:                          "--external-sandbox",
			"filesystem.mode = 'unrestricted'\napproval.mode = 'preflight'":                                                          `approval mode "preflight"`,
			`filesystem.rules = [{ target = "root", access = "write" }, { target = "absolute", path = "/absent", access = "read" }]`: "/absent",
		} {
			wantExit(t, harness.Finish(t, mode.Run(profile(t, mode, body), "touch", dir+"/ran")), 125, want)
		}
		before.Unchanged(t)
		harness.Succeed(t, mode.Run(append(profile(t, mode, external), "--external-sandbox"), "touch", dir+"/ran"))
	})
}

func TestFileAsAWindowsEditorSavesIt(t *testing.T) {
	anyKernel(t)
	eachMode(t, func(t *testing.T, mode harness.Mode) {
		dir := mode.TempDir(t)
		mode.Populate(t, dir, `données[1]\/clé.pem`, `données[1]\/été`)
		options := profile(t, mode, `workspace_roots = { '`+dir+`/données[1]\' = true }
			filesystem.rules = [SYSTEM, { target = "workspace-root", access = "write" },
				{ target = "workspace-glob", pattern = "**/cl?.pem", access = "deny" }]`)
		writeFile(t, options[1], "\ufeff"+strings.ReplaceAll(readFile(t, options[1]), "\n", "\r\n"))
		s := probe(t, mode, dir+`/données[1]\`, options...)
		allowed(t, s, "write été x")
		denied(t, s, "read clé.pem")
	})
}
