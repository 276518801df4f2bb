package fsdeny

import (
	"path"
	"slices"

	"agentsuite-provider/internal/mounts"
	"agentsuite-provider/internal/plan"
	"agentsuite-provider/internal/refusal"

	"golang.org/x/sys/unix"
)

// parts returns a restricted path and the mounts beneath it that hold files
// and that no rule grants back.
func (s *survey) parts(r restriction, granted plan.FileJudge) []string {
	parts := []string{r.path}
	for _, m := range s.table.Beneath(r.path) {
		kind := mounts.KindOf(m)
		if kind != mounts.Settings && kind != mounts.Virtual && granted.Access(m.Mountpoint) <= r.access {
			parts = append(parts, m.Mountpoint)
		}
	}
	return parts
}

// addAliases restricts every other path that shows restricted files, and
// refuses filesystems where such paths cannot be known.
func (s *survey) addAliases() error {
	type key struct {
		path   string
		access plan.Access
	}
	var judge plan.FileJudge
	if slices.ContainsFunc(s.restrictions, func(r restriction) bool { return len(s.table.Beneath(r.path)) > 0 }) {
		judge = s.judge()
	}
	overlays := slices.DeleteFunc(slices.Clone(s.table.Visible()), func(m *mounts.Mount) bool { return m.FSType != "overlay" })
	layers := map[*mounts.Mount]mounts.Layers{}
	for _, m := range overlays {
		layers[m] = mounts.OverlayLayers(m)
	}
	seen := map[key]bool{}
	// The list grows as it is read: a layer of an overlay has aliases of its own.
	for i := 0; i < len(s.restrictions); i++ {
		r := s.restrictions[i]
		parts := []string{r.path}
		if !r.duplicate {
			parts = s.parts(r, judge)
		}
		for _, part := range parts {
			var same, layered []string
			var err error
			if !r.duplicate {
				if err := s.checkFilesystem(part, r.origin); err != nil {
					return err
				}
				same = s.table.Aliases(part)
				if layered, err = s.behindOverlay(part, layers); err != nil {
					return err
				}
			}
			if len(layered) == 0 {
				same = append(same, s.throughOverlays(part, r.access, overlays, layers)...)
			}
			for n, name := range append(same, layered...) {
				alias := r
				alias.duplicate = n < len(same)
				if alias.aliasOf == "" {
					alias.aliasOf = r.path
				}
				if seen[key{name, r.access}] || name == alias.aliasOf || plan.Within(name, "/proc") {
					continue
				}
				seen[key{name, r.access}] = true
				if err := s.addAlias(name, alias); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// addAlias restricts name, unless the command cannot reach it. The alias of a
// symlink is the link itself, so only its directory is resolved.
func (s *survey) addAlias(name string, alias restriction) error {
	way, err := s.resolve(plan.Parent(name))
	if err != nil || way.blocked {
		return err
	}
	inside := path.Join(way.path, path.Base(name))
	switch p, err := s.at(inside); {
	case err != nil:
		return err
	case p.unsearchable:
		return s.closed(way.path)
	}
	way.path = inside
	s.restrict(way, alias)
	return nil
}

func (s *survey) checkFilesystem(name string, from origin) error {
	m := s.table.Of(name)
	kind := mounts.KindOf(m)
	switch {
	case from == boundary:
		return nil
	case name == "/dev" || m.Mountpoint == "/dev" && !plan.Within(name, shm):
		return refusal.New(refusal.Filesystem, name+" is among the devices, which a read-only mount does not protect", "leave it out: only the usual devices can be opened")
	case kind == mounts.Foreign, kind == mounts.Virtual, m.FSType == "proc", m.FSType == "devtmpfs":
		return unsupported(name, m.FSType)
	}
	return nil
}

// behindOverlay returns the paths in an overlay's layers that make up name.
// A container sees none of its root's layers, and needs none protected.
func (s *survey) behindOverlay(name string, all map[*mounts.Mount]mounts.Layers) ([]string, error) {
	m := s.table.Of(name)
	layers, ok := all[m]
	if !ok {
		return nil, nil
	}
	var behind []string
	for _, dir := range append([]string{layers.Upper}, layers.Lower...) {
		if dir != "" && !path.IsAbs(dir) && m.Mountpoint != "/" {
			return nil, refusal.New(refusal.Filesystem, name+" is on an overlay whose layer "+dir+" has a relative path, so it cannot be found",
				"mount the overlay with absolute paths")
		}
		if layer, ok := s.layer(dir); ok && !mounts.SameFilesystem(s.table.Of(layer), m) {
			behind = append(behind, path.Join(layer, mounts.Inside(m, name)))
		}
	}
	return behind, nil
}

// throughOverlays returns where overlays show name from one of their layers.
// Writing through an overlay never changes a lower layer.
func (s *survey) throughOverlays(name string, access plan.Access, overlays []*mounts.Mount, all map[*mounts.Mount]mounts.Layers) []string {
	var shown []string
	for _, m := range overlays {
		dirs := []string{all[m].Work, all[m].Upper}
		if access == plan.Deny {
			dirs = append(dirs, all[m].Lower...)
		}
		for i, dir := range dirs {
			layer, ok := s.layer(dir)
			inside := "/"
			switch {
			case !ok || mounts.SameFilesystem(s.table.Of(layer), m):
				continue
			case i > 0 && plan.Within(name, layer):
				inside = mounts.Rebase(name, layer, "/")
			case !plan.Within(layer, name):
				continue
			}
			if alias, ok := mounts.Shows(m, inside); ok && s.table.Of(alias) == m {
				shown = append(shown, alias)
			}
		}
	}
	return shown
}

// layer returns an overlay layer's real path, if it can be reached from here.
func (s *survey) layer(dir string) (string, bool) {
	if !path.IsAbs(dir) {
		return "", false
	}
	way, err := s.resolve(path.Clean(dir))
	return way.path, err == nil && !way.blocked && s.places[way.path].Is(unix.S_IFDIR)
}
