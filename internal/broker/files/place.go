// Package files performs an agent's file operations inside its roots.
//
// The agent may rename things while an operation runs. So a path is resolved
// once, to descriptors, and everything is judged and done on those.
package files

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"agentsuite-provider/internal/broker/api"
	"agentsuite-provider/internal/broker/authority"
	"agentsuite-provider/internal/broker/policy"
	"agentsuite-provider/internal/plan"
)

// Scope is where one agent may act.
type Scope struct {
	Authority authority.Authority
	// Reserved are the absolute paths of the broker's own files.
	Reserved []string
}

// place is a directory entry inside a root. It owns both descriptors.
type place struct {
	// name is the real path, and base its entry in dir.
	name, base string
	dir        *os.File
	dirStat    unix.Stat_t
	// object locates what the entry holds; it is nil, and stat zero, if nothing.
	object *os.File
	stat   unix.Stat_t
	root   string
	guard  guard
	// viaEnvironment is true if a symlink with a protected name led here.
	viaEnvironment bool
}

func (p *place) close() {
	_ = p.dir.Close()
	_ = p.object.Close()
}

// How locate treats a symlink at the end of a path.
const (
	followLink = true
	keepLink   = false
)

// locate authorizes an action on a path and resolves it.
func (s Scope) locate(action, requested string, access plan.Access, follow bool) (*place, error) {
	name, root, err := s.authorize(action, requested, access)
	if err != nil {
		return nil, err
	}
	guard, err := newGuard(s.Reserved)
	if err != nil {
		return nil, err
	}
	viaEnvironment := false
	for range maxLinks {
		p := &place{root: root, guard: guard, viaEnvironment: viaEnvironment}
		if err := p.open(name); err != nil {
			p.close()
			return nil, err
		}
		if !follow || kind(&p.stat) != unix.S_IFLNK {
			return p, nil
		}
		target := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(int(p.object.Fd()), "", target)
		p.close()
		if err != nil {
			return nil, pathError("readlink", p.name, err)
		}
		if name = path.Clean(string(target[:n])); !path.IsAbs(name) {
			name = path.Join(plan.Parent(p.name), name)
		}
		if !plan.Within(name, root) {
			return nil, errEscapes(requested, root)
		}
		viaEnvironment = viaEnvironment || isEnvironment(p.base)
	}
	return nil, pathError("open", requested, unix.ELOOP)
}

func (s Scope) authorize(action, requested string, access plan.Access) (name, root string, err error) {
	if err := s.Authority.FileAction(action); err != nil {
		return "", "", err
	}
	if name, err = policy.CleanPath(requested); err != nil {
		return "", "", api.Errorf(api.Invalid, "cannot use %.256q: %v", requested, err)
	}
	root, err = s.Authority.Root(name, access)
	return name, root, err
}

func (p *place) open(name string) error {
	root, err := openRoot(p.root)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	inside := path.Clean("./" + strings.TrimPrefix(name, p.root))
	p.base = path.Base(inside)
	if p.dir, err = root.OpenFile(path.Dir(inside), os.O_RDONLY|unix.O_DIRECTORY, 0); err != nil {
		// os.Root's own refusal is the only error here that is no errno.
		errno, ok := errors.AsType[syscall.Errno](err)
		if !ok {
			return errEscapes(name, p.root)
		}
		return pathError("open", plan.Parent(name), errno)
	}
	dirName, err := os.Readlink(descriptorPath(p.dir))
	if err != nil {
		return err
	}
	p.name = path.Join(dirName, p.base)
	var filesystem unix.Statfs_t
	if err := errors.Join(unix.Fstat(int(p.dir.Fd()), &p.dirStat), unix.Fstatfs(int(p.dir.Fd()), &filesystem)); err != nil {
		return pathError("stat", dirName, err)
	}
	if filesystem.Type == unix.PROC_SUPER_MAGIC {
		return api.Deny("reserved path", "%q is in procfs, which would show the broker's own memory and files", p.name)
	}
	if p.object, p.stat, err = openAt(p.dir, p.base, p.name, unix.O_PATH); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if p.guard.seals(inodeOf(&p.dirStat)) || p.guard.seals(inodeOf(&p.stat)) {
		return errReserved(p.name)
	}
	return nil
}

func errEscapes(name, root string) error {
	return api.Deny("filesystem", "root %q cannot be left through a symlink, as %q would", root, name)
}

// usable allows access to the place's contents, if it is a protected file.
func (s Scope) usable(p *place, access plan.Access) error {
	if isProtected(p.base, &p.stat) || p.viaEnvironment && kind(&p.stat) != unix.S_IFDIR {
		return s.Authority.Protected(p.name, access)
	}
	return nil
}

// changeable allows replacing, moving or removing the entry, or changing its metadata.
func (s Scope) changeable(p *place) error {
	if p.guard.pins(inodeOf(&p.dirStat), p.base) {
		return errReserved(p.name)
	}
	roots := slices.Concat(s.Authority.Roots(plan.Read), s.Authority.Roots(plan.Write), []string{p.root})
	if p.base == "." || slices.ContainsFunc(roots, func(root string) bool { return plan.Within(root, p.name) }) {
		return api.Deny("filesystem", "roots cannot themselves be changed, and %q is or holds one", p.name)
	}
	return s.usable(p, plan.Write)
}

// change locates an entry that an action will change.
func (s Scope) change(action, requested string, follow bool) (*place, error) {
	p, err := s.locate(action, requested, plan.Write, follow)
	if err != nil {
		return nil, err
	}
	if err := s.changeable(p); err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

func (p *place) mustExist() error {
	if p.object == nil {
		return pathError("open", p.name, unix.ENOENT)
	}
	return nil
}
