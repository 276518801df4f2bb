package egress

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"agentsuite-provider/internal/refusal"
)

// OpenOwnCgroup opens the directory of this process's cgroup2 cgroup. It reads
// mountinfo only as far as the first mount that serves: the kernel formats the
// table as it is read, and cgroup2 is among a host's first mounts.
func OpenOwnCgroup() (*os.File, error) {
	membership, err := readProc("/proc/self/cgroup")
	if err != nil {
		return nil, procRefusal(err)
	}
	var failure error = refusal.New(refusal.Cgroup, "no cgroup2 mount shows this process's cgroup",
		"mount one (mount -t cgroup2 none /sys/fs/cgroup/unified), or boot with systemd.unified_cgroup_hierarchy=1")
	own, found := unifiedPath(membership)
	if !found {
		return nil, failure
	}
	table, err := openBlocking("/proc/self/mountinfo", 0)
	if err != nil {
		return nil, procRefusal(err)
	}
	defer func() { _ = table.Close() }()

	var dir *os.File
	_, err = mountinfo.GetMountsFromReader(table, func(mount *mountinfo.Info) (skip, stop bool) {
		if path, shown := pathThrough(mount, own); shown {
			dir, failure = openThrough(mount, path)
		}
		// The parser heeds stop only for a mount that it keeps.
		return dir == nil, dir != nil
	})
	if err != nil {
		return nil, procRefusal(err)
	}
	return dir, failure
}

// unifiedPath finds the cgroup2 line in the text of /proc/PID/cgroup.
func unifiedPath(membership string) (string, bool) {
	for line := range strings.SplitSeq(membership, "\n") {
		if path, found := strings.CutPrefix(line, "0::"); found {
			return path, true
		}
	}
	return "", false
}

// pathThrough returns where mount shows a cgroup. Both it and the mount's root
// are relative to our cgroup namespace, and start with /.. if outside it.
func pathThrough(mount *mountinfo.Info, cgroup string) (string, bool) {
	if mount.FSType != "cgroup2" {
		return "", false
	}
	rest, beneath := strings.CutPrefix(cgroup+"/", strings.TrimSuffix(mount.Root, "/")+"/")
	if !beneath || strings.HasPrefix(rest, "../") {
		return "", false
	}
	return filepath.Join(mount.Mountpoint, rest), true
}

// openThrough opens path, provided that it is writable and still leads into mount.
func openThrough(mount *mountinfo.Info, path string) (*os.File, error) {
	if strings.HasPrefix(mount.Options, "ro") {
		return nil, cgroupRefusal("create a cgroup in", path, unix.EROFS)
	}
	dir, err := openBlocking(path, unix.O_DIRECTORY)
	if err != nil {
		return nil, cgroupRefusal("open the cgroup", path, err)
	}
	var stat unix.Statx_t
	err = unix.Statx(int(dir.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &stat)
	if err == nil && stat.Mnt_id == uint64(mount.ID) {
		return dir, nil
	}
	_ = dir.Close()
	if err != nil {
		return nil, cgroupRefusal("examine the cgroup", path, err)
	}
	return nil, refusal.New(refusal.Cgroup, fmt.Sprintf("another mount hides the cgroup %q", path),
		"remove that mount, or mount cgroup2 elsewhere too")
}

// openBlocking is os.Open without the runtime's poller, whose set-up a launch
// would otherwise pay for.
func openBlocking(path string, flags int) (*os.File, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC|flags, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}

func readProc(path string) (string, error) {
	file, err := openBlocking(path, 0)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(file)
	return string(text), err
}

func procRefusal(err error) error {
	return refusal.New(refusal.Cgroup, fmt.Sprintf("cannot find this process's cgroup in /proc/self: %v", err),
		"mount /proc, on a kernel with CONFIG_CGROUPS")
}
