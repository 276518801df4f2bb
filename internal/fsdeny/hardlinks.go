package fsdeny

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"agentsuite-provider/internal/mounts"
	"agentsuite-provider/internal/plan"
	"agentsuite-provider/internal/refusal"
	"agentsuite-provider/internal/walk"

	"golang.org/x/sys/unix"
)

// linked is a restricted file that has several names.
type linked struct {
	// path is the name with the least access.
	path        string
	least, most plan.Access
	links       uint32
	// names are those found so far, from the filesystem's root, so that a name
	// seen through two mounts counts once.
	names []string
}

type linkSearch struct {
	*Layout
	mu    sync.Mutex
	files map[ID]*linked
}

// CheckFiles refuses a restricted file that another of its names would expose.
// It sets Mediated for a FIFO, which a read-only mount leaves writable. It is
// apart from Survey so that it can run while the child mounts.
func (l *Layout) CheckFiles() error {
	search := linkSearch{Layout: l, files: map[ID]*linked{}}
	// A root beneath another is left to its own turn, as is each mount.
	turns := map[string]bool{}
	exposed := map[*mounts.Mount]plan.Access{}
	for _, r := range l.restrictions {
		if r.duplicate || r.origin == boundary {
			continue
		}
		for _, part := range l.parts(r, l.judge) {
			m := l.table.Of(part)
			if _, known := exposed[m]; !known {
				exposed[m] = l.mostAccess(m)
			}
			p, err := l.at(part)
			switch {
			case err != nil:
				return err
			case exposed[m] <= r.access && (r.access == plan.Deny || mounts.KindOf(m) == mounts.Settings):
			case p.Is(unix.S_IFDIR):
				turns[part] = true
			case p.Exists() && exposed[m] > r.access:
				search.note(part, p.Inode)
			}
		}
	}
	someSealed := slices.ContainsFunc(slices.Collect(maps.Values(exposed)), func(a plan.Access) bool { return a < plan.Write })
	err := walk.Walker{Forbidden: l.closed, Visit: func(e walk.Entry) (bool, error) {
		if e.Type == unix.DT_DIR {
			name := e.Path()
			return !turns[name] && !l.table.IsMountPoint(name) && l.judge.Access(name) != plan.Write, nil
		}
		// With no writable part of the filesystem left, no link can matter.
		if e.Type != unix.DT_FIFO && someSealed && exposed[l.table.Of(e.Dir)] < plan.Write && l.judge.Access(e.Dir) == plan.Read {
			return false, nil
		}
		inode, err := statEntry(e)
		if inode.Links > 1 || inode.Is(unix.S_IFIFO) {
			search.note(e.Path(), inode)
		}
		return false, err
	}}.Walk(slices.Collect(maps.Keys(turns)))
	if err != nil {
		return err
	}
	return search.conclude()
}

func statEntry(e walk.Entry) (Inode, error) {
	var st unix.Stat_t
	err := e.Stat(&st)
	return Inode{ID: ID{Device: st.Dev, Inode: st.Ino}, Mode: st.Mode, Owner: int(st.Uid), Links: uint32(st.Nlink)}, err //nolint:unconvert // its size differs by architecture
}

// regions returns the tops of the areas on m's filesystem that give more than access.
func (l *Layout) regions(m *mounts.Mount, access plan.Access) []string {
	var tops []string
	for _, sibling := range l.table.Siblings(m) {
		if l.judge.Access(sibling.Mountpoint) > access && (access == plan.Deny || !strings.HasPrefix(sibling.Options, "ro")) {
			tops = append(tops, sibling.Mountpoint)
		}
	}
	for _, c := range l.changes {
		if c.access > access && mounts.SameFilesystem(l.table.Of(c.path), m) {
			tops = append(tops, c.path)
		}
	}
	return tops
}

// mostAccess is the most that the command may do anywhere on m's filesystem.
func (l *Layout) mostAccess(m *mounts.Mount) plan.Access {
	switch {
	case mounts.KindOf(m) == mounts.Local && len(l.regions(m, plan.Read)) > 0:
		return plan.Write
	case mounts.KindOf(m) != mounts.Settings && len(l.regions(m, plan.Deny)) > 0:
		return plan.Read
	}
	return plan.Deny
}

func (s *linkSearch) note(name string, inode Inode) {
	access := s.judge.Access(name)
	usable := access == plan.Read && inode.mayUse(s.uid, othersWrite) || access == plan.Deny && inode.mayUse(s.uid, othersRead|othersWrite)
	s.mu.Lock()
	defer s.mu.Unlock()
	if inode.Is(unix.S_IFIFO) && usable && access == plan.Read {
		s.Mediated = true
	}
	if inode.Links < 2 {
		return
	}
	inode.Born = unix.StatxTimestamp{}
	file := s.files[inode.ID]
	if file == nil {
		file = &linked{least: plan.Write, links: inode.Links}
		s.files[inode.ID] = file
	}
	if usable && access < file.least {
		file.path, file.least = name, access
	}
	file.most = max(file.most, access)
	file.names = append(file.names, mounts.Inside(s.table.Of(name), name))
}

// conclude refuses a file with a name that was not found among the restricted
// ones, unless the areas where that name would matter are few enough to search.
func (s *linkSearch) conclude() error {
	var tops []string
	maps.DeleteFunc(s.files, func(_ ID, file *linked) bool {
		slices.Sort(file.names)
		return file.least == plan.Write || file.most == file.least && len(slices.Compact(file.names)) >= int(file.links)
	})
	// A refusal names a file as the policy does, sooner than by an overlay's layer.
	for _, file := range slices.SortedFunc(maps.Values(s.files), func(a, b *linked) int {
		onOverlay := func(f *linked) bool { return s.table.Of(f.path).FSType == "overlay" }
		if onOverlay(a) == onOverlay(b) {
			return strings.Compare(a.path, b.path)
		} else if onOverlay(a) {
			return -1
		}
		return 1
	}) {
		if file.most > file.least || s.judge.Access("/") > file.least {
			return file.refusal()
		}
		tops = append(tops, s.regions(s.table.Of(file.path), file.least)...)
	}
	numbers := map[uint64]bool{}
	for id := range s.files {
		numbers[id.Inode] = true
	}
	slices.Sort(tops)
	check := func(name string, inode Inode) error {
		inode.Born = unix.StatxTimestamp{}
		if file := s.files[inode.ID]; file != nil && s.judge.Access(name) > file.least {
			return file.refusal()
		}
		return nil
	}
	tops = slices.Compact(tops)
	for _, top := range tops {
		p, err := s.at(top)
		if err == nil {
			err = check(top, p.Inode)
		}
		if err != nil {
			return err
		}
	}
	return walk.Walker{Forbidden: s.closed, Visit: func(e walk.Entry) (bool, error) {
		if e.Type == unix.DT_DIR {
			return !s.table.IsMountPoint(e.Path()), nil
		}
		// Only overlayfs may list a file under another number than its own.
		if !numbers[e.Ino] && s.table.Of(e.Dir).FSType != "overlay" {
			return false, nil
		}
		inode, err := statEntry(e)
		if err != nil || inode.Links < 2 {
			return false, err
		}
		return false, check(e.Path(), inode)
	}}.Walk(tops)
}

func (f *linked) refusal() error {
	return refusal.New(refusal.HardLink, fmt.Sprintf("%s has a hard link outside the denied paths", f.path),
		"break the link (cp -p FILE FILE.new && mv FILE.new FILE), or deny the other name too")
}
