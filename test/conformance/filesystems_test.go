package conformance

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"agentsuite-provider/test/harness"
)

func scratch(t *testing.T) string { return harness.Modes()[0].TempDir(t) }

// newFilesystem mounts an empty filesystem, shared as systemd leaves its mounts.
func newFilesystem(t *testing.T, kind string) string {
	top := scratch(t)
	switch kind {
	case "tmpfs":
		mount(t, kind, top, kind, 0, "mode=755")
	case "overlay":
		mountOverlay(t, newLayers(t, harness.Modes()[0]), top)
	default:
		mount(t, formatDisk(t, kind), top, kind, 0, "")
	}
	harness.Check(t, unix.Mount("", top, "", unix.MS_SHARED, ""))
	return top
}

func mount(t *testing.T, source, target, kind string, flags uintptr, data string) {
	t.Helper()
	if err := unix.Mount(source, target, kind, flags, data); err != nil {
		t.Fatalf("mount %s on %s: %v", source, target, err)
	}
	t.Cleanup(func() { _ = unix.Unmount(target, unix.MNT_DETACH) }) // A control may have unmounted it.
}

func bind(t *testing.T, source, target string) {
	t.Helper()
	mount(t, source, target, "", unix.MS_BIND, "")
}

// newLayers returns a directory that holds lower, upper and work.
func newLayers(t *testing.T, mode harness.Mode) string {
	layers := scratch(t)
	// The temporary directory may itself be an overlay, which cannot be an upper layer.
	if harness.Root() {
		mount(t, formatDisk(t, "ext4"), layers, "ext4", 0, "")
	} else {
		mount(t, "tmpfs", layers, "tmpfs", 0, "mode=755")
	}
	mode.Populate(t, layers, "lower/", "upper/", "work/")
	return layers
}

func mountOverlay(t *testing.T, layers, target string) {
	options := fmt.Sprintf("lowerdir=%[1]s/lower,upperdir=%[1]s/upper,workdir=%[1]s/work", layers)
	if !harness.Root() {
		options += ",userxattr"
	}
	mount(t, "overlay", target, "overlay", 0, options)
}

func formatDisk(t *testing.T, kind string) string {
	disk := newDisk(t)
	options := map[string][]string{
		// With metadata checksums ext4 has no FS_IOC_SETVERSION.
		"ext4":  {"-q", "-N", "30000", "-O", "^metadata_csum,^has_journal,encrypt,verity", "-b", "4096", "-E", "nodiscard"},
		"btrfs": {"-q", "-K", "-m", "single"},
	}[kind]
	harness.Succeed(t, exec.Command("mkfs."+kind, append(options, disk)...))
	return disk
}

// newDisk returns a loop device over a sparse temporary file. The kernel frees
// it at its last close.
func newDisk(t *testing.T) string {
	needRoot(t, "a loop device")
	image := openFile(t, scratch(t)+"/image", os.O_RDWR|os.O_CREATE)
	harness.Check(t, image.Truncate(256<<20))
	control := openFile(t, "/dev/loop-control", os.O_RDWR)
	for {
		n, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		harness.Check(t, err)
		disk := openFile(t, fmt.Sprint("/dev/loop", n), os.O_RDWR)
		err = unix.IoctlLoopConfigure(int(disk.Fd()), &unix.LoopConfig{
			Fd: uint32(image.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR},
		})
		if !errors.Is(err, unix.EBUSY) { // Otherwise somebody else took it first.
			harness.Check(t, err)
			return disk.Name()
		}
	}
}
