package fsdeny

import (
	"maps"
	"slices"

	"agentsuite-provider/internal/child"
	"agentsuite-provider/internal/plan"

	"golang.org/x/sys/unix"
)

// The child has two trees. Its root is the live one, which the command will
// see. Its working directory is the root of the hidden one, the copy of the
// host's that it was born with. So an absolute path is live and a relative
// path is hidden. Binding from the hidden tree keeps each bind cheap, and a
// mount in it pins a directory without splitting the live tree's filesystem.

// In the hidden tree, the masks are made over /proc.
const (
	maskStore = "proc"
	dirMask   = maskStore + "/directory"
	fileMask  = maskStore + "/file"
)

func hidden(name string) string { return "." + name }

// tree queues mount steps.
type tree struct {
	*child.Process
	// tolerated are the errors that the next steps may meet.
	tolerated []unix.Errno
}

func (t tree) optional() tree { return tree{t.Process, []unix.Errno{unix.ENOENT, unix.EACCES}} }

func (t tree) mount(fstype, target string, flags uintptr, options string) {
	t.Call("mount "+fstype+" on", target, unix.SYS_MOUNT, t.String(fstype), t.String(target), t.String(fstype), flags, t.String(options)).Tolerate(t.tolerated...)
}

func (t tree) bind(action, source, target string, flags uintptr) {
	t.Call(action, target, unix.SYS_MOUNT, t.String(source), t.String(target), 0, unix.MS_BIND|flags).Tolerate(t.tolerated...)
}

func (t tree) set(target string, attributes uint64, flags uintptr) {
	t.Call("restrict the mount at", target, unix.SYS_MOUNT_SETATTR, child.FDCWD, t.String(target), flags|unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT,
		child.Value(t.Process, unix.MountAttr{Attr_set: attributes}), unix.MOUNT_ATTR_SIZE_VER0).Tolerate(t.tolerated...)
}

// show mounts the host's files at name, with no devices and the given access.
func (t tree) show(name string, access plan.Access) {
	t.bind("mount", hidden(name), name, unix.MS_REC)
	t.set(name, attributes(access), unix.AT_RECURSIVE)
}

func attributes(access plan.Access) uint64 {
	if access == plan.Write {
		return unix.MOUNT_ATTR_NODEV
	}
	return unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_RDONLY
}

// create makes an empty mount point. It cannot be listed, only passed through.
func (t tree) create(name string, dir bool, mode uintptr) {
	if dir {
		t.Call("make the mount point", name, unix.SYS_MKDIRAT, child.FDCWD, t.String(name), mode).Tolerate(unix.EEXIST)
	} else {
		t.Call("make the mount point", name, unix.SYS_MKNODAT, child.FDCWD, t.String(name), unix.S_IFREG, 0).Tolerate(unix.EEXIST)
	}
}

// Isolate queues the step after which no mount passes between the host and the
// child. The child's mount table is final from then on.
func Isolate(p *child.Process) {
	p.Call("make the mounts private", "", unix.SYS_MOUNT, 0, p.String("/"), 0, unix.MS_REC|unix.MS_PRIVATE)
	p.Call("enter", "/", unix.SYS_CHDIR, p.String("/"))
}

// Setting is what the tree takes from the launch.
type Setting struct {
	// Terminal is the host's path of the command's terminal, if it has one.
	Terminal string
	// Reopen are inherited read-only descriptors, by which the command could
	// reach a writable mount.
	Reopen []Inherited
}

// Inherited is an open file of the caller's.
type Inherited struct {
	FD     int
	Path   string
	Flags  int
	Offset int64
	// Device means that the live tree has it on a read-only mount already.
	Device bool
}

