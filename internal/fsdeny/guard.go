package fsdeny

import (
	"fmt"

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
		what, g.was.Inode = w.vet(g.path, now), now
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
func (w *Watcher) vet(name string, inode Inode) string {
	file := func(name string, inode Inode) string {
		switch {
		case inode.Links > 1:
			return "became a file with another hard link"
		case w.Held != nil && w.Held(inode.ID) && hasWriters(name):
			return "became a file that the command holds open"
		}
		return ""
	}
	name = fmt.Sprintf("/proc/self/fd/%d%s", w.root, name)
	if !inode.Is(unix.S_IFDIR) {
		return file(name, inode)
	}
	err := walk.Walker{
		Forbidden: func(dir string) error { return &Change{What: "became a directory that cannot be checked"} },
		Visit: func(e walk.Entry) (bool, error) {
			if inode, err := Stat(unix.AT_FDCWD, e.Path()); err == nil && !inode.Is(unix.S_IFDIR) && file(e.Path(), inode) != "" {
				return false, &Change{What: "became a directory with a file that the command can reach another way"}
			}
			return true, nil
		},
	}.Walk([]string{name})
	if change, ok := err.(*Change); ok {
		return change.What
	} else if err != nil {
		return "became a directory that cannot be checked"
	}
	return ""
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
