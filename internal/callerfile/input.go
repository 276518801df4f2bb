package callerfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// Read returns the whole of a file of at most limit bytes. The name "-" is
// standard input. An error does not repeat the name.
func (t *Table) Read(name string, limit int) ([]byte, error) {
	fd, inherited := descriptor(name, unix.Stdin)
	var err error
	if inherited {
		fd, err = t.duplicate(fd)
	} else {
		fd, err = openat(unix.AT_FDCWD, name, unix.O_RDONLY)
	}
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), name)
	defer func() { _ = file.Close() }()
	return t.ReadFile(file, limit)
}

// ReadFile is Read for a file that is already open.
func (t *Table) ReadFile(file *os.File, limit int) ([]byte, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
		return nil, err
	}
	// A stream's size is unknown. Most fit in one pipe buffer.
	source, size := io.LimitReader(file, int64(limit)+1), int64(64<<10)
	if isRegular(&stat) {
		if size = stat.Size; size > int64(limit) {
			return nil, tooLarge(limit)
		}
		if err := t.remember(int(file.Fd()), &stat); err != nil {
			return nil, err
		}
		// From the start, as reopening would, wherever the caller left the offset.
		source = io.NewSectionReader(file, 0, int64(limit)+1)
	}
	data := make([]byte, size+1)
	n, err := io.ReadFull(source, data)
	if err == nil && n <= limit {
		// Grow once: doubling would copy it all again, and untouched pages cost nothing.
		whole := make([]byte, limit+1)
		copy(whole, data)
		data = whole
		var rest int
		rest, err = io.ReadFull(source, data[n:])
		n += rest
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, pathErr.Err
	}
	if n > limit {
		return nil, tooLarge(limit)
	}
	if err != io.EOF && err != io.ErrUnexpectedEOF {
		return nil, err
	}
	return data[:n], nil
}

func tooLarge(limit int) error {
	return fmt.Errorf("it is too large: the limit is %d MiB", limit>>20)
}

// openat stands in for os.OpenFile, which would start the runtime's poller.
func openat(dir int, name string, flags int) (int, error) {
	for {
		fd, err := unix.Openat(dir, name, flags|unix.O_CLOEXEC|unix.O_NOCTTY, 0o644)
		if err != unix.EINTR {
			return fd, err
		}
	}
}
