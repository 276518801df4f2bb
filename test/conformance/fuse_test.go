package conformance

import (
	"encoding/binary"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agentsuite-provider/test/harness"
)

// mountFUSE mounts a filesystem on which every access hangs until its device is served.
func mountFUSE(t *testing.T, target string) *os.File {
	needRoot(t, "/dev/fuse")
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	harness.Check(t, err)
	mount(t, "mock", target, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other", fd))
	device := os.NewFile(uintptr(fd), "/dev/fuse")
	t.Cleanup(func() { harness.Check(t, device.Close()) })
	return device
}

// serveEmptyFUSE answers as a filesystem that holds only its root directory.
func serveEmptyFUSE(device *os.File) {
	const lookup, getattr, statfs, initialize, opendir, readdir, releasedir = 1, 3, 17, 26, 27, 28, 29
	zeros := func(n int) string { return strings.Repeat("\x00", n) }
	replies := map[uint32]string{
		initialize: pack[uint32](7, 31, 0, 0, 0, 4096) + zeros(40),
		getattr:    zeros(16) + pack[uint64](1) + zeros(52) + pack[uint32](unix.S_IFDIR|0o777, 2) + zeros(20),
		statfs:     zeros(80),
		opendir:    zeros(16),
		readdir:    "",
		releasedir: "",
	}
	request := make([]byte, 1<<17)
	for {
		if _, err := device.Read(request); err != nil {
			return
		}
		opcode, status := binary.NativeEndian.Uint32(request[4:]), int32(0)
		body, known := replies[opcode]
		if opcode == lookup {
			status = -int32(unix.ENOENT)
		} else if !known {
			status = -int32(unix.ENOSYS)
		}
		// The kernel rejects a reply to a request that takes none.
		_, _ = device.WriteString(pack(uint32(16+len(body)), uint32(status)) + string(request[8:16]) + body)
	}
}

func TestRefusedFilesystem(t *testing.T) {
	dir := scratch(t)
	harness.Check(t, os.Mkdir(dir+"/remote", 0o755))
	go serveEmptyFUSE(mountFUSE(t, dir+"/remote"))
	someModes(t, func(t *testing.T, mode harness.Mode) {
		wantEqual(t, "the mock's listing", mode.Unconfined(t).Must("list", dir+"/remote"), "")
		for _, path := range []string{dir + "/remote", dir + "/remote/absent"} {
			exit := harness.Finish(t, mode.Run(denyWrite(path), started()...))
			wantRefusal(t, exit, "fuse", dir+"/remote")
		}
	})
}

func TestStalledMountOutsideThePolicy(t *testing.T) {
	someModes(t, func(t *testing.T, mode harness.Mode) {
		p := newProject(t, mode)
		mode.Populate(t, p.dir, "stalled/", "free/stalled/")
		mountFUSE(t, p.dir+"/stalled")
		mountFUSE(t, p.dir+"/free/stalled")
		for _, options := range [][]string{denyWrite(p.anchored), p.options("--deny-network")} {
			harness.Succeed(t, mode.Run(options, probePath(), "write", p.dir+"/file"))
		}
	})
}
