package files

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agentsuite-provider/internal/broker/api"
)

// maxLinks is the kernel's bound on symlinks in one look-up.
const maxLinks = 40

type inode struct{ dev, ino uint64 }

func inodeOf(st *unix.Stat_t) inode { return inode{st.Dev, st.Ino} }

type entry struct {
	dir  inode
	name string
}

// guard knows the broker's own files by inode, so no other mount or link of
// them gets past it.
type guard struct {
	// sealed objects, and the entries of sealed directories, are out of reach.
	sealed []inode
	// pinned entries lead to them, and cannot be changed.
	pinned []entry
	// trail holds the path of each pinned entry.
	trail []string
}

// newGuard follows each reserved path as the kernel would.
func newGuard(reserved []string) (g guard, err error) {
	for _, name := range reserved {
		if err := g.follow(name); err != nil {
			return g, fmt.Errorf("cannot locate the broker's own %s: %w", name, err)
		}
	}
	return g, nil
}

func (g *guard) follow(name string) error {
	var st unix.Stat_t
	at, rest := "/", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		if err := unix.Stat(at, &st); err == unix.ENOENT {
			return nil
		} else if err != nil {
			return err
		}
		g.pinned = append(g.pinned, entry{inodeOf(&st), rest[0]})
		next := path.Join(at, rest[0])
		rest, g.trail = rest[1:], append(g.trail, next)
		target, err := os.Readlink(next)
		if err != nil {
			at = next
			continue
		}
		if links++; links > maxLinks {
			return unix.ELOOP
		}
		if rest = append(strings.Split(target, "/"), rest...); path.IsAbs(target) {
			at = "/"
		}
	}
	err := unix.Stat(at, &st)
	if err == unix.ENOENT {
		return nil
	}
	g.sealed = append(g.sealed, inodeOf(&st))
	return err
}

func (g guard) seals(object inode) bool { return slices.Contains(g.sealed, object) }

func (g guard) pins(dir inode, name string) bool { return slices.Contains(g.pinned, entry{dir, name}) }

// CheckReserved refuses a place for the broker's own files that an agent could
// change directly, without asking the broker.
func CheckReserved(reserved []string, agents []uint32) error {
	g, err := newGuard(reserved)
	for _, name := range g.trail {
		var st unix.Stat_t
		if unix.Lstat(name, &st) != nil {
			continue
		}
		if slices.Contains(agents, st.Uid) {
			return fmt.Errorf("an agent owns %q, and so could replace the broker's own files; give it to root, or keep them elsewhere", name)
		}
		exposed := kind(&st) == unix.S_IFREG || kind(&st) == unix.S_IFDIR && st.Mode&unix.S_ISVTX == 0
		if exposed && st.Mode&0o022 != 0 {
			return fmt.Errorf("other users can write %q, and so could replace the broker's own files; chmod go-w it, or keep them elsewhere", name)
		}
	}
	return err
}

func errReserved(name string) error {
	return api.Deny("reserved path", "%q holds the broker's policy, state or sockets, which no root or grant reaches", name)
}
