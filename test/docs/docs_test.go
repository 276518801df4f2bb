// Package docs runs the shell commands that README.md and docs/ show.
//
// A block fenced as "sh test" needs no privilege; one fenced as "sh test root"
// does. A page's blocks run in order as one script, in an empty directory with
// an empty home and only a loopback network. A line that starts with "! " must fail.
package docs

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"agentsuite-provider/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m, harness.Provider, harness.Broker) }

var (
	fence   = regexp.MustCompile("(?ms)^```sh test( root)?\n(.*?)^```$")
	negated = regexp.MustCompile(`(?m)^! (.*\\\n)*.*$`)
)

// script joins a page's blocks, and reports whether any that it took needs root.
func script(page string, privileged bool) (text string, needsRoot bool) {
	for _, block := range fence.FindAllStringSubmatch(page, -1) {
		if root := block[1] != ""; privileged || !root {
			// sh -e takes no notice of a negated command.
			text += negated.ReplaceAllString(block[2], "{ $0\n} || exit 1")
			needsRoot = needsRoot || root
		}
	}
	return text, needsRoot
}

func run(t *testing.T, mode harness.Mode, text string) harness.Exit {
	dir := mode.TempDir(t)
	mode.Populate(t, dir, "bin/", "home/", "work/")
	harness.Check(t, os.WriteFile(dir+"/bin/sudo", []byte("#!/bin/sh\nexec \"$@\"\n"), 0o755))
	// A file, since a server that a failing page leaves behind would hold a pipe open.
	output, err := os.Create(dir + "/output")
	harness.Check(t, err)
	mode.Own(t, dir)
	cmd := mode.Caller("sh", "-exc", text)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir+"/work", output, output
	cmd.Env = []string{"HOME=" + dir + "/home", "PATH=" + dir + "/bin:" + filepath.Dir(harness.Provider.Path()) + ":/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"}
	cmd.SysProcAttr.Setpgid = true
	exit := harness.Finish(t, cmd)
	_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
	harness.Check(t, output.Close())
	trace, err := os.ReadFile(output.Name())
	harness.Check(t, err)
	exit.Stdout = string(trace)
	return exit
}

func TestPages(t *testing.T) {
	pages, err := filepath.Glob("../../docs/*.md")
	harness.Check(t, err)
	top, err := filepath.Glob("../../*.md")
	harness.Check(t, err)
	ran := 0
	for _, name := range append(top, pages...) {
		page, err := os.ReadFile(name)
		harness.Check(t, err)
		for _, mode := range harness.Modes() {
			text, needsRoot := script(string(page), mode.Privileged)
			if text == "" || mode.Privileged && (mode.UID != 0 || !needsRoot) {
				continue
			}
			ran++
			t.Run(filepath.Base(name)+"/"+mode.Name, func(t *testing.T) {
				if exit := run(t, mode, text); exit.Code() != 0 {
					t.Errorf("exit status %d after:\n%s", exit.Code(), exit.Stdout)
				}
			})
		}
	}
	if ran == 0 {
		t.Error("no page has a marked block")
	}
}

func TestAWrongPageFails(t *testing.T) {
	for block, passes := range map[string]bool{
		"! false # denied\ntrue\n": true,
		"! true \\\n  x\ntrue\n":   false,
		"false\ntrue\n":            false,
	} {
		text, _ := script(strings.Join([]string{"```sh test\n", block, "```\n"}, ""), false)
		if exit := run(t, harness.Modes()[0], text); (exit.Code() == 0) != passes {
			t.Errorf("%q: %v", block, exit)
		}
	}
}
