package mediate

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"

	"agentsuite-provider/internal/event"
	"agentsuite-provider/internal/fsdeny"
	"agentsuite-provider/internal/plan"
	"agentsuite-provider/internal/refusal"
	"agentsuite-provider/internal/sockdiag"

	"golang.org/x/sys/unix"
)

// HostSockets are the sockets that a plan names, as they were at launch. They
// go by inode, since the command may be able to link another to their names.
type HostSockets struct {
	// Allowed are O_PATH descriptors, and Paths their names.
	Allowed []int
	Paths   []string
	byID    map[fsdeny.ID]string
	// denied maps the real path of each denied socket to its name in the plan.
	denied map[string]string
}

// FindHostSockets looks up the sockets that a plan names.
func FindHostSockets(p plan.Plan) (HostSockets, error) {
	h := HostSockets{byID: map[fsdeny.ID]string{}, denied: map[string]string{}}
	names := slices.Clone(p.Exceptions.UnixSockets)
	for _, layer := range p.Sockets {
		names = slices.Concat(names, layer.Allow, layer.Deny)
	}
	// Denied ones come first, so that no other name can allow them.
	denied := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return p.Socket(name).Allowed })
	for _, name := range append(denied, names...) {
		allowed := p.Socket(name).Allowed
		if dir, err := filepath.EvalSymlinks(filepath.Dir(name)); err == nil && !allowed {
			h.denied[filepath.Join(dir, filepath.Base(name))] = name
		}
		fd, err := unix.Open(name, unix.O_PATH|unix.O_CLOEXEC, 0)
		var inode fsdeny.Inode
		if err == nil {
			if inode, err = fsdeny.Stat(fd, ""); err == nil && !inode.Is(unix.S_IFSOCK) {
				err = unix.ENOTSOCK
			}
		}
		if err != nil && slices.Contains(p.Exceptions.UnixSockets, name) {
			return h, refusal.New(refusal.Path, fmt.Sprintf("--allow-unix %s: %v", name, err), "start its server first, and name the socket itself")
		}
		if _, known := h.byID[inode.ID]; err != nil || known {
			_ = unix.Close(fd)
			continue
		}
		if h.byID[inode.ID] = name; allowed {
			h.Allowed, h.Paths = append(h.Allowed, fd), append(h.Paths, name)
		}
	}
	return h, nil
}

// unixName returns a sockaddr_un's path, or its abstract name with the NUL before it.
func (a address) unixName() (name string, abstract, ok bool) {
	if a.family() != unix.AF_UNIX || len(a) <= 2 || len(a) > unix.SizeofSockaddrUnix {
		return "", false, false
	}
	if a[2] == 0 {
		return string(a[2:]), true, true
	}
	text, _, _ := bytes.Cut(a[2:], []byte{0})
	return string(text), false, true
}

func unixAddress(name string) address {
	return append(address{unix.AF_UNIX, 0}, name...)
}

func (c *call) connectUnix(socket int, to address) error {
	name, abstract, ok := to.unixName()
	if !ok || !c.How.MediateUnix && !c.LogUnix {
		return c.connectFreely(socket, to)
	}
	err := c.judgeUnix(socket, to, name, abstract)
	if err != nil && !c.How.MediateUnix {
		// Only the log asked, and it changes no verdict.
		return errContinue
	}
	return err
}

func (c *call) judgeUnix(socket int, to address, name string, abstract bool) error {
	// No rule names an abstract socket.
	verdict := plan.Plan{}.Socket("")
	behind := func(s sockdiag.Socket) bool { return s.Name == string(to[2:]) }
	if abstract {
		name = "@" + name[1:]
	} else {
		file, inode, err := c.socketFile(&name)
		if err != nil {
			return err
		}
		stated, known := c.Sockets.byID[inode.ID]
		if !known {
			stated = c.Sockets.denied[name]
		}
		to, verdict = unixAddress(procPath(file)), c.Plan.Socket(stated)
		if verdict.Allowed && (known || !c.How.MediateUnix) {
			return c.connectFreely(socket, to)
		}
		device := c.Layout.MountDevice(name)
		behind = func(s sockdiag.Socket) bool {
			return s.Inode == uint32(inode.Inode) && (s.Device == inode.Device || s.Device == device)
		}
	}
	// Only a datagram socket is connected to without listening.
	sockets, err := sockdiag.Unix(!c.How.LandlockJudgesUnix())
	sockets = slices.DeleteFunc(sockets, func(s sockdiag.Socket) bool { return !behind(s) })
	switch {
	case err == nil && len(sockets) > 0 && c.own.all(sockets):
		return c.connectFreely(socket, to)
	case verdict.Allowed:
		return c.dial(socket, to)
	case err == nil && len(sockets) == 0:
		return unix.ECONNREFUSED
	}
	c.report(event.DeniedUnix, "connect", name, verdict.Reason)
	return unix.EACCES
}

// socketFile opens the file that name leads to, and makes name its real path.
func (c *call) socketFile(name *string) (int, fsdeny.Inode, error) {
	p, err := c.locateName(fdcwd, *name)
	if err != nil {
		return -1, fsdeny.Inode{}, err
	}
	file, p, err := c.object(p, true)
	if err == nil {
		*name, err = c.pathAt(p)
	}
	if err != nil {
		return -1, fsdeny.Inode{}, err
	}
	inode, err := fsdeny.Stat(file, "")
	return file, inode, err
}
