package files

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agentsuite-provider/internal/broker/api"
)

// MaxEntries bounds a listing and a search for protected files.
const MaxEntries = 50_000

// maxDepth bounds the descriptors that one walk holds.
const maxDepth = 256

func isEnvironment(name string) bool {
	return name == ".env" || strings.HasPrefix(name, ".env.") &&
		!slices.Contains([]string{".env.example", ".env.sample", ".env.template"}, name)
}

// A directory called .env is a Python environment, and holds no secret.
func isEnvironmentFile(name string, st *unix.Stat_t) bool {
	return isEnvironment(name) && kind(st) != unix.S_IFDIR
}

// isProtected judges an entry by its name and, if it exists, its metadata.
func isProtected(name string, st *unix.Stat_t) bool {
	return isEnvironmentFile(name, st) || kind(st) == unix.S_IFREG && st.Nlink > 1
}

// Protected returns the protected files beneath roots, for a job to be denied.
func Protected(roots []string) (found []string, err error) {
	w := walker{visit: func(_ inode, name string, st *unix.Stat_t) error {
		if !isProtected(path.Base(name), st) {
			return nil
		}
		if kind(st) == unix.S_IFLNK {
			if target, err := os.Stat(name); err != nil || !target.Mode().IsRegular() {
				return nil
			}
		}
		found = append(found, name)
		return nil
	}}
	err = w.walkRoots(roots)
	return found, err
}

// SetID returns the set-uid and set-gid files beneath roots.
func SetID(roots []string) (found []string, err error) {
	w := walker{visit: func(_ inode, name string, st *unix.Stat_t) error {
		if kind(st) == unix.S_IFREG && st.Mode&(unix.S_ISUID|unix.S_ISGID) != 0 {
			found = append(found, name)
		}
		return nil
	}}
	err = w.walkRoots(roots)
	return found, err
}

// walker visits trees by descriptor, following no symlink.
type walker struct {
	visit func(dir inode, name string, st *unix.Stat_t) error
	seen  int
}

func (w *walker) walkRoots(roots []string) error {
	for _, root := range roots {
		dir, err := openDirectory(root)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		if err := errors.Join(w.walk(dir, ".", root, 0), dir.Close()); err != nil {
			return err
		}
	}
	return nil
}

// walk visits all beneath the directory base of parent, whose path is name.
func (w *walker) walk(parent *os.File, base, name string, depth int) error {
	if depth > maxDepth {
		return api.Errorf(api.TooLarge, "the search for protected files is more than %d directories deep at %.256q", maxDepth, name)
	}
	dir, self, err := openAt(parent, base, name, unix.O_RDONLY|unix.O_DIRECTORY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	return w.each(dir, func(child string, st *unix.Stat_t) error {
		full := path.Join(name, child)
		if err := w.visit(inodeOf(&self), full, st); err != nil || kind(st) != unix.S_IFDIR {
			return err
		}
		return w.walk(dir, child, full, depth+1)
	})
}

// each gives the entries of one directory.
func (w *walker) each(dir *os.File, visit func(name string, st *unix.Stat_t) error) error {
	for {
		names, err := dir.Readdirnames(256)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if w.seen += len(names); w.seen > MaxEntries {
			return api.Errorf(api.TooLarge, "more than %d entries to look through, at %q; use a smaller directory", MaxEntries, dir.Name())
		}
		for _, name := range names {
			var st unix.Stat_t
			err := unix.Fstatat(int(dir.Fd()), name, &st, unix.AT_SYMLINK_NOFOLLOW)
			if err == unix.ENOENT {
				continue
			}
			if err != nil {
				return pathError("stat", path.Join(dir.Name(), name), err)
			}
			if err := visit(name, &st); err != nil {
				return err
			}
		}
	}
}
