package fsdeny

import (
	"fmt"
	"path"
	"strings"

	"agentsuite-provider/internal/plan"
	"agentsuite-provider/internal/refusal"

	"golang.org/x/sys/unix"
)

// MaxSymlinks is the kernel's limit for one look-up.
const MaxSymlinks = 40

// place is one name in the host's tree, as it was at launch.
type place struct {
	Inode
	target string
	// unsearchable is set if the name's directory may not be searched.
	unsearchable bool
}

// route is where a path leads, and all that decides so.
type route struct {
	// path has no symlink. What is absent is taken as written.
	path  string
	links []string
	// detours are directories that the route entered and left by "..".
	detours []string
	// blocked means that path is a directory on the way, which neither we nor
	// the command may search.
	blocked bool
}

// resolver looks at each name once, so that all decisions see one tree.
type resolver struct {
	uid    int
	places map[string]place
}

// at describes a path whose directory has no symlink.
func (r *resolver) at(name string) (place, error) {
	p, known := r.places[name]
	if known {
		return p, nil
	}
	var err error
	if p.Inode, err = Stat(unix.AT_FDCWD, name); p.Is(unix.S_IFLNK) {
		p.target, err = Readlink(unix.AT_FDCWD, name)
	}
	switch err {
	case nil:
	case unix.ENOENT, unix.ENOTDIR:
		p = place{}
	case unix.EACCES:
		p = place{unsearchable: true}
	default:
		return p, refusal.New(refusal.Path, fmt.Sprintf("cannot look up %s: %v", name, err), "correct the path, or name a directory above it")
	}
	r.places[name] = p
	return p, nil
}

func (r *resolver) resolve(name string) (route, error) {
	if plan.Within(name, "/proc") {
		return route{}, unsupported(name, "proc")
	}
	// Paths mostly come with their siblings, and then one look-up is enough.
	if dir := r.places[plan.Parent(name)]; dir.Is(unix.S_IFDIR) {
		if p, err := r.at(name); err != nil || p.target == "" && !p.unsearchable {
			return route{path: name}, err
		}
	}
	way := route{path: "/"}
	for rest := name; rest != ""; {
		var part string
		switch part, rest, _ = strings.Cut(rest, "/"); part {
		case "", ".":
			continue
		case "..":
			way.detours = append(way.detours, way.path)
			way.path = plan.Parent(way.path)
			continue
		}
		next := path.Join(way.path, part)
		p, err := r.at(next)
		switch {
		case err != nil:
			return way, err
		case p.unsearchable:
			way.blocked = true
			return way, r.closed(way.path)
		case p.target == "":
			way.path = next
		case len(way.links) == MaxSymlinks:
			return way, refusal.New(refusal.Path, name+" is a loop of symlinks", "remove the loop")
		default:
			way.links = append(way.links, next)
			rest = p.target + "/" + rest
			if path.IsAbs(p.target) {
				way.path = "/"
			}
		}
	}
	return way, nil
}

// closed accepts a directory that we cannot look into only if the command
// cannot open it up.
func (r *resolver) closed(dir string) error {
	if inode, err := Stat(unix.AT_FDCWD, dir); err == nil && inode.Owner == r.uid {
		return refusal.New(refusal.Path, "cannot look into "+dir+", which the command owns and could open up", "give its owner read and search permission")
	}
	return nil
}

// confirm makes sure that a granted path was not swapped for a symlink while
// resolve went along it. The mount is later checked against the same inode.
func (r *resolver) confirm(name string) error {
	fd, err := unix.Openat2(unix.AT_FDCWD, name, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err == nil {
		defer unix.Close(fd) //nolint:errcheck // O_PATH
		if now, err := Stat(fd, ""); err == nil && now.ID == r.places[name].ID {
			return nil
		}
	}
	return changedInLaunch(name + " was replaced")
}

func changedInLaunch(what string) error {
	return refusal.New(refusal.Path, what+" during the launch", "try again")
}

func unsupported(name, fstype string) error {
	return refusal.New(refusal.Filesystem, fmt.Sprintf("%s is on a %s filesystem, where paths cannot be protected", name, fstype),
		"move it to ext4, xfs, btrfs, tmpfs or overlayfs, or leave it out of the policy")
}
