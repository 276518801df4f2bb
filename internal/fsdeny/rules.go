package fsdeny

import (
	"fmt"
	"slices"
	"sync/atomic"

	"agentsuite-provider/internal/mounts"
	"agentsuite-provider/internal/plan"
	"agentsuite-provider/internal/refusal"

	"golang.org/x/sys/unix"
)

// origin is why a path is restricted, which decides how closely it is held.
type origin uint8

const (
	// stated paths are named by a policy, or stand for one that is.
	stated origin = iota
	// found paths are nested protected names. They were selected because they
	// existed at launch, so the host may remove them.
	found
	// boundary paths are ours: the caller's own files, and kernel settings.
	boundary
)

// restriction is a symlink-free path where a policy takes access away.
type restriction struct {
	path    string
	access  plan.Access
	source  string
	origin  origin
	aliasOf string
	// duplicate means that the same files are restricted by another path too.
	duplicate bool
}

// survey gathers what the policies mean in the host's tree.
type survey struct {
	resolver
	table *mounts.Table
	// layers are the policies' own, with symlinks resolved.
	layers       []plan.FileLayer
	restrictions []restriction
	// detours must stay what they are for the routes to hold.
	detours []string
	// grantLinks are the symlinks that lead to granted paths.
	grantLinks []string
	// selectors hold only the layers' globs and protected names.
	selectors    []plan.FileLayer
	hypothetical bool
	// searched counts the entries that those were tried on.
	searched atomic.Int64
}

// addLayer resolves a layer's rules, and sorts them into grants and restrictions.
func (s *survey) addLayer(layer plan.FileLayer) error {
	resolved := plan.FileLayer{Source: layer.Source, Default: layer.Default, Rules: make([]plan.FileRule, 0, len(layer.Rules))}
	routes := make([]route, 0, len(layer.Rules))
	grants := layer.Default != plan.Write
	for _, rule := range layer.Rules {
		way, err := s.resolve(rule.Path)
		if err != nil {
			return err
		}
		exists := s.places[way.path].Exists() && !way.blocked || way.path == "/" || s.hypothetical && rule.MustExist
		switch {
		case rule.NoSymlinks && len(way.links) > 0:
			return refusal.New(refusal.Path, fmt.Sprintf("%s: %s is reached through the symlink %s", layer.Source, rule.Path, way.links[0]), "name the real path")
		case rule.MustExist && !exists:
			return refusal.New(refusal.Path, fmt.Sprintf("%s: %s does not exist, or cannot be reached", layer.Source, rule.Path), `correct or create it; a profile's rule may instead have missing_path = "skip"`)
		case !exists && rule.Access == plan.Write, way.blocked && rule.Access > layer.Default:
			continue
		}
		grants = grants || rule.Access == plan.Write
		resolved.Rules = append(resolved.Rules, plan.FileRule{Path: way.path, Access: rule.Access, Shared: rule.Shared})
		routes = append(routes, way)
	}
	if !grants {
		for i, rule := range resolved.Rules {
			s.restrict(routes[i], restriction{access: rule.Access, source: layer.Source})
		}
		return s.addSelections(layer, resolved)
	}
	judge := plan.NewFileJudge([]plan.FileLayer{resolved})
	for i, rule := range resolved.Rules {
		way, around := routes[i], layer.Default
		if rule.Path != "/" {
			around = judge.Access(plan.Parent(rule.Path))
		}
		writableLink := slices.IndexFunc(way.links, func(link string) bool { return judge.Access(plan.Parent(link)) == plan.Write })
		switch {
		case rule.Access > around && writableLink >= 0:
			return refusal.New(refusal.Path, fmt.Sprintf("%s: %s would be granted through %s, a symlink that the command may change", layer.Source, rule.Path, way.links[writableLink]), "name the real path")
		case rule.Access == plan.Deny, rule.Access < around:
			s.restrict(way, restriction{access: rule.Access, source: layer.Source})
		case rule.Access == plan.Read && writableLink >= 0:
			s.protectRoute(way, restriction{source: layer.Source})
		}
		if rule.Access != plan.Deny {
			s.grantLinks = append(s.grantLinks, way.links...)
		}
	}
	s.layers = append(s.layers, resolved)
	return s.addSelections(layer, resolved)
}

// restrict restricts where a route ends, and keeps the route as it is.
func (s *survey) restrict(way route, r restriction) {
	r.path, r.duplicate = way.path, r.duplicate || way.blocked
	s.restrictions = append(s.restrictions, r)
	s.protectRoute(way, r)
}

func (s *survey) protectRoute(way route, r restriction) {
	for _, link := range way.links {
		r.path, r.access = link, plan.Read
		s.restrictions = append(s.restrictions, r)
	}
	s.detours = append(s.detours, way.detours...)
}

func (s *survey) restrictPath(name string, r restriction) error {
	way, err := s.resolve(name)
	if err == nil {
		s.restrict(way, r)
	}
	return err
}

// addOwnFile makes one of the caller's files read-only where it is now.
func (s *survey) addOwnFile(name string) error {
	way, err := s.resolve(name)
	if err == nil && s.places[way.path].Is(unix.S_IFREG) {
		s.restrict(route{path: way.path}, restriction{access: plan.Read, source: "the run's own files", origin: boundary})
	}
	return err
}

// judge answers for the policies and every restriction gathered so far.
func (s *survey) judge() plan.FileJudge {
	layers := slices.Clone(s.layers)
	bySource := map[string]int{}
	for _, r := range s.restrictions {
		i, ok := bySource[r.source]
		if !ok {
			i, bySource[r.source] = len(layers), len(layers)
			layers = append(layers, plan.FileLayer{Source: r.source, Default: plan.Write})
		}
		layers[i].Rules = append(layers[i].Rules, plan.FileRule{Path: r.path, Access: r.access})
	}
	return plan.NewFileJudge(layers)
}
