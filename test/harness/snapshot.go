package harness

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// Entry is all that a write can change about one file. The access time is left
// out, since reading sets it; setting it on purpose changes Changed.
type Entry struct {
	Mode, UID, GID    uint32
	Links, Inode      uint64
	Modified, Changed unix.Timespec
	// Content is a regular file's SHA-256, or a symlink's target.
	Content string
	Xattrs  string
	Flags   uint32
}

// Tree is the state of some paths and all beneath them. An absent path has no entry.
type Tree struct {
	roots   []string
	Entries map[string]Entry
}

// Snapshot reads the trees at roots from outside any sandbox, following no symlink.
func Snapshot(t testing.TB, roots ...string) Tree {
	t.Helper()
	tree := Tree{roots, map[string]Entry{}}
	for _, root := range roots {
		Check(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
			if path == root && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR)) {
				return nil
			}
			if err == nil {
				tree.Entries[path], err = readEntry(path)
			}
			return err
		}))
	}
	return tree
}

// Changes lists how the paths now differ from the snapshot.
func (before Tree) Changes(t testing.TB) []string {
	t.Helper()
	return before.Diff(Snapshot(t, before.roots...))
}

// Unchanged fails the test if anything differs from the snapshot.
func (before Tree) Unchanged(t testing.TB) {
	t.Helper()
	if changes := before.Changes(t); len(changes) > 0 {
		t.Errorf("protected files changed:\n%s", strings.Join(changes, "\n"))
	}
}

// Diff lists the entries that differ.
func (before Tree) Diff(after Tree) []string {
	var changes []string
	for path, old := range before.Entries {
		if now, ok := after.Entries[path]; !ok {
			changes = append(changes, path+": removed")
		} else if now != old {
			changes = append(changes, fmt.Sprintf("%s: %+v became %+v", path, old, now))
		}
	}
	for path := range maps.Keys(after.Entries) {
		if _, ok := before.Entries[path]; !ok {
			changes = append(changes, path+": created")
		}
	}
	slices.Sort(changes)
	return changes
}

func readEntry(path string) (Entry, error) {
	var st unix.Stat_t
	if err := unix.Lstat(path, &st); err != nil {
		return Entry{}, fmt.Errorf("lstat %s: %w", path, err)
	}
	entry := Entry{
		Mode: st.Mode, UID: st.Uid, GID: st.Gid, Inode: st.Ino, Modified: st.Mtim, Changed: st.Ctim,
		Links:  uint64(st.Nlink), // Narrower on arm64.
		Xattrs: readXattrs(path),
	}
	var err error
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFLNK:
		entry.Content, err = os.Readlink(path)
	case unix.S_IFREG:
		var content []byte
		content, err = os.ReadFile(path)
		entry.Content = fmt.Sprintf("%x", sha256.Sum256(content))
		entry.Flags = readFlags(path)
	case unix.S_IFDIR:
		entry.Flags = readFlags(path)
	}
	return entry, err
}

// readXattrs is empty on a filesystem that has none.
func readXattrs(path string) string {
	buffer := make([]byte, 4096)
	n, _ := unix.Llistxattr(path, buffer)
	var pairs []string
	for name := range strings.FieldsFuncSeq(string(buffer[:max(n, 0)]), func(r rune) bool { return r == 0 }) {
		n, _ := unix.Lgetxattr(path, name, buffer)
		pairs = append(pairs, fmt.Sprintf("%s=%q", name, buffer[:max(n, 0)]))
	}
	slices.Sort(pairs)
	return strings.Join(pairs, ",")
}

// readFlags is zero on a filesystem that has no inode flags.
func readFlags(path string) uint32 {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	flags, _ := unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS)
	_ = unix.Close(fd) // Nothing was written.
	return flags
}
