// Package walk visits directory trees in parallel, never following a symlink.
package walk

import (
	"bytes"
	"encoding/binary"
	"io/fs"
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Entry is one name in a directory. It is valid only during the visit.
type Entry struct {
	// Dir is the directory's path.
	Dir string
	// Type is a DT_ constant.
	Type uint8
	// Ino is the inode number that the directory records.
	Ino   uint64
	dirFD int
	// name ends in NUL, and lies in the walker's buffer.
	name []byte
}

// Name returns the entry's name, which must not be kept.
func (e Entry) Name() string { return unsafe.String(&e.name[0], len(e.name)-1) }

// Path returns the entry's path.
func (e Entry) Path() string {
	if e.Dir == "/" {
		return "/" + e.Name()
	}
	return e.Dir + "/" + e.Name()
}

// Stat is lstat without the copy of the name, which would be a tenth of a walk.
func (e Entry) Stat(st *unix.Stat_t) error {
	_, _, errno := unix.RawSyscall6(unix.SYS_NEWFSTATAT, uintptr(e.dirFD), uintptr(unsafe.Pointer(&e.name[0])),
		uintptr(unsafe.Pointer(st)), unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT, 0, 0)
	if errno != 0 {
		return errno
	}
	return nil
}

// Walker says what to do in a walk. Its functions run on several goroutines.
type Walker struct {
	// Visit is called for each entry, and says whether to enter a directory.
	Visit func(Entry) (enter bool, err error)
	// Forbidden is called for a directory that may not be listed or searched.
	Forbidden func(dir string) error
}

// bufferSize is large enough for Go to allocate it on the heap.
const bufferSize = 128 << 10

// soloEntries is how much the caller does alone: waking a thread costs more
// than walking a small tree.
const soloEntries = 256

type job struct {
	Walker
	mu      sync.Mutex
	wake    sync.Cond
	pending []string
	busy    int
	err     error
	seen    atomic.Int64
	helpers sync.Once
}

// Walk visits all beneath the roots, until the first error. What vanishes
// meanwhile is passed over.
func (w Walker) Walk(roots []string) error {
	j := &job{Walker: w, pending: append([]string(nil), roots...)}
	j.wake.L = &j.mu
	j.work()
	return j.err
}

func (j *job) work() {
	// On the stack it would be cleared, and make the stack grow twice.
	buffer := make([]byte, bufferSize)
	j.mu.Lock()
	defer j.mu.Unlock()
	for {
		for j.busy > 0 && (len(j.pending) == 0 || j.err != nil) {
			j.wake.Wait()
		}
		if len(j.pending) == 0 || j.err != nil {
			return
		}
		last := len(j.pending) - 1
		dir := j.pending[last]
		j.pending = j.pending[:last]
		j.busy++
		j.mu.Unlock()
		below, err := j.list(dir, buffer)
		switch err {
		case nil, unix.ENOENT, unix.ENOTDIR, unix.ELOOP:
			err = nil
		case unix.EACCES:
			err = j.Forbidden(dir)
		default:
			if errno, ok := err.(unix.Errno); ok {
				err = &fs.PathError{Op: "search", Path: dir, Err: errno}
			}
		}
		j.mu.Lock()
		j.busy--
		j.pending = append(j.pending, below...)
		if j.err == nil {
			j.err = err
		}
		j.wake.Broadcast()
	}
}

func (j *job) list(dir string, buffer []byte) (below []string, err error) {
	fd, err := openDir(dir)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd) //nolint:errcheck // only read
	for {
		n, err := unix.Getdents(fd, buffer)
		if n <= 0 {
			return below, err
		}
		count := int64(0)
		for rest := buffer[:n]; len(rest) > 0; count++ {
			// struct linux_dirent64: inode, offset, length, type, name.
			size := binary.NativeEndian.Uint16(rest[16:])
			name := rest[19:size]
			entry := Entry{dir, rest[18], binary.NativeEndian.Uint64(rest), fd, name[:bytes.IndexByte(name, 0)+1]}
			rest = rest[size:]
			if entry.Name() == "." || entry.Name() == ".." {
				continue
			}
			enter, err := j.visit(&entry)
			if err != nil && err != unix.ENOENT {
				return nil, err
			}
			if enter && entry.Type == unix.DT_DIR {
				below = append(below, entry.Path())
			}
		}
		if j.seen.Add(count) > soloEntries {
			j.helpers.Do(func() {
				for range min(runtime.GOMAXPROCS(0), 8) - 1 {
					go j.work()
				}
			})
		}
	}
}

func (j *job) visit(entry *Entry) (bool, error) {
	if entry.Type == unix.DT_UNKNOWN {
		var st unix.Stat_t
		if err := entry.Stat(&st); err != nil {
			return false, err
		}
		entry.Type = uint8(st.Mode >> 12)
	}
	return j.Visit(*entry)
}

// openDir opens a directory, in stages if its path is longer than PATH_MAX.
func openDir(dir string) (int, error) {
	const flags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	if len(dir) < unix.PathMax {
		return unix.Open(dir, flags, 0)
	}
	cut := len(dir) - unix.PathMax/2
	cut += bytes.IndexByte([]byte(dir[cut:]), '/')
	above, err := openDir(dir[:cut])
	if err != nil {
		return -1, err
	}
	defer unix.Close(above) //nolint:errcheck // only read
	return unix.Openat(above, dir[cut+1:], flags, 0)
}
