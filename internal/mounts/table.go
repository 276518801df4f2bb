// Package mounts answers questions about a mount table without touching any
// mount, so a stalled filesystem delays nothing.
package mounts

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"agentsuite-provider/internal/plan"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// Mount is one line of mountinfo.
type Mount = mountinfo.Info

type place struct {
	parent int
	path   string
}

type device struct{ major, minor int }

// Table is the mounts that paths can reach.
type Table struct {
	root    *Mount
	at      map[place]*Mount
	visible []*Mount
	byDev   map[device][]*Mount
	// under lists, for each directory, the visible mounts strictly beneath it.
	under map[string][]*Mount
}

// Of returns the mount table of a process, given its name in /proc.
func Of(process string) (*Table, error) {
	// os.Open would start the runtime's poller for this one file.
	fd, err := unix.Open("/proc/"+process+"/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open the mount table in /proc: %w", err)
	}
	file := os.NewFile(uintptr(fd), "mountinfo")
	defer file.Close() //nolint:errcheck // only read
	return Read(file)
}

// Read parses a mountinfo file.
func Read(r io.Reader) (*Table, error) {
	all, err := mountinfo.GetMountsFromReader(r, nil)
	if err != nil {
		return nil, fmt.Errorf("read the mount table: %w", err)
	}
	t := &Table{at: make(map[place]*Mount, len(all)), byDev: map[device][]*Mount{}, under: map[string][]*Mount{}}
	roots := map[int]bool{}
	for _, m := range all {
		t.at[place{m.Parent, m.Mountpoint}] = m
		if m.Mountpoint == "/" {
			roots[m.ID] = true
		}
	}
	for _, m := range all {
		if m.Mountpoint == "/" && (!roots[m.Parent] || m.Parent == m.ID) {
			t.root = m
		}
	}
	if t.root == nil {
		return nil, errors.New("the root directory is not a mount point")
	}
	for _, m := range all {
		if t.Of(m.Mountpoint) != m {
			continue
		}
		t.visible = append(t.visible, m)
		t.byDev[deviceOf(m)] = append(t.byDev[deviceOf(m)], m)
		for dir := m.Mountpoint; dir != "/"; {
			dir = plan.Parent(dir)
			t.under[dir] = append(t.under[dir], m)
		}
	}
	return t, nil
}

func deviceOf(m *Mount) device { return device{m.Major, m.Minor} }

// SameFilesystem reports whether two mounts share a superblock. On btrfs and
// overlayfs st_dev cannot tell.
func SameFilesystem(a, b *Mount) bool { return deviceOf(a) == deviceOf(b) }

// Of returns the mount that a symlink-free path leads to.
func (t *Table) Of(name string) *Mount {
	m := t.root
	for end := 2; end <= len(name); end++ {
		if end < len(name) && name[end] != '/' {
			continue
		}
		for next := t.at[place{m.ID, name[:end]}]; next != nil; next = t.at[place{m.ID, name[:end]}] {
			m = next
		}
	}
	return m
}

// IsMountPoint reports whether a mount is visible at name.
func (t *Table) IsMountPoint(name string) bool { return t.Of(name).Mountpoint == name }

// Visible returns the mounts that no other covers.
func (t *Table) Visible() []*Mount { return t.visible }

// Beneath returns the visible mounts strictly beneath dir.
func (t *Table) Beneath(dir string) []*Mount { return t.under[dir] }

// Siblings returns the visible mounts of m's filesystem, m included.
func (t *Table) Siblings(m *Mount) []*Mount { return t.byDev[deviceOf(m)] }

// Aliases returns the other paths that show name or a part of it, where that
// is on name's own filesystem.
func (t *Table) Aliases(name string) []string {
	m := t.Of(name)
	siblings := t.Siblings(m)
	if len(siblings) == 1 {
		return nil
	}
	inside := Inside(m, name)
	var aliases []string
	for _, other := range siblings {
		if alias, ok := Shows(other, inside); ok && other != m && t.Of(alias) == other {
			aliases = append(aliases, alias)
		}
	}
	return aliases
}

// Inside returns name's path from the root of the filesystem that m mounts.
func Inside(m *Mount, name string) string { return Rebase(name, m.Mountpoint, m.Root) }

// Shows returns where m shows a path of its filesystem, or a part of that path.
func Shows(m *Mount, inside string) (string, bool) {
	switch {
	case plan.Within(inside, m.Root):
		return Rebase(inside, m.Root, m.Mountpoint), true
	case plan.Within(m.Root, inside):
		return m.Mountpoint, true
	}
	return "", false
}

// Rebase moves name from beneath one directory to beneath another.
func Rebase(name, from, to string) string { return path.Join(to, strings.TrimPrefix(name, from)) }
