package mediate

import (
	"path"
	"strings"

	"agentsuite-provider/internal/event"
	"agentsuite-provider/internal/fsdeny"
	"agentsuite-provider/internal/plan"

	"golang.org/x/sys/unix"
)

// change is what a call does at a place.
type change uint8

const (
	// alter changes the content or metadata of the file that is there.
	alter change = iota
	// makeDirectory and makeOther create the name.
	makeDirectory
	makeOther
	// move renames, replaces or removes the name.
	move
)

// check says whether we may make a change for the caller: nil, errContinue to
// leave the call to the kernel, or an errno.
//
// It goes by paths, which cannot race. Only we can rename under a Landlock
// ruleset that grants nothing, and we never move a restricted path or what is
// above one, so nothing that was outside them can get inside.
func (c *call) check(p place, what change) error {
	name, err := c.pathAt(p)
	switch {
	case err != nil:
		return err
	case name == "":
		// A pipe, a socket or a memfd.
	case c.Layout.Access(name) != plan.Write:
		return c.deny(p, what, name, c.Layout.Verdict(name).Reason)
	case what >= makeOther && c.Layout.IsAncestor(name), what == move && c.immovable(p):
		return c.deny(p, what, name, plan.Reason{Source: "boundary", Rule: "a denied path lies beneath it"})
	}
	if !c.Layout.Mediated {
		return errContinue
	}
	return nil
}

// immovable finds an ancestor by inode, as the mounts that pin it bind only
// callers inside the sandbox, and another mount may show it by another path.
func (c *call) immovable(p place) bool {
	inode, err := fsdeny.Stat(p.fd, p.leaf)
	return err == nil && c.Layout.IsImmovable(inode.ID)
}

// deny reports a denial. The kernel then denies a change of names by itself,
// and with the errno that comes first in its order.
func (c *call) deny(p place, what change, name string, why plan.Reason) error {
	if c.LogWrites {
		// Making sure that a directory exists is no attempt on it.
		if inode, _ := fsdeny.Stat(p.fd, p.leaf); what != makeDirectory || !inode.Exists() {
			c.report(event.DeniedWrite, c.entry.name, name, why)
		}
	}
	if what == alter {
		return errReadOnly
	}
	return errContinue
}

const errReadOnly = unix.EROFS

// pathAt returns a place's path, or "" for a file that was never in the tree.
func (c *call) pathAt(p place) (string, error) {
	name := p.dir
	if name == "" {
		var err error
		if name, err = c.pathOf(p.fd); err != nil || !strings.HasPrefix(name, "/") {
			return "", err
		}
	}
	if p.leaf != "" {
		return path.Join(name, p.leaf), nil
	}
	if was, marked := strings.CutSuffix(name, " (deleted)"); marked {
		inode, err := fsdeny.Stat(p.fd, "")
		if err != nil || inode.Links == 0 && strings.HasPrefix(was, "/memfd:") {
			return "", err
		}
		// The file lives on under a name that this descriptor does not tell.
		if inode.Links > 0 {
			if now := c.Layout.Find(c.root, inode.ID); now != "" {
				return now, nil
			}
		}
		if c.Layout.Access(was) < c.Layout.Access(name) {
			return was, nil
		}
	}
	return name, nil
}

func (c *call) report(kind event.Kind, operation, target string, why plan.Reason) {
	if c.Events == nil {
		return
	}
	e := event.Event{Kind: kind, Operation: operation, Target: target, Reason: why}
	e.PID, e.Process = c.process()
	c.Events(e)
}
