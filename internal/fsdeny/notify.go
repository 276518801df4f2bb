package fsdeny

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"os/signal"
	"path"

	"agentsuite-provider/internal/refusal"

	"golang.org/x/sys/unix"
)

// Closing an inotify descriptor waits for a grace period that is longer than a
// whole launch, and a user has only 128 of them by default. dnotify has neither
// cost, but takes a descriptor for each directory and does not say which name
// changed. So it serves up to these sizes, and inotify beyond.
const (
	dnotifyDirs   = 24
	dnotifyGuards = 1024
)

// dnotifyEvents is DN_CREATE|DN_DELETE, which include renames. It fires once.
const dnotifyEvents = 0x4 | 0x8

// notifier tells when a name may have come or gone in some directories.
type notifier struct {
	changed chan os.Signal
	// inotify is -1 while dnotify serves; armed are its directories.
	inotify int
	armed   map[string]int
}

func newNotifier(dirs int, guards []guard) (*notifier, error) {
	n := &notifier{changed: make(chan os.Signal, 1), inotify: -1, armed: map[string]int{}}
	if dirs == 0 {
		return n, nil
	}
	if _, err := os.Stat("/proc/sys/fs/dir-notify-enable"); err == nil && dirs <= dnotifyDirs && len(guards) <= dnotifyGuards {
		signal.Notify(n.changed, unix.SIGIO)
		return n, nil
	}
	var err error
	if n.inotify, err = unix.InotifyInit1(unix.IN_CLOEXEC); err != nil {
		return nil, refusal.New(refusal.Setup, "cannot watch the denied paths: inotify: "+err.Error(), "raise the sysctl fs.inotify.max_user_instances")
	}
	names := make(map[string]bool, len(guards))
	for _, g := range guards {
		names[path.Base(g.path)] = true
	}
	go n.readInotify(names)
	return n, nil
}

// add watches a directory, and takes over its descriptor.
func (n *notifier) add(name string, dir int) error {
	if n.inotify < 0 {
		if old, ok := n.armed[name]; ok {
			_ = unix.Close(old)
		}
		n.armed[name] = dir
		// By default the signal goes by way of this thread, and is lost once that ends.
		if _, err := unix.FcntlInt(uintptr(dir), unix.F_SETOWN, os.Getpid()); err != nil {
			return fmt.Errorf("watch %s: %w", name, err)
		}
		return arm(dir)
	}
	defer unix.Close(dir) //nolint:errcheck // only read
	const events = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO
	if _, err := unix.InotifyAddWatch(n.inotify, fmt.Sprintf("/proc/self/fd/%d", dir), events); err != nil {
		return refusal.New(refusal.Setup, "cannot watch the denied paths: inotify: "+err.Error(), "raise the sysctl fs.inotify.max_user_watches")
	}
	return nil
}

func (n *notifier) rearm() error {
	for _, dir := range n.armed {
		if err := arm(dir); err != nil {
			return err
		}
	}
	return nil
}

func arm(dir int) error {
	if _, err := unix.FcntlInt(uintptr(dir), unix.F_NOTIFY, dnotifyEvents); err != nil {
		return refusal.New(refusal.Setup, "cannot watch the denied paths: dnotify: "+err.Error(), "set the sysctl fs.dir-notify-enable to 1")
	}
	return nil
}

// readInotify passes on the events that concern one of names, or no name at all.
func (n *notifier) readInotify(names map[string]bool) {
	var buffer [4096]byte
	for {
		size, err := unix.Read(n.inotify, buffer[:])
		concerns := err != nil
		for events := buffer[:max(size, 0)]; len(events) > 0; {
			end := unix.SizeofInotifyEvent + binary.NativeEndian.Uint32(events[12:])
			name := bytes.TrimRight(events[unix.SizeofInotifyEvent:end], "\x00")
			concerns = concerns || len(name) == 0 || names[string(name)]
			events = events[end:]
		}
		if concerns {
			select {
			case n.changed <- unix.SIGIO:
			default:
			}
		}
	}
}