// Build queues the steps that make the sandbox's tree, and sends them in parts,
// so that the child works while we do. It leaves the child in the hidden tree.
func (l *Layout) Build(p *child.Process, setting Setting) error {
	t := tree{Process: p}
	root := l.judge.Access("/")
	p.Call("clear the umask", "", unix.SYS_UMASK, 0).Save()
	if root == plan.Deny {
		t.mount("tmpfs", "/", unix.MS_NODEV|unix.MS_NOSUID, "mode=0111")
	} else {
		t.bind("copy the tree at", "/", "/", unix.MS_REC)
	}
	// A look-up starts beneath what is mounted on the root; ".." steps onto it.
	p.Call("change root", "", unix.SYS_CHROOT, p.String("/.."))
	if root == plan.Deny {
		l.makeSkeleton(t)
	} else {
		t.set("/", attributes(root), unix.AT_RECURSIVE)
	}
	l.mountProc(t)
	l.mountDev(t, setting.Terminal)
	if slices.ContainsFunc(l.changes, func(c change) bool { return c.access == plan.Deny }) {
		t.mount("tmpfs", maskStore, unix.MS_NODEV|unix.MS_NOSUID, "")
		t.create(dirMask, true, 0)
		t.create(fileMask, false, 0)
		t.set(maskStore, unix.MOUNT_ATTR_RDONLY, 0)
	}
	for i, c := range l.changes {
		if i%128 == 0 {
			if err := p.Send(); err != nil {
				return err
			}
		}
		l.mountChange(t, c)
	}
	for _, device := range l.devices[len(usualDevices):] {
		t.device(hidden(device), device)
	}
	if root == plan.Deny {
		t.set("/", unix.MOUNT_ATTR_RDONLY, 0)
	}
	p.Call("restore the umask", "", unix.SYS_UMASK, child.Saved)
	for _, file := range setting.Reopen {
		t.reopen(file)
	}
	// A mount hides what is beneath it, so the deepest go first. Any directory
	// without submounts will do as the source.
	for _, dir := range slices.Backward(slices.Sorted(maps.Keys(l.ancestors))) {
		if l.ancestors[dir] {
			tree{p, []unix.Errno{unix.ENOENT}}.bind("pin", "/proc/sys", hidden(dir), 0)
		}
	}
	return nil
}

// makeSkeleton gives an allow-list's empty root its fixed mount points, and the
// symlinks by which its rules named their paths.
func (l *Layout) makeSkeleton(t tree) {
	t.create("/proc", true, 0o111)
	t.create("/dev", true, 0o111)
	for _, link := range slices.Compact(slices.Sorted(slices.Values(l.grantLinks))) {
		if dir := plan.Parent(link); l.Access(dir) == plan.Deny && !l.restrictedAt(dir) {
			l.makeParents(t, link)
			t.Call("make the symlink", link, unix.SYS_SYMLINKAT, t.String(l.places[link].target), child.FDCWD, t.String(link))
		}
	}
}

func (l *Layout) makeParents(t tree, name string) {
	if dir := plan.Parent(name); dir != "/" {
		l.makeParents(t, dir)
		t.create(dir, true, 0o111)
	}
}

func (l *Layout) mountChange(t tree, c change) {
	if c.optional {
		t = t.optional()
	}
	switch {
	case c.access == plan.Deny && c.dir:
		t.bind("mask", dirMask, c.path, 0)
	case c.access == plan.Deny:
		t.bind("mask", fileMask, c.path, 0)
	case c.around == plan.Deny:
		l.makeParents(t, c.path)
		t.create(c.path, c.dir, 0o111)
		t.show(c.path, c.access)
	case c.access == plan.Read && l.table.IsMountPoint(c.path):
		t.set(c.path, attributes(plan.Read), unix.AT_RECURSIVE)
	default:
		t.show(c.path, c.access)
	}
}

// reopen replaces a descriptor with one for the same file on a read-only mount.
func (t tree) reopen(file Inherited) {
	const action = "reopen the inherited file"
	name := file.Path
	if !file.Device {
		name = hidden(name)
		t.bind(action, name, name, 0)
		t.set(name, unix.MOUNT_ATTR_RDONLY, 0)
	}
	t.Call(action, file.Path, unix.SYS_OPENAT, child.FDCWD, t.String(name), uintptr(file.Flags|unix.O_NOFOLLOW|unix.O_CLOEXEC)).Save()
	t.Call(action, file.Path, unix.SYS_LSEEK, child.Saved, uintptr(file.Offset), unix.SEEK_SET).Tolerate(unix.ESPIPE)
	t.Call(action, file.Path, unix.SYS_DUP3, child.Saved, uintptr(file.FD), 0)
}
