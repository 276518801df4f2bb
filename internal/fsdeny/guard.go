package fsdeny

import (
	"errors"
	"fmt"
	"sync"

	"agentsuite-provider/internal/walk"

	"golang.org/x/sys/unix"
)

// guardRule is what must stay true of a name in the live tree.
type guardRule uint8

const (
	// granted is the same file, mounted. It is checked once.
	granted guardRule = iota
	// anchored is the same directory, mounted.
	anchored
	// ancestor is the same directory.
	ancestor
	// futureAncestor is anything but a symlink.
	futureAncestor
	// named is anything but a new symlink, or a file that the command can
	// already write another way.
	named
	// sameLink is a symlink with the same target.
	sameLink
	// masked is under its mask, or gone.
	masked
	// absent is absent.
	absent
)

// guard is one name that the host might change under the command.
type guard struct {
	path string
	rule guardRule
	was  place
}

// Change is a change by the host after which the plan no longer holds.
type Change struct {
	Path, What string
}

func (c *Change) Error() string { return c.Path + " " + c.What }

// check looks at the name in the live tree. It returns a *Change, or
// unix.EACCES while the name cannot be seen.
func (g *guard) check(w *Watcher) error {
	now, err := Stat(w.root, hidden(g.path))
	switch err {
	case nil, unix.ENOENT, unix.ENOTDIR:
	case unix.EACCES:
		return err
	default:
		return &Change{g.path, fmt.Sprintf("can no longer be checked (%v)", err)}
	}
	what := ""
	isLink := now.Is(unix.S_IFLNK)
	if isLink {
		if target, _ := Readlink(w.root, hidden(g.path)); target == g.was.target {
			return nil
		}
	}
	switch {
	case g.rule == named && isLink, g.rule == futureAncestor && isLink:
		what = "became a symlink"
	case g.rule == named && now.Exists() && now.ID != g.was.ID:
		what, g.was.Inode = w.vet(g.path), now
	case g.rule == absent && now.Exists():
		what = "was created"
	case g.rule == masked && now.Exists() && !now.MountRoot,
		g.rule == sameLink,
		g.rule == ancestor && now.ID != g.was.ID,
		g.rule <= anchored && (now.ID != g.was.ID || !now.MountRoot):
		what = "was removed or replaced"
	}
	if what != "" {
		return &Change{g.path, what}
	}
	return nil
}

// vet says what is wrong with a file or directory that the host put at a named path.
func (w *Watcher) vet(name string) (what string) {
	if !eachFile(w.root, name, func(file string, inode Inode) bool {
		switch {
		case inode.Links > 1:
			what = "now holds a file with another hard link"
		case w.held != nil && w.held(inode.ID) && hasWriters(file):
			what = "now holds a file that the command has open for writing"
		}
		return what == ""
	}) && what == "" {
		return "became a directory that cannot be checked"
	}
	return what
}

// Find returns the named path at or beneath which a file is now, or might be,
// in the live tree at root.
func (l *Layout) Find(root int, id ID) string {
	for _, p := range l.Protected {
		if p.Kind == kindNamed && !eachFile(root, p.Path, func(_ string, inode Inode) bool { return inode.ID != id }) {
			return p.Path
		}
	}
	return ""
}

// eachFile reports whether every file at or beneath a path of the live tree was
// seen and passed a test.
func eachFile(root int, name string, passes func(file string, inode Inode) bool) bool {
	var mu sync.Mutex
	failed := errors.New("a file failed the test")
	visit := func(file string) (dir bool, err error) {
		inode, err := Stat(unix.AT_FDCWD, file)
		mu.Lock()
		defer mu.Unlock()
		switch {
		case err == unix.ENOENT, err == unix.ENOTDIR:
			return false, nil
		case err == nil && !inode.Is(unix.S_IFDIR) && !passes(file, inode):
			return false, failed
		}
		return inode.Is(unix.S_IFDIR), err
	}
	name = fmt.Sprintf("/proc/self/fd/%d%s", root, name)
	dir, err := visit(name)
	if dir {
		err = walk.Walker{
			Forbidden: func(string) error { return failed },
			Visit:     func(e walk.Entry) (bool, error) { return visit(e.Path()) },
		}.Walk([]string{name})
	}
	return err == nil
}

// hasWriters reports whether a file might be open for writing. A read lease is
// refused exactly then, wherever the descriptor or mapping is hidden.
func hasWriters(name string) bool {
	fd, err := unix.Open(name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err != unix.ENOENT
	}
	defer unix.Close(fd) //nolint:errcheck // only read; closing drops the lease
	_, err = unix.FcntlInt(uintptr(fd), unix.F_SETLEASE, unix.F_RDLCK)
	return err != nil
}
