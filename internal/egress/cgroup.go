// Package egress confines a command's outbound IP traffic with eBPF programs
// on a cgroup of its own.
//
//	group, err := egress.NewCgroup()
//	// Start the first process in group.FD(), and hold it back.
//	err = group.Filter(endpoints, nil)
//	// Let the command run, and wait for it.
//	err = group.Close()
//
// The kernel judges a socket by the cgroup of its creator. The caller must
// therefore hand the command no IP socket, and keep it from leaving the cgroup.
package egress

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"agentsuite-provider/internal/refusal"
)

const (
	// namePrefix marks the cgroups that a launch may sweep. Its number is the
	// version of the rule that says which of them are in use: the owner holds a
	// flock on the directory, which the kernel drops however the owner ends.
	namePrefix = "agentsuite-run-v1-"
	// mode lets the command read its cgroup's files, but lets no other user
	// open the directory and take its lock.
	mode          = 0o711
	claimAttempts = 100
	exitPatience  = 10 * time.Second
)

// Cgroup is the cgroup of one run. Its methods may be called concurrently.
type Cgroup struct {
	path string
	fd   int
	id   uint64

	mu     sync.Mutex
	closed bool
	watch  *watch
}

// NewCgroup makes an empty cgroup beneath the caller's own, after removing
// those that killed runs left there.
func NewCgroup() (*Cgroup, error) {
	// Filter comes next, and reports any error.
	go func() { _, _ = compiled() }()
	parent, err := OpenOwnCgroup()
	if err != nil {
		return nil, err
	}
	defer func() { _ = parent.Close() }()
	return newBeneath(parent)
}

func newBeneath(parent *os.File) (*Cgroup, error) {
	if err := sweep(parent); err != nil {
		return nil, cgroupRefusal("list", parent.Name(), err)
	}
	// Another launch's sweep can take a directory between its creation and its
	// lock. A lock on the parent would prevent that, but any user could hold it.
	for range claimAttempts {
		group, err := claim(parent)
		if group != nil || err != nil {
			return group, err
		}
	}
	return nil, refusal.New(refusal.Cgroup,
		fmt.Sprintf("another process keeps locking or removing new cgroups in %q", parent.Name()),
		"stop that process, or start from another cgroup")
}

// claim returns nil and no error if a sweep came first.
func claim(parent *os.File) (*Cgroup, error) {
	at, name := int(parent.Fd()), namePrefix+strconv.FormatUint(rand.Uint64(), 16)
	if err := unix.Mkdirat(at, name, mode); err != nil {
		return nil, cgroupRefusal("create a cgroup in", parent.Name(), err)
	}
	var stat unix.Stat_t
	fd, err := lock(at, name)
	if err == nil {
		// The first call also shows that the name outlasted the wait for its lock.
		if err = unix.Fstatat(at, name, &stat, 0); err == nil && stat.Mode&0o777 != mode {
			err = unix.Fchmod(fd, mode)
		}
		if err == nil {
			return &Cgroup{path: filepath.Join(parent.Name(), name), fd: fd, id: stat.Ino}, nil
		}
		_ = unix.Close(fd)
	}
	_ = unix.Unlinkat(at, name, unix.AT_REMOVEDIR)
	if err == unix.ENOENT || err == unix.ENODEV || err == unix.EWOULDBLOCK {
		return nil, nil
	}
	return nil, cgroupRefusal("open a new cgroup in", parent.Name(), err)
}

// lock opens a cgroup as its only owner.
func lock(parent int, name string) (int, error) {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	if err := unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// sweep removes cgroups without an owner. The kernel refuses while one still
// has processes, so those keep their filter until a later launch.
func sweep(parent *os.File) error {
	names, err := parent.Readdirnames(0)
	at := int(parent.Fd())
	for _, name := range names {
		if !strings.HasPrefix(name, namePrefix) {
			continue
		}
		if fd, err := lock(at, name); err == nil {
			_ = unix.Unlinkat(at, name, unix.AT_REMOVEDIR)
			_ = unix.Close(fd)
		}
	}
	return err
}

// FD is the cgroup's directory, for CLONE_INTO_CGROUP. It is valid until Close.
func (c *Cgroup) FD() int { return c.fd }

// ID is the kernel's number for the cgroup.
func (c *Cgroup) ID() uint64 { return c.id }

// Close waits for the cgroup's processes to end, removes it and its filter, and
// delivers the remaining denials. A cgroup whose processes stay keeps its filter.
func (c *Cgroup) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil
	}
	c.closed = true
	err := c.remove()
	if c.watch != nil {
		err = errors.Join(err, c.watch.stop())
	}
	return errors.Join(err, unix.Close(c.fd))
}

// remove retries, because the kernel delays notices on cgroup.events by up to 10 ms.
func (c *Cgroup) remove() error {
	start := time.Now()
	for {
		err := unix.Rmdir(c.path)
		if err == nil || err == unix.ENOENT {
			return nil
		}
		waited := time.Since(start)
		if err != unix.EBUSY || waited > exitPatience {
			return refusal.New(refusal.Cgroup, fmt.Sprintf("cannot remove the cgroup %q: %v", c.path, err),
				"it stays filtered, and a later launch removes it once it is empty")
		}
		time.Sleep(50*time.Microsecond + waited/8)
	}
}

func cgroupRefusal(action, path string, err error) error {
	remedy := "start as root, or from a cgroup delegated to this user (systemd: Delegate=yes)"
	switch {
	case errors.Is(err, unix.EROFS):
		remedy = "mount cgroup2 writable (systemd: ProtectControlGroups=no)"
	case errors.Is(err, unix.EAGAIN):
		remedy = "raise cgroup.max.descendants and cgroup.max.depth there and above"
	case errors.Is(err, unix.EMFILE):
		remedy = "raise the limit on open files"
	}
	return refusal.New(refusal.Cgroup, fmt.Sprintf("cannot %s %q: %v", action, path, err), remedy)
}
