package fsdeny

import (
	"io/fs"
	"path/filepath"
	"slices"

	"agentsuite-provider/internal/plan"
	"agentsuite-provider/internal/refusal"

	"golang.org/x/sys/unix"
)

const (
	shm     = "/dev/shm"
	pts     = "/dev/pts"
	console = "/dev/console"
	ptmx    = "/dev/ptmx"
)

// usualDevices come first in Layout.devices. The last two are not the host's.
var usualDevices = [...]string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", ptmx, console}

// findDevices lists the character devices that the command may open. A folder
// stands for those in it, never for its disks.
func (l *Layout) findDevices(allowed []string) error {
	l.devices = slices.Clone(usualDevices[:])
	for _, name := range allowed {
		way, err := l.resolve(name)
		if err != nil {
			return err
		}
		held := false
		err = filepath.WalkDir(way.path, func(device string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type()&fs.ModeCharDevice != 0 {
				held = true
				if !slices.Contains(l.devices, device) && !plan.Within(device, pts) {
					l.devices = append(l.devices, device)
				}
			}
			return err
		})
		if err != nil {
			return refusal.New(refusal.Path, "--allow-device: "+err.Error(), "name a character device, or a folder of them")
		}
		if !held {
			return refusal.New(refusal.Path, "--allow-device: "+name+" is not a character device and holds none", "raw disks are never allowed")
		}
	}
	return nil
}

// arrangeDevices settles /dev once the verdicts are known.
func (l *Layout) arrangeDevices() error {
	for _, device := range l.devices[len(usualDevices):] {
		if l.restrictedAt(device) {
			return refusal.New(refusal.Path, "--allow-device: "+device+" is under a denied path, and opening it would write there", "allow a device outside the denied paths")
		}
	}
	if p, err := l.at(shm); err != nil || !p.Is(unix.S_IFDIR) {
		return err
	}
	// An allow-list that is silent on /dev/shm would break semaphores.
	access := l.judge.Access(shm)
	for _, c := range l.changes {
		if plan.Within(c.path, shm) && c.access > c.around {
			l.shmGrants = append(l.shmGrants, c.path)
		}
	}
	// A path there that must not be written must not be in a private one either.
	readOnly := slices.ContainsFunc(l.restrictions, func(r restriction) bool {
		return r.origin == stated && r.access == plan.Read && plan.Within(r.path, shm)
	})
	l.privateShm = !l.restrictedAt(shm) && (!readOnly || len(l.shmGrants) > 0) && (access == plan.Deny || access == plan.Read && len(l.shmGrants) == 0)
	// What the host has there is then out of sight, and needs no mount or watch.
	l.changes = slices.DeleteFunc(l.changes, func(c change) bool { return l.inPrivateShm(c.path) })
	l.guards = slices.DeleteFunc(l.guards, func(g guard) bool { return l.inPrivateShm(g.path) })
	return nil
}

func (l *Layout) restrictedAt(name string) bool {
	return slices.ContainsFunc(l.restrictions, func(r restriction) bool { return r.origin != boundary && plan.Within(name, r.path) })
}

// IsDevice reports whether name is one of the devices that the command may open.
func (l *Layout) IsDevice(name string) bool {
	return plan.Within(name, pts) || slices.Contains(l.devices, name)
}

// systemAccess answers for /proc and /dev, which no policy governs.
func (l *Layout) systemAccess(name string) (plan.Access, bool) {
	switch {
	case plan.Within(name, "/proc/sys"):
		return plan.Read, true
	case plan.Within(name, "/proc"), l.inPrivateShm(name):
		return plan.Write, true
	case !plan.Within(name, "/dev"), plan.Within(name, shm):
		return 0, false
	case l.IsDevice(name):
		return plan.Write, true
	}
	return plan.Read, l.table.Of(name) == l.table.Of("/dev")
}

func (l *Layout) inPrivateShm(name string) bool {
	return l.privateShm && plan.Within(name, shm) && !slices.ContainsFunc(l.shmGrants, func(grant string) bool { return plan.Within(name, grant) })
}

// MessageQueues returns where the host's POSIX queues are mounted, if anywhere.
// mq_open bypasses the tree, so Landlock needs a rule on their root.
func (l *Layout) MessageQueues() string {
	for _, m := range l.table.Visible() {
		if m.FSType == "mqueue" && !l.restrictedAt(m.Mountpoint) {
			return m.Mountpoint
		}
	}
	return ""
}
