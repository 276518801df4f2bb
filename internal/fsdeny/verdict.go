package fsdeny

import (
	"slices"

	"agentsuite-provider/internal/plan"

	"golang.org/x/sys/unix"
)

// Access is what the command may do at a symlink-free path in the sandbox.
func (l *Layout) Access(name string) plan.Access {
	if access, ours := l.systemAccess(name); ours {
		return access
	}
	return l.judge.Access(name)
}

// Verdict is Access with the rule behind it.
func (l *Layout) Verdict(name string) plan.FileVerdict {
	if access, ours := l.systemAccess(name); ours {
		return plan.FileVerdict{Access: access, Reason: plan.Reason{Source: "boundary", Rule: "the sandbox's own /proc and /dev"}}
	}
	return l.judge.Path(name)
}

// Explain is Verdict for any absolute path of the host.
func (l *Layout) Explain(name string) (plan.FileVerdict, error) {
	if plan.Within(name, "/proc") {
		return l.Verdict(name), nil
	}
	way, err := l.resolve(name)
	if err != nil {
		return plan.FileVerdict{}, err
	}
	for _, link := range way.links {
		if l.Access(link) == plan.Deny && !slices.Contains(l.grantLinks, link) {
			return l.Verdict(link), nil
		}
	}
	if way.blocked {
		return l.Verdict(name), nil
	}
	if p := l.places[way.path]; (p.Is(unix.S_IFCHR) || p.Is(unix.S_IFBLK)) && !l.IsDevice(way.path) {
		return plan.FileVerdict{Access: plan.Deny, Reason: plan.Reason{Source: "boundary", Rule: "not an allowed device"}}, nil
	}
	// A glob or protected name is the reason where it selected the path, and
	// the answer for an absent one, which it would select if it were there.
	verdict := l.Verdict(way.path)
	selected := plan.NewFileJudge(l.selectors).Path(way.path)
	if selected.Rule != "" && (selected.Access == verdict.Access || selected.Access < verdict.Access && !l.places[way.path].Exists()) {
		return selected, nil
	}
	return verdict, nil
}

// Restricts reports whether a policy or a rule names the path or a directory
// above it. It is false for what an allow-list merely leaves out.
func (l *Layout) Restricts(name string) bool {
	return l.Access(name) != plan.Write && l.restrictedAt(name)
}

// RestrictsDevice reports whether restricted files might lie on a device.
func (l *Layout) RestrictsDevice(device uint64) bool {
	return slices.ContainsFunc(l.restrictions, func(r restriction) bool {
		return r.origin != boundary && (l.places[r.path].Device == device || len(l.table.Beneath(r.path)) > 0)
	})
}

// IsAncestor reports whether a restricted path lies beneath name, which may be absent.
func (l *Layout) IsAncestor(name string) bool {
	_, ok := l.ancestors[name]
	return ok
}

// IsImmovable reports whether a directory is restricted or above a restricted
// path, by whatever mount it was reached.
func (l *Layout) IsImmovable(id ID) bool { return l.immovable[id] }

// Grant is a place where Landlock should grant writing.
type Grant struct {
	Path string
	Dir  bool
}

// Writable returns the grants. With a mediator they are only what it cannot
// open in the command's stead: devices, and /proc.
func (l *Layout) Writable() []Grant {
	if !l.Mediated && l.judge.Access("/") == plan.Write {
		return []Grant{{"/", true}}
	}
	grants := []Grant{{"/proc", true}}
	for _, name := range append([]string{pts}, l.devices...) {
		// The terminal at /dev/console is granted as an inherited descriptor.
		if p, _ := l.at(name); p.Exists() && name != console {
			grants = append(grants, Grant{name, name == pts})
		}
	}
	if l.Mediated {
		return grants
	}
	if l.privateShm {
		grants = append(grants, Grant{shm, true})
	}
	for _, c := range l.changes {
		if c.access == plan.Write {
			grants = append(grants, Grant{c.path, c.dir})
		}
	}
	return grants
}

// MountDevice is the device of the filesystem that holds name, as mountinfo has it.
func (l *Layout) MountDevice(name string) uint64 {
	m := l.table.Of(name)
	return unix.Mkdev(uint32(m.Major), uint32(m.Minor))
}
