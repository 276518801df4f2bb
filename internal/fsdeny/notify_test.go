package fsdeny

import (
	"fmt"
	"os"
	"runtime"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// The mediator takes over threads of the runtime's, and ends them.
func TestWatchOutlivesTheThreadThatBeganIt(t *testing.T) {
	for _, dirs := range []int{1, dnotifyDirs + 1} {
		dir := t.TempDir()
		n, err := newNotifier(dirs, []guard{{path: dir + "/name"}})
		if err != nil {
			t.Fatal(err)
		}
		thread := make(chan int)
		var begin func()
		begin = func() {
			runtime.LockOSThread()
			if unix.Gettid() == os.Getpid() {
				go begin()
				return
			}
			fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_CLOEXEC, 0)
			if err == nil {
				err = n.add(dir, fd)
			}
			if err != nil {
				t.Error(err)
			}
			thread <- unix.Gettid()
		}
		go begin()
		for task := fmt.Sprintf("/proc/self/task/%d", <-thread); unix.Access(task, unix.F_OK) == nil; {
			time.Sleep(time.Millisecond)
		}
		if err := os.WriteFile(dir+"/name", nil, 0o644); err != nil {
			t.Fatal(err)
		}
		select {
		case <-n.changed:
		case <-time.After(10 * time.Second):
			t.Errorf("with %d directories, a new name went unnoticed", dirs)
		}
	}
}
