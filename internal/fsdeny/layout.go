// Package fsdeny turns a plan's file layers into the sandbox's mount tree.
//
// Survey resolves the rules against the host's tree, adds every other path that
// shows a restricted file, and finds each place where access changes. Build
// mounts those places. Watch reads them back, and keeps them under watch.
//
// A restricted directory that exists is anchored by a read-only mount, and its
// ancestors are pinned. A file, a symlink or an absent path is named: no mount
// can hold it, so Landlock grants no write and the mediator gives back the rest.
package fsdeny

import (
	"cmp"
	"slices"
	"strings"

	"agentsuite-provider/internal/mounts"
	"agentsuite-provider/internal/plan"

	"golang.org/x/sys/unix"
)

// Input is what a Layout is made from.
type Input struct {
	Layers []plan.FileLayer
	// OwnFiles are made read-only, and Visible paths at least readable.
	OwnFiles, Visible []string
	// Devices are further character devices, or folders of them.
	Devices []string
	// UID is the command's user.
	UID    int
	Mounts *mounts.Table
	// Hypothetical takes the paths that must exist as existing, since no run
	// starts before they do. Such a Layout only explains.
	Hypothetical bool
}

// Layout is a plan's meaning in one tree. Once built it is only read.
type Layout struct {
	survey
	// Mediated means that mounts alone cannot hold every restriction.
	Mediated bool
	// Protected lists the places that policies restrict.
	Protected []Protected

	judge   plan.FileJudge
	changes []change
	guards  []guard
	// ancestors are the names above restricted paths; true if pinned by a mount.
	ancestors   map[string]bool
	watchedDirs map[string]bool
	immovable   map[ID]bool
	devices     []string
	// privateShm gives the command a /dev/shm of its own, with shmGrants mounted in it.
	privateShm bool
	shmGrants  []string
}

// Protected is one restricted place, and how it is held.
type Protected struct {
	Path, Kind, AliasOf string
}

const (
	kindAnchored = "anchored"
	kindNamed    = "named"
	kindMasked   = "masked"
)

// change is an existing place whose access differs from its directory's.
type change struct {
	path           string
	access, around plan.Access
	dir            bool
	// optional places may vanish before they are mounted.
	optional bool
}

// Survey works out what the input means here, or refuses it.
func Survey(in Input) (*Layout, error) {
	l := &Layout{
		survey:    survey{resolver: resolver{uid: in.UID, places: map[string]place{}}, table: in.Mounts, hypothetical: in.Hypothetical},
		ancestors: map[string]bool{}, watchedDirs: map[string]bool{}, immovable: map[ID]bool{},
	}
	if _, err := l.at("/"); err != nil {
		return nil, err
	}
	if err := l.findDevices(in.Devices); err != nil {
		return nil, err
	}
	for _, layer := range in.Layers {
		if layer.Default == plan.Deny {
			layer.Rules = withVisible(layer, slices.Concat(in.Visible, l.devices[len(usualDevices):]))
		}
		if err := l.addLayer(layer); err != nil {
			return nil, err
		}
	}
	for _, name := range in.OwnFiles {
		if err := l.addOwnFile(name); err != nil {
			return nil, err
		}
	}
	if err := l.addAliases(); err != nil {
		return nil, err
	}
	l.addKernelSettings()
	l.judge = l.survey.judge()
	if err := l.findChanges(); err != nil {
		return nil, err
	}
	return l, l.arrangeDevices()
}

// withVisible lets an allow-list show the sockets and devices that the caller allowed.
func withVisible(layer plan.FileLayer, names []string) []plan.FileRule {
	rules := slices.Clone(layer.Rules)
	judge := plan.NewFileJudge([]plan.FileLayer{layer})
	for _, name := range names {
		if judge.Access(name) == plan.Deny && !plan.Within(name, "/dev") {
			rules = append(rules, plan.FileRule{Path: name, Access: plan.Read})
		}
	}
	return rules
}

