package harness_test

import (
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agentsuite-provider/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func TestOnlyLoopbackIsUp(t *testing.T) {
	links, err := net.Interfaces()
	harness.Check(t, err)
	for _, link := range links {
		if up := link.Flags&net.FlagUp != 0; up != (link.Name == "lo") {
			t.Errorf("%s: up is %v", link.Name, up)
		}
	}
}

func TestControlIsThePlainUser(t *testing.T) {
	harness.EachMode(t, func(t *testing.T, mode harness.Mode) {
		probe := mode.Unconfined(t)
		if got, want := probe.Must("id"), fmt.Sprintf("%d:%d", mode.UID, mode.GID); got != want {
			t.Errorf("runs as %s, want %s", got, want)
		}
		if status := probe.Must("read", "/proc/self/status"); mode.UID != 0 && !strings.Contains(status, "CapPrm:\t0000000000000000") {
			t.Errorf("holds capabilities:\n%s", status)
		}
		if got := probe.Do("read", mode.TempDir(t)+"/absent"); got.Errno != unix.ENOENT {
			t.Errorf("reading an absent file: %s", got)
		}
	})
}

func TestSnapshotSeesEachChange(t *testing.T) {
	mode := harness.Modes()[0]
	for name, change := range map[string]func(file string) error{
		"content": func(file string) error { return os.WriteFile(file, nil, 0) },
		"mode":    func(file string) error { return os.Chmod(file, 0o600) },
		"times":   func(file string) error { return unix.Utimes(file, make([]unix.Timeval, 2)) },
		"link":    func(file string) error { return os.Link(file, file+"2") },
		"removal": os.Remove,
	} {
		dir := mode.TempDir(t)
		mode.Populate(t, dir, "file")
		before := harness.Snapshot(t, dir+"/file")
		before.Unchanged(t)
		harness.Check(t, change(dir+"/file"))
		if len(before.Changes(t)) == 0 {
			t.Errorf("a change of %s went unseen", name)
		}
	}
}
