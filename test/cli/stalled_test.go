package cli

import (
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"agentsuite-provider/test/harness"
)

// smallPipe returns a pipe that holds one page, and the size of that.
func smallPipe(t *testing.T) (r, w *os.File, size int) {
	r, w, err := os.Pipe()
	harness.Check(t, err)
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	size, err = unix.FcntlInt(w.Fd(), unix.F_SETPIPE_SZ, os.Getpagesize())
	harness.Check(t, err)
	return r, w, size
}

func TestSignalEndsTheWaitForAnUnreadReport(t *testing.T) {
	mode := harness.Modes()[0]
	dir := mode.TempDir(t)
	r, w, size := smallPipe(t)
	options := []string{"--report", "/dev/fd/3"}
	for i := range size / 100 {
		options = append(options, "--deny-write", fmt.Sprintf("%s/%0200d", dir, i))
	}
	cmd := mode.Run(options, "touch", dir+"/ran")
	cmd.ExtraFiles = []*os.File{w}
	provider := harness.Start(t, cmd)
	harness.Check(t, w.Close())
	_, err := r.Read(make([]byte, 1))
	harness.Check(t, err)
	harness.Check(t, cmd.Process.Signal(unix.SIGTERM))
	exit := provider.Wait()
	wantText(t, exit.Stderr, "SIGTERM came while the report waited")
	if _, err := os.Lstat(dir + "/ran"); err == nil || exit.Code() != 125 {
		t.Errorf("%v; the command's file: %v", exit, err)
	}
}

func TestSignalEndsTheWaitForAFullStandardError(t *testing.T) {
	mode := harness.Modes()[0]
	log := mode.TempDir(t) + "/log"
	_, w, size := smallPipe(t)
	_, err := w.Write(make([]byte, size))
	harness.Check(t, err)
	cmd := mode.Run([]string{"--deny-network", "--log", log}, "no-such-program")
	cmd.Stderr = w
	provider := harness.Start(t, cmd)
	harness.Eventually(t, "the outcome is logged", func() bool {
		info, err := os.Stat(log)
		return err == nil && info.Size() > 0
	})
	// Nothing shows when it has reached its write, so keep asking.
	go func() {
		for cmd.Process.Signal(unix.SIGTERM) == nil {
			time.Sleep(50 * time.Millisecond)
		}
	}()
	if exit := provider.Wait(); exit.Status.Signal() != unix.SIGTERM {
		t.Error(exit)
	}
}
