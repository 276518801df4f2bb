// Package installed tests the .deb and its units under systemd. It installs the
// package and adds users, so it runs only in vmtest's systemd guest.
package installed

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"agentsuite-provider/test/harness"
)

const profile = "/etc/apparmor.d/agentsuite-provider"

// sh runs a script that has to succeed, with none of the guest's own builds on
// its PATH, and returns its output.
func sh(t *testing.T, script string, args ...string) string {
	t.Helper()
	cmd := exec.Command("sh", append([]string{"-euc", script, "sh"}, args...)...)
	cmd.Env = append(os.Environ(), "PATH=/usr/local/bin:/usr/sbin:/usr/bin")
	cmd.Dir = "/"
	return strings.TrimSpace(harness.Succeed(t, cmd))
}

func needGuest(t *testing.T) {
	if os.Getenv("VMTEST_HOST") != "systemd" {
		t.Skip("runs in the systemd guest of `make vmtest`")
	}
}

func TestDeb(t *testing.T) {
	needGuest(t)
	sh(t, "dpkg --install /vmtest/dist/*_amd64.deb")

	t.Run("contents", func(t *testing.T) {
		checkInstallation(t, "/usr")
		version := sh(t, "dpkg-query --show --showformat='${Version}' agentsuite-provider")
		for _, program := range []string{"agentsuite-provider", "agentsuite-broker"} {
			if got := sh(t, `"$1" --version`, program); !strings.Contains(got, version) {
				t.Errorf("%s --version says %q in the package of %s", program, got, version)
			}
		}
		if exists(profile) {
			t.Error("the profile is installed under AppArmor 3, which cannot parse it")
		}
	})
	t.Run("manual", testManual)
	t.Run("two agents", testTwoAgents)
	t.Run("refusal", testRefusal)
	t.Run("change on the host", testHostChange)

	t.Run("removal", func(t *testing.T) {
		a := newAgent(t, "last")
		a.start(t)
		sh(t, "dpkg --purge agentsuite-provider")
		if left := a.processes(t); left != "" {
			t.Errorf("the agent outlives the package: %s", left)
		}
		if exists("/usr/bin/agentsuite-provider") {
			t.Error("the program is still installed")
		}
	})
}

func TestTarball(t *testing.T) {
	needGuest(t)
	sh(t, `cd /vmtest/dist; sha256sum --check SHA256SUMS
		tar -C /usr/local --strip-components=1 -xzf *-linux-amd64.tar.gz`)
	t.Cleanup(func() {
		sh(t, `cd /usr/local; tar -tzf /vmtest/dist/*-linux-amd64.tar.gz | cut -d/ -f2- | xargs rm`)
	})
	checkInstallation(t, "/usr/local")
}

func checkInstallation(t *testing.T, prefix string) {
	for _, file := range []string{
		"share/man/man1/agentsuite-provider.1.gz",
		"share/bash-completion/completions/agentsuite-provider",
		"share/agentsuite-provider/apparmor.profile",
		"share/agentsuite-provider/schemas/agent.schema.json",
	} {
		if info, err := os.Stat(prefix + "/" + file); err != nil || info.Size() == 0 || info.Mode() != 0o644 {
			t.Errorf("%s: %v, %v", file, info, err)
		}
	}
	// It fails for a missing program, and only prints an unknown setting.
	if said := sh(t, `cd "$1"/lib/systemd/system
		systemd-analyze verify --man=no ./agentsuite-* 2>&1`, prefix); said != "" {
		t.Errorf("systemd-analyze verify: %s", said)
	}

	dir := harness.Mode{UID: 65534, GID: 65534}.TempDir(t)
	sh(t, `setpriv --reuid=65534 --regid=65534 --clear-groups "$1"/bin/agentsuite-provider run \
		--deny-write "$2"/denied --deny-network -- touch "$2"/allowed "$2"/denied || true`, prefix, dir)
	if !exists(dir+"/allowed") || exists(dir+"/denied") {
		t.Errorf("an ordinary user's run made %q, want only the allowed file", sh(t, `ls "$1"`, dir))
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
