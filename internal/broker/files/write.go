package files

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"agentsuite-provider/internal/broker/api"
)

// editing keeps a patch from undoing an edit made between its read and its
// write, and a new directory empty until it has its owner.
var editing sync.Mutex

// Write replaces or creates a file.
func (s Scope) Write(r api.Write) (api.Digest, error) {
	editing.Lock()
	defer editing.Unlock()
	return s.put("write", r.Path, bytes.NewReader(r.Content), 0o644, api.MaxContent)
}

// Patch replaces the one occurrence of a text in a file.
func (s Scope) Patch(r api.Patch) (api.Digest, error) {
	editing.Lock()
	defer editing.Unlock()
	content, err := s.read("patch", r.Path)
	if err != nil {
		return api.Digest{}, err
	}
	old := []byte(r.Old)
	at := bytes.Index(content, old)
	switch {
	case at < 0 || len(old) == 0:
		return api.Digest{}, api.Errorf(api.Invalid, "the old text is empty or does not occur in %q", r.Path)
	case bytes.Contains(content[at+1:], old):
		return api.Digest{}, api.Errorf(api.Invalid, "the old text occurs more than once in %q; include more of its surroundings", r.Path)
	}
	patched := io.MultiReader(bytes.NewReader(content[:at]), bytes.NewBufferString(r.New), bytes.NewReader(content[at+len(old):]))
	return s.put("patch", r.Path, patched, 0o644, api.MaxContent)
}

// Copy copies a regular file.
func (s Scope) Copy(r api.Transfer) (api.Digest, error) {
	from, st, err := s.openContent("copy", r.From, api.MaxCopy)
	if err != nil {
		return api.Digest{}, err
	}
	defer func() { _ = from.Close() }()
	return s.put("copy", r.To, from, st.Mode, api.MaxCopy)
}

func (s Scope) put(action, name string, content io.Reader, mode uint32, limit int64) (api.Digest, error) {
	p, err := s.change(action, name, followLink)
	if err != nil {
		return api.Digest{}, err
	}
	defer p.close()
	like := p.stat
	if p.object == nil {
		like = unix.Stat_t{Mode: mode, Uid: p.dirStat.Uid, Gid: p.dirStat.Gid}
	} else if kind(&like) != unix.S_IFREG {
		return api.Digest{}, errIrregular(p.name)
	}
	return p.replace(content, &like, p.object, limit)
}

// replace puts a new file at the place in one durable step, with like's owner
// and permissions, and the ACL of original if there is one. Set-id bits never
// carry over to an agent's content.
func (p *place) replace(content io.Reader, like *unix.Stat_t, original *os.File, limit int64) (digest api.Digest, err error) {
	temporary := ".agentsuite-" + rand.Text()
	if isProtected(p.base, &p.stat) || p.viaEnvironment {
		temporary = ".env" + temporary
	}
	f, _, err := openAt(p.dir, temporary, p.name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL)
	if err != nil {
		return digest, err
	}
	dir := int(p.dir.Fd())
	if digest, err = transfer(f, content, limit); err == nil {
		err = errors.Join(f.Chown(int(like.Uid), int(like.Gid)), copyACL(f, original), f.Chmod(fs.FileMode(like.Mode&0o777)), f.Sync())
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = pathError("replace", p.name, unix.Renameat(dir, temporary, dir, p.base))
	}
	if err != nil {
		_ = unix.Unlinkat(dir, temporary, 0)
		return digest, err
	}
	return digest, p.dir.Sync()
}

// copyACL gives to the very ACL of from, and none of its directory's. The mode
// alone would give the file's group all that the ACL gave to anyone.
func copyACL(to, from *os.File) error {
	if from == nil {
		return nil
	}
	const attribute, maxSize = "system.posix_acl_access", 1 << 16
	acl := make([]byte, maxSize)
	n, err := unix.Getxattr(descriptorPath(from), attribute, acl)
	switch err {
	case nil:
		err = unix.Fsetxattr(int(to.Fd()), attribute, acl[:n], 0)
	case unix.ENODATA, unix.EOPNOTSUPP:
		if err = unix.Fremovexattr(int(to.Fd()), attribute); err == unix.ENODATA || err == unix.EOPNOTSUPP {
			return nil
		}
	}
	return pathError("copy the ACL of", from.Name(), err)
}
