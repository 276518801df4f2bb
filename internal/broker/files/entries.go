package files

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"os/user"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"agentsuite-provider/internal/broker/api"
	"agentsuite-provider/internal/plan"
)

// Mkdir creates a directory and those above it, an absent root included.
func (s Scope) Mkdir(r api.Path) (api.None, error) {
	name, root, err := s.authorize("mkdir", r.Path, plan.Write)
	if err != nil {
		return api.None{}, err
	}
	guard, err := newGuard(s.Reserved)
	if err != nil {
		return api.None{}, err
	}
	editing.Lock()
	defer editing.Unlock()
	return api.None{}, s.mkdirAll(name, root, guard)
}

func (s Scope) mkdirAll(name, root string, guard guard) error {
	// At and above the root, each parent serves as a root for one step, so no
	// symlink is followed there.
	p, inside := &place{root: root, guard: guard}, name != root && plan.Within(name, root)
	if !inside {
		p.root = plan.Parent(name)
	}
	defer p.close()
	err := p.open(name)
	if errors.Is(err, fs.ErrNotExist) && name != "/" {
		if err = s.mkdirAll(plan.Parent(name), root, guard); err == nil {
			err = p.open(name)
		}
	}
	if err != nil || kind(&p.stat) == unix.S_IFDIR {
		return err
	}
	if guard.pins(inodeOf(&p.dirStat), p.base) {
		return errReserved(p.name)
	}
	// A job may have made it meanwhile; the open below tells.
	if err := unix.Mkdirat(int(p.dir.Fd()), p.base, 0o755); err != nil && (err != unix.EEXIST || p.object != nil) {
		return pathError("mkdir", p.name, err)
	}
	made, st, err := openAt(p.dir, p.base, p.name, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	// A job may have renamed another of root's directories to this name.
	if _, readErr := made.Readdirnames(1); readErr == io.EOF && int(st.Uid) == os.Geteuid() {
		err = made.Chown(int(p.dirStat.Uid), int(p.dirStat.Gid))
	}
	return errors.Join(err, made.Close(), p.dir.Sync())
}

// Remove removes a file, a symlink, an empty directory or a tree.
func (s Scope) Remove(r api.Remove) (api.None, error) {
	action := "remove"
	if r.Recursive {
		action = "remove_recursive"
	}
	p, err := s.change(action, r.Path, keepLink)
	if err != nil {
		return api.None{}, err
	}
	defer p.close()
	if err := p.mustExist(); err != nil {
		return api.None{}, err
	}
	parent, err := os.OpenRoot(descriptorPath(p.dir))
	if err != nil {
		return api.None{}, err
	}
	defer func() { _ = parent.Close() }()
	if !r.Recursive {
		err = parent.Remove(p.base)
	} else if err = s.treeChangeable(p, isEnvironmentFile); err == nil {
		err = parent.RemoveAll(p.base)
	}
	return api.None{}, errors.Join(err, p.dir.Sync())
}

// treeChangeable looks beneath a directory that is about to move or go. A
// grant names a path, so a protected file that moved could land under one.
func (s Scope) treeChangeable(p *place, needsGrant func(string, *unix.Stat_t) bool) error {
	if kind(&p.stat) != unix.S_IFDIR {
		return nil
	}
	w := walker{visit: func(dir inode, name string, st *unix.Stat_t) error {
		switch base := path.Base(name); {
		case p.guard.seals(inodeOf(st)) || p.guard.pins(dir, base):
			return errReserved(name)
		case needsGrant(base, st):
			return s.Authority.Protected(name, plan.Write)
		}
		return nil
	}}
	return w.walk(p.object, ".", p.name, 0)
}

// Move renames an entry, and never replaces one.
func (s Scope) Move(r api.Transfer) (api.None, error) {
	from, err := s.change("move", r.From, keepLink)
	if err != nil {
		return api.None{}, err
	}
	defer from.close()
	to, err := s.locate("move", r.To, plan.Write, keepLink)
	if err != nil {
		return api.None{}, err
	}
	defer to.close()
	return api.None{}, s.move(from, to)
}

func (s Scope) move(from, to *place) error {
	if err := from.mustExist(); err != nil {
		return err
	}
	if to.object != nil {
		return pathError("move to", to.name, unix.EEXIST)
	}
	to.stat.Mode = from.stat.Mode
	if err := s.changeable(to); err != nil {
		return err
	}
	// A file that cannot be read where it is must not become readable by moving.
	if _, err := s.Authority.Root(to.name, plan.Read); err == nil || from.root != to.root {
		if _, err := s.Authority.Root(from.name, plan.Read); err != nil {
			return err
		}
	}
	if err := s.treeChangeable(from, isProtected); err != nil {
		return err
	}
	err := unix.Renameat2(int(from.dir.Fd()), from.base, int(to.dir.Fd()), to.base, unix.RENAME_NOREPLACE)
	if err == unix.EXDEV && kind(&from.stat) == unix.S_IFREG {
		err = moveAcross(from, to)
	}
	return errors.Join(pathError("move", from.name, err), from.dir.Sync(), to.dir.Sync())
}

func moveAcross(from, to *place) error {
	f, err := from.reopen(api.MaxCopy)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	if _, err := to.replace(f, &from.stat, from.object, api.MaxCopy); err != nil {
		return err
	}
	return unix.Unlinkat(int(from.dir.Fd()), from.base, 0)
}

// Chmod sets permissions, without set-id bits.
func (s Scope) Chmod(r api.Chmod) (api.None, error) {
	return s.setMetadata("chmod", r.Path, func(object string) error {
		mode, err := strconv.ParseUint(r.Mode, 8, 9)
		if err != nil {
			return api.Errorf(api.Invalid, "mode %.16q is not an octal number from 0 to 777", r.Mode)
		}
		return unix.Chmod(object, uint32(mode))
	})
}

// Chown sets the owner and, if given, the group.
func (s Scope) Chown(r api.Chown) (api.None, error) {
	return s.setMetadata("chown", r.Path, func(object string) error {
		owner, group, hasGroup := strings.Cut(r.Owner, ":")
		if account, err := user.Lookup(owner); err == nil {
			owner = account.Uid
		}
		if account, err := user.LookupGroup(group); err == nil {
			group = account.Gid
		}
		uid, uidErr := strconv.ParseUint(owner, 10, 31)
		gid, gidErr := strconv.ParseUint(group, 10, 31)
		if uidErr != nil || hasGroup && gidErr != nil {
			return api.Errorf(api.Invalid, "%.64q is not a known USER[:GROUP]", r.Owner)
		}
		if !hasGroup {
			return unix.Chown(object, int(uid), -1)
		}
		return unix.Chown(object, int(uid), int(gid))
	})
}

func (s Scope) setMetadata(action, name string, set func(object string) error) (api.None, error) {
	p, err := s.change(action, name, followLink)
	if err != nil {
		return api.None{}, err
	}
	defer p.close()
	if err := p.mustExist(); err != nil {
		return api.None{}, err
	}
	if k := kind(&p.stat); k != unix.S_IFREG && k != unix.S_IFDIR {
		return api.None{}, errIrregular(p.name)
	}
	return api.None{}, pathError(action, p.name, set(descriptorPath(p.object)))
}
