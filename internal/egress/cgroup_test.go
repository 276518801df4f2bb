package egress

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"agentsuite-provider/internal/refusal"
)

func exists(t *testing.T, path string) bool {
	t.Helper()
	_, err := os.Stat(path)
	if !errors.Is(err, fs.ErrNotExist) {
		check(t, err)
	}
	return err == nil
}

func TestCgroupIsBeneathOurOwn(t *testing.T) {
	defer unix.Umask(unix.Umask(0o077))
	group := newGroup(t)
	cgroupOf := func(pid int) string {
		membership, err := readProc(fmt.Sprintf("/proc/%d/cgroup", pid))
		check(t, err)
		path, _ := unifiedPath(membership)
		return path
	}
	ours, theirs := cgroupOf(os.Getpid()), cgroupOf(startActor(t, group).pid)
	if filepath.Dir(theirs) != ours {
		t.Errorf("%s is not directly beneath %s", theirs, ours)
	}
	var stat unix.Stat_t
	check(t, unix.Stat(group.path, &stat))
	if stat.Ino != group.ID() || stat.Mode&0o777 != mode {
		t.Errorf("inode %d, ID %d, mode %o", stat.Ino, group.ID(), stat.Mode)
	}
}

func TestCloseWaitsForProcessesAndLeavesNothing(t *testing.T) {
	needRoot(t)
	descriptors := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		check(t, err)
		return len(entries)
	}
	before := descriptors()
	group := newGroup(t)
	check(t, group.Filter(nil, func(Denial) {}))
	inside := startActor(t, group)
	closed := make(chan error)
	go func() { closed <- group.Close() }()
	time.Sleep(20 * time.Millisecond)
	if errno := inside.do(t, "udp", "send", at("127.0.0.1", 9)); errno != unix.EPERM {
		t.Errorf("while closing: got %v, want EPERM", errno)
	}
	inside.stop()
	check(t, <-closed)
	if after := descriptors(); exists(t, group.path) || after != before {
		t.Fatalf("cgroup left: %t; descriptors: %d, then %d", exists(t, group.path), before, after)
	}
}

func TestFilterOutlivesItsOwnerAndIsSweptOnceEmpty(t *testing.T) {
	needRoot(t)
	owner := self("owner", nil)
	output, err := owner.StdoutPipe()
	check(t, err)
	check(t, owner.Start())
	kill := func() { _, _ = owner.Process.Kill(), owner.Wait() }
	defer kill()
	var path string
	_, err = fmt.Fscanln(output, &path)
	check(t, err)
	if newGroup(t); !exists(t, path) {
		t.Fatal("a live run's cgroup was swept")
	}

	dir, err := os.Open(path)
	check(t, err)
	inside := startActor(t, &Cgroup{fd: int(dir.Fd())})
	check(t, dir.Close())
	kill()
	newGroup(t)
	to := at("127.0.0.1", listen(t))
	if errno := inside.do(t, "tcp", "connect", to); errno != unix.EPERM {
		t.Errorf("after the owner's death: got %v, want EPERM", errno)
	}

	inside.stop()
	stranger := filepath.Join(filepath.Dir(path), "agentsuite-agent@x.service")
	check(t, os.Mkdir(stranger, 0o755))
	if newGroup(t); exists(t, path) {
		t.Error("the dead run's cgroup was not swept")
	}
	check(t, os.Remove(stranger))
}

func TestSweepsSpareLaunchesInProgress(t *testing.T) {
	needRoot(t)
	var launches sync.WaitGroup
	for range 100 {
		launches.Go(func() {
			for range 3 {
				group, err := NewCgroup()
				if err == nil {
					time.Sleep(time.Millisecond)
					_, err = os.Stat(group.path)
					err = errors.Join(err, group.Close())
				}
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	launches.Wait()
}

func TestPathThrough(t *testing.T) {
	for _, c := range []struct{ kind, root, cgroup, want string }{
		{"cgroup2", "/", "/", "/m"},
		{"cgroup2", "/", "/a b/c", "/m/a b/c"},
		{"cgroup2", "/a", "/a", "/m"},
		{"cgroup2", "/a", "/a/b", "/m/b"},
		{"cgroup2", "/a", "/ab", ""},
		{"cgroup2", "/..", "/", ""},
		{"cgroup2", "/", "/../b", ""},
		{"cgroup2", "/..", "/../b", "/m/b"},
		{"cgroup", "/", "/", ""},
	} {
		got, shown := pathThrough(&mountinfo.Info{FSType: c.kind, Root: c.root, Mountpoint: "/m"}, c.cgroup)
		if got != c.want || shown != (c.want != "") {
			t.Errorf("%v: got %q, %t", c, got, shown)
		}
	}
}

func TestUnusableMounts(t *testing.T) {
	_, err := openThrough(&mountinfo.Info{Options: "ro,nosuid"}, t.TempDir())
	wantRefusal(t, err, refusal.Cgroup, "read-only")
	_, err = openThrough(&mountinfo.Info{Options: "rw", ID: -1}, t.TempDir())
	wantRefusal(t, err, refusal.Cgroup, "hides")
}
