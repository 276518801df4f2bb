package fsdeny

import (
	"errors"
	"slices"
	"sync"
	"time"

	"agentsuite-provider/internal/plan"
	"agentsuite-provider/internal/refusal"

	"golang.org/x/sys/unix"
)

// blindInterval is how often names are checked whose directory cannot be watched.
const blindInterval = 100 * time.Millisecond

// Watcher checks the live tree against the layout whenever a directory above a
// restricted path changes. It judges by what is there, never by what an event
// says, so a lost event costs nothing.
type Watcher struct {
	// held reports whether the command may have opened a file for writing.
	held func(ID) bool

	mu     sync.Mutex
	root   int
	guards []guard
	// dirs are the guards' directories; true once one is watched.
	dirs map[string]bool
	// future are those that were absent at launch, and may come and go; each
	// has the directory that is watched in its place.
	future   map[string]ID
	notify   *notifier
	blind    bool
	launched bool
}

// Watch reads the layout back from the live tree at root, having begun to
// watch it, so that no change falls between the two.
func (l *Layout) Watch(root int, held func(ID) bool) (*Watcher, error) {
	if inode, err := Stat(root, ""); err != nil || (inode.ID == l.places["/"].ID) != (l.judge.Access("/") != plan.Deny) {
		return nil, errors.New("the sandbox's root is not the one that was built")
	}
	w := &Watcher{held: held, root: root, guards: slices.Clone(l.guards), dirs: map[string]bool{}, future: map[string]ID{}}
	for _, g := range w.guards {
		if g.rule != granted {
			w.dirs[plan.Parent(g.path)] = false
		}
		if g.rule == futureAncestor {
			w.future[g.path] = ID{}
		}
	}
	var err error
	if w.notify, err = newNotifier(len(w.dirs), w.guards); err != nil {
		return nil, err
	}
	if err := w.Check(); err != nil {
		if change, ok := errors.AsType[*Change](err); ok {
			return nil, changedInLaunch(change.Error())
		}
		return nil, err
	}
	w.launched = true
	return w, nil
}

// Wait returns when the plan no longer holds, with a *Change if the host broke it.
func (w *Watcher) Wait() error {
	for {
		var recheck <-chan time.Time
		w.mu.Lock()
		if w.blind {
			recheck = time.After(blindInterval)
		}
		w.mu.Unlock()
		select {
		case <-w.notify.changed:
		case <-recheck:
		}
		began := time.Now()
		if err := w.Check(); err != nil {
			return err
		}
		// A command that is busy beside its denied paths keeps most of a core.
		time.Sleep(min(20*time.Since(began), 20*time.Millisecond))
	}
}

// Check looks now, and returns what Wait would.
func (w *Watcher) Check() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.blind = false
	if err := w.notify.rearm(); err != nil {
		return err
	}
	// A directory that appears during this pass is seen by the next: its parent
	// is watched first.
	var fresh []string
	for dir, watched := range w.dirs {
		if id, comesAndGoes := w.future[dir]; comesAndGoes {
			now, _ := Stat(w.root, hidden(dir))
			// Only dnotify holds the directory open, so that its number is not reused.
			watched = watched && now.ID == id && w.notify.inotify < 0
		}
		if !watched {
			fresh = append(fresh, dir)
		}
	}
	slices.Sort(fresh)
	for _, dir := range fresh {
		if err := w.watch(dir); err != nil {
			return err
		}
	}
	for i := range w.guards {
		if w.launched && w.guards[i].rule == granted {
			continue
		}
		switch err := w.guards[i].check(w); {
		case err == unix.EACCES && w.guards[i].rule != granted:
			w.blind = true
		case err != nil:
			return err
		}
	}
	return nil
}

func (w *Watcher) watch(dir string) error {
	fd, err := unix.Openat(w.root, hidden(dir), unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	switch err {
	case nil:
	case unix.ENOENT, unix.ENOTDIR, unix.ELOOP:
		return nil
	case unix.EACCES:
		w.blind = true
		return nil
	default:
		return refusal.New(refusal.Path, "cannot watch "+dir+": "+err.Error(), "")
	}
	if flags, err := unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS); err == nil && flags&CasefoldFlag != 0 {
		_ = unix.Close(fd)
		return unsupported(dir, "case-folding")
	}
	w.dirs[dir] = true
	if _, ok := w.future[dir]; ok {
		inode, _ := Stat(fd, "")
		w.future[dir] = inode.ID
	}
	return w.notify.add(dir, fd)
}

// CasefoldFlag is FS_CASEFOLD_FL: in such a directory a name has other spellings.
const CasefoldFlag = 0x40000000
