package conformance

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/moby/sys/mountinfo"

	"agentsuite-provider/test/harness"
)

// wantNoSurvivors waits until no process has token in its arguments.
func wantNoSurvivors(t *testing.T, token string) {
	t.Helper()
	harness.Eventually(t, "every process of the run has ended", func() bool {
		paths, err := filepath.Glob("/proc/[0-9]*/cmdline")
		harness.Check(t, err)
		return !slices.ContainsFunc(paths, func(path string) bool {
			arguments, _ := os.ReadFile(path) // It may have ended.
			return strings.Contains(string(arguments), token)
		})
	})
}

// cgroup is a test's own cgroup. A provider started in it makes its cgroups
// beneath, apart from those of any other. Without root it is the zero value.
type cgroup struct {
	dir string
	fd  int
}

func newCgroup(t *testing.T) cgroup {
	if !harness.Root() {
		return cgroup{}
	}
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup2"))
	harness.Check(t, err)
	_, own, _ := strings.Cut("\n"+content(t, "/proc/self/cgroup"), "\n0::")
	dir, err := os.MkdirTemp(filepath.Join(mounts[0].Mountpoint, strings.TrimSpace(own)), "conformance")
	harness.Check(t, err)
	harness.Check(t, os.Chmod(dir, 0o755))
	group := cgroup{dir, int(openFile(t, dir, os.O_RDONLY).Fd())}
	t.Cleanup(func() {
		harness.Check(t, os.WriteFile(dir+"/cgroup.kill", []byte("1"), 0))
		group.waitUntilEmpty(t)
		for _, child := range slices.Backward(append([]string{dir}, group.children()...)) {
			harness.Check(t, os.Remove(child))
		}
	})
	return group
}

// holding makes cmd start in the cgroup.
func (g cgroup) holding(cmd *exec.Cmd) *exec.Cmd {
	cmd.SysProcAttr.UseCgroupFD, cmd.SysProcAttr.CgroupFD = g.dir != "", g.fd
	return cmd
}

func (g cgroup) waitUntilEmpty(t *testing.T) {
	t.Helper()
	harness.Eventually(t, "the cgroup holds no process", func() bool {
		return g.dir == "" || strings.Contains(content(t, g.dir+"/cgroup.events"), "populated 0")
	})
}

func (g cgroup) children() (dirs []string) {
	// Runs come and go during the walk.
	_ = filepath.WalkDir(g.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != g.dir {
			dirs = append(dirs, path)
		}
		return nil
	})
	return dirs
}

// kernelObjects are the eBPF programs and maps seen on a cgroup's children.
type kernelObjects struct {
	programs []ebpf.ProgramID
	maps     []ebpf.MapID
}

// note skips what vanishes while it looks.
func (o *kernelObjects) note(g cgroup) {
	for _, dir := range g.children() {
		file, err := os.Open(dir)
		if err != nil {
			continue
		}
		attached, err := link.QueryPrograms(link.QueryOptions{Target: int(file.Fd()), Attach: ebpf.AttachCGroupInet4Connect})
		_ = file.Close()
		if err != nil {
			continue
		}
		for _, entry := range attached.Programs {
			if program, err := ebpf.NewProgramFromID(entry.ID); err == nil {
				if info, err := program.Info(); err == nil {
					ids, _ := info.MapIDs()
					o.programs, o.maps = append(o.programs, entry.ID), append(o.maps, ids...)
				}
				_ = program.Close()
			}
		}
	}
}

func (o *kernelObjects) gone() bool {
	o.programs = slices.DeleteFunc(o.programs, func(id ebpf.ProgramID) bool {
		program, err := ebpf.NewProgramFromID(id)
		_ = program.Close()
		return errors.Is(err, os.ErrNotExist)
	})
	o.maps = slices.DeleteFunc(o.maps, func(id ebpf.MapID) bool {
		table, err := ebpf.NewMapFromID(id)
		_ = table.Close()
		return errors.Is(err, os.ErrNotExist)
	})
	return len(o.programs)+len(o.maps) == 0
}