// addKernelSettings makes sysfs, cgroupfs and their like read-only wherever
// they are mounted. /proc and /dev are built apart.
func (l *Layout) addKernelSettings() {
	for _, m := range l.table.Visible() {
		name := m.Mountpoint
		if mounts.KindOf(m) == mounts.Settings && name != "/dev" && !plan.Within(name, "/proc") {
			l.restrictions = append(l.restrictions, restriction{path: name, access: plan.Read, source: "boundary", origin: boundary, duplicate: true})
			if _, known := l.places[name]; !known {
				l.places[name] = place{Inode: Inode{Mode: unix.S_IFDIR}}
			}
		}
	}
}

func (l *Layout) findChanges() error {
	// Parents sort first. Of two restrictions at one path the stricter, and
	// then the more closely held, speaks for both.
	points := slices.Clone(l.restrictions)
	for _, layer := range l.layers {
		for _, rule := range layer.Rules {
			points = append(points, restriction{path: rule.Path, access: plan.Write})
		}
	}
	slices.SortFunc(points, func(a, b restriction) int {
		return cmp.Or(strings.Compare(a.path, b.path), cmp.Compare(a.access, b.access), cmp.Compare(a.origin, b.origin), strings.Compare(a.aliasOf, b.aliasOf))
	})
	for _, r := range slices.CompactFunc(points, func(a, b restriction) bool { return a.path == b.path }) {
		p := l.places[r.path]
		c := change{path: r.path, access: l.judge.Access(r.path), around: l.judge.Access(plan.Parent(r.path)), dir: p.Is(unix.S_IFDIR)}
		c.optional = r.origin == found || r.origin == boundary && c.dir
		switch {
		case c.access < c.around, p.target != "" && c.around != plan.Deny:
			l.hold(r, c, p)
		case c.access > c.around && p.Exists():
			if err := l.confirm(c.path); err != nil {
				return err
			}
			l.guards = append(l.guards, guard{path: c.path, rule: granted, was: p})
		default:
			continue
		}
		if c.access != c.around && p.Exists() && p.target == "" {
			l.changes = append(l.changes, c)
		}
	}
	for _, dir := range l.detours {
		l.holdAncestors(dir, true)
	}
	return nil
}

// hold decides what keeps one restriction true while the command runs.
func (l *Layout) hold(r restriction, c change, p place) {
	kind, rule, mediated := kindNamed, named, c.around == plan.Write
	switch {
	case c.access == plan.Deny && p.Exists():
		kind, rule, mediated = kindMasked, masked, false
	case c.access == plan.Deny:
		rule = absent
	case c.dir:
		kind, rule, mediated = kindAnchored, anchored, false
	case p.target != "" && (!mediated || !l.places[plan.Parent(c.path)].mayUse(l.uid, othersWrite)):
		// /bin and /var/run are such links, and must not cost a mediator.
		rule, mediated = sameLink, false
	}
	if r.origin == boundary {
		if !c.dir {
			l.holdAncestors(plan.Parent(c.path), false)
		}
		return
	}
	l.Mediated = l.Mediated || mediated
	l.Protected = append(l.Protected, Protected{c.path, kind, r.aliasOf})
	if c.dir {
		l.immovable[p.ID] = true
	}
	if r.origin == stated {
		l.guards = append(l.guards, guard{path: c.path, rule: rule, was: p})
	}
	l.holdAncestors(plan.Parent(c.path), r.origin == stated)
}

// holdAncestors keeps dir and all above it in place.
func (l *Layout) holdAncestors(dir string, watched bool) {
	for ; dir != "/" && !l.watchedDirs[dir]; dir = plan.Parent(dir) {
		p, around := l.places[dir], l.judge.Access(plan.Parent(dir))
		isDir := p.Is(unix.S_IFDIR)
		l.ancestors[dir] = isDir && around == plan.Write && !l.table.IsMountPoint(dir)
		if isDir {
			l.immovable[p.ID] = true
		} else if around == plan.Write {
			l.Mediated = true
		}
		if watched && around != plan.Deny {
			l.watchedDirs[dir] = true
			rule := ancestor
			if !isDir {
				rule = futureAncestor
			}
			l.guards = append(l.guards, guard{path: dir, rule: rule, was: p})
		}
	}
}
