package files

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"agentsuite-provider/internal/broker/api"
	"agentsuite-provider/internal/plan"
)

// Read returns a file's content.
func (s Scope) Read(r api.Path) (api.Content, error) {
	content, err := s.read("read", r.Path)
	return api.Content{Content: content}, err
}

func (s Scope) read(action, name string) ([]byte, error) {
	f, st, err := s.openContent(action, name, api.MaxContent)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	content := bytes.NewBuffer(make([]byte, 0, st.Size))
	_, err = transfer(content, f, api.MaxContent)
	return content.Bytes(), err
}

// Hash returns a file's SHA-256.
func (s Scope) Hash(r api.Path) (api.Digest, error) {
	f, _, err := s.openContent("hash", r.Path, api.MaxCopy)
	if err != nil {
		return api.Digest{}, err
	}
	defer func() { _ = f.Close() }()
	return transfer(io.Discard, f, api.MaxCopy)
}

// Stat returns an entry's metadata; for a symlink, its own.
func (s Scope) Stat(r api.Path) (api.Entry, error) {
	p, err := s.locate("stat", r.Path, plan.Read, keepLink)
	if err != nil {
		return api.Entry{}, err
	}
	defer p.close()
	return describe(path.Base(p.name), &p.stat), p.mustExist()
}

// List returns a directory's entries, sorted by name.
func (s Scope) List(r api.Path) (entries []api.Entry, err error) {
	p, err := s.locate("list", r.Path, plan.Read, followLink)
	if err != nil {
		return nil, err
	}
	defer p.close()
	if err := p.mustExist(); err != nil {
		return nil, err
	}
	dir, _, err := openAt(p.object, ".", p.name, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }()
	err = new(walker).each(dir, func(name string, st *unix.Stat_t) error {
		entries = append(entries, describe(name, st))
		return nil
	})
	slices.SortFunc(entries, func(a, b api.Entry) int { return strings.Compare(a.Name, b.Name) })
	return entries, err
}

func describe(name string, st *unix.Stat_t) api.Entry {
	e := api.Entry{
		Name: name, Type: "other", Size: st.Size, Mode: fmt.Sprintf("%04o", st.Mode&0o7777),
		UID: st.Uid, GID: st.Gid, Modified: time.Unix(st.Mtim.Unix()).UTC(),
	}
	switch kind(st) {
	case unix.S_IFREG:
		e.Type = "file"
	case unix.S_IFDIR:
		e.Type = "directory"
	case unix.S_IFLNK:
		e.Type = "symlink"
	}
	return e
}

func (s Scope) openContent(action, name string, limit int64) (*os.File, unix.Stat_t, error) {
	p, err := s.locate(action, name, plan.Read, followLink)
	if err != nil {
		return nil, unix.Stat_t{}, err
	}
	defer p.close()
	if err := s.usable(p, plan.Read); err != nil {
		return nil, p.stat, err
	}
	f, err := p.reopen(limit)
	return f, p.stat, err
}

// reopen opens the very file that was judged. Opening a device or a FIFO would
// itself have effects, so its type is settled first.
func (p *place) reopen(limit int64) (*os.File, error) {
	if err := p.mustExist(); err != nil {
		return nil, err
	}
	if kind(&p.stat) != unix.S_IFREG {
		return nil, errIrregular(p.name)
	}
	if p.stat.Size > limit {
		return nil, errTooLarge(limit)
	}
	fd, err := unix.Open(descriptorPath(p.object), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, pathError("open", p.name, err)
	}
	return os.NewFile(uintptr(fd), p.name), nil
}

// transfer copies a stream that must end within limit bytes.
func transfer(to io.Writer, from io.Reader, limit int64) (api.Digest, error) {
	hash := sha256.New()
	n, err := io.Copy(io.MultiWriter(to, hash), io.LimitReader(from, limit+1))
	if err == nil && n > limit {
		err = errTooLarge(limit)
	}
	return api.Digest{SHA256: hex.EncodeToString(hash.Sum(nil)), Size: n}, err
}

func errTooLarge(limit int64) error {
	return api.Errorf(api.TooLarge, "the file is larger than the limit of %d MiB", limit>>20)
}

func errIrregular(name string) error {
	return api.Errorf(api.Invalid, "%q is not a regular file", name)
}
