package fsdeny

import (
	"agentsuite-provider/internal/plan"

	"golang.org/x/sys/unix"
)

// MountProc is the action named in the error when the kernel refuses a new /proc.
const MountProc = "mount proc on"

// rootsSettings are the parts of /proc, beside sys, that uid 0 can write
// without any capability.
var rootsSettings = [...]string{"sysrq-trigger", "irq", "bus", "fs", "acpi", "asound", "driver", "scsi", "dynamic_debug", "mtrr", "latency_stats", "timer_stats"}

// mountProc gives the PID namespace its /proc, with kernel settings read-only.
func (l *Layout) mountProc(t tree) {
	t.mount("proc", "/proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
	readOnly := func(t tree, name string) {
		t.bind("mount", name, name, 0)
		t.set(name, unix.MOUNT_ATTR_RDONLY, 0)
	}
	readOnly(t, "/proc/sys")
	if l.uid == 0 {
		for _, name := range rootsSettings {
			readOnly(tree{t.Process, []unix.Errno{unix.ENOENT}}, "/proc/"+name)
		}
	}
}

// mountDev shows the host's /dev, read-only and with no device that opens, and
// then mounts the usual devices over themselves. Terminals are a new instance,
// so the host's others are out of reach.
func (l *Layout) mountDev(t tree, terminal string) {
	if access := l.judge.Access("/dev"); access == plan.Deny || !l.table.IsMountPoint("/dev") {
		t.show("/dev", max(access, plan.Read))
	}
	t.set("/dev", unix.MOUNT_ATTR_RDONLY, 0)
	for _, m := range l.table.Beneath("/dev") {
		// An allow-list hides what else the host has mounted there.
		if name := m.Mountpoint; plan.Parent(name) == "/dev" && l.Access(name) == plan.Deny && l.judge.Access("/dev") == plan.Deny {
			tree{t.Process, []unix.Errno{unix.ENOTDIR}}.mount("tmpfs", name, unix.MS_RDONLY, "mode=0")
		}
	}
	switch {
	case l.privateShm:
		t.mount("tmpfs", shm, unix.MS_NODEV|unix.MS_NOSUID, "mode=1777")
	case l.places[shm].Is(unix.S_IFDIR) && !l.table.IsMountPoint(shm) && l.Access(shm) == plan.Write:
		t.show(shm, plan.Write)
	}
	// A host that lacks one of these lacks it outside too.
	t.tolerated = []unix.Errno{unix.ENOENT}
	t.mount("devpts", pts, unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=0666,mode=0620")
	for _, device := range usualDevices {
		switch {
		case device == ptmx:
			t.bind("mount", pts+"/ptmx", ptmx, 0)
		case device != console:
			t.device(hidden(device), device)
		case terminal != "":
			// ttyname(3) finds the inherited terminal here.
			t.device(hidden(terminal), console)
		}
	}
}

// device mounts a device that opens. Read-only, it still can be written, but
// its mode and owner cannot.
func (t tree) device(source, target string) {
	t.bind("mount the device", source, target, 0)
	t.set(target, unix.MOUNT_ATTR_RDONLY, 0)
}
