package suite

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"agentsuite-provider/internal/callerfile"
	"agentsuite-provider/internal/policy"
)

type artifact struct {
	files *callerfile.Table
	dir   string
	// current is the file last read, and so the one that a fault is in.
	current string
}

// follow returns the bytes of a reference once their size and digest match it.
func (a *artifact) follow(ref reference) ([]byte, error) {
	if !fs.ValidPath(ref.Path) || strings.Contains(ref.Path, `\`) {
		return nil, &policy.Error{Problem: fmt.Sprintf("the path %.200q is not clean and relative", ref.Path), Fix: rebuild}
	}
	data, err := a.read(ref.Path)
	if err != nil {
		return nil, err
	}
	if int64(len(data)) != ref.Descriptor.Size {
		return nil, &policy.Error{Problem: fmt.Sprintf("its size is %d, but its descriptor says %d", len(data), ref.Descriptor.Size), Fix: rebuild, Tampered: true}
	}
	if digest := fmt.Sprintf("sha256:%x", sha256.Sum256(data)); digest != ref.Descriptor.Digest {
		return nil, &policy.Error{Problem: fmt.Sprintf("its digest is %s, but its descriptor says %.200q", digest, ref.Descriptor.Digest), Fix: rebuild, Tampered: true}
	}
	return data, nil
}

func (a *artifact) read(name string) ([]byte, error) {
	a.current = name
	data, err := a.readRegular(name)
	if err == nil {
		return data, nil
	}
	fix := rebuild
	if name == rootManifest {
		fix = "name the directory of an extracted artifact (an OCI layout is not read)"
	}
	return nil, &policy.Error{Problem: "cannot read it: " + err.Error(), Fix: fix}
}

func (a *artifact) readRegular(name string) ([]byte, error) {
	root, err := unix.Open(a.dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = unix.Close(root) }()
	fd, err := unix.Openat2(root, name, &unix.OpenHow{
		Flags:   unix.O_RDONLY | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
	})
	if err == unix.ELOOP {
		return nil, errors.New("it is, or lies behind, a symlink")
	} else if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), name)
	defer func() { _ = file.Close() }()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	return a.files.ReadFile(file, policy.MaxPolicyBytes)
}
