package cageforge

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"agentsuite-provider/internal/plan"
	"agentsuite-provider/internal/refusal"
)

// Every workspace rule is repeated under every root.
const (
	maxRoots         = 256
	maxExpandedRules = 1 << 16
)

// Context is what the launcher adds to a profile.
type Context struct {
	// Dir is the launcher's absolute working directory, and Env its environment.
	Dir string
	Env []string
	// Workspaces are roots besides those that the profile declares.
	Workspaces []string
	// Argv, if not empty, replaces the profile's program and arguments.
	Argv []string
	// ExternalSandbox states that another sandbox enforces the external modes.
	ExternalSandbox bool
	// OtherNetworkPolicy states that another policy of this run says which
	// hosts it may reach. A preset then leaves IP traffic to that policy.
	OtherNetworkPolicy bool
	// OtherGateway states that another policy of this run has domain rules.
	OtherGateway bool
}

// Launch is what a profile asks of a run.
type Launch struct {
	Plan plan.Plan
	// Argv is empty if neither the context nor the profile has a command.
	Argv []string
	// Env is never nil.
	Env []string
	// Dir is absolute, or empty to keep the launcher's directory.
	Dir string
	// Timeout is zero for no limit.
	Timeout time.Duration
	// NullStreams marks the standard streams that the command gets as /dev/null.
	NullStreams [3]bool
	// Unenforceable, if set, is why no command may run. Plan can still be explained.
	Unenforceable error
}

// Resolve anchors a profile in its context and holds it under the ceilings,
// each of which adds layers of its own and so can only tighten.
func Resolve(p Profile, ceilings []Profile, c Context) (Launch, error) {
	roots := p.workspaceRoots(c.Dir, c.Workspaces)
	if len(roots) == 0 && p.preset == workspacePreset {
		roots = []string{c.Dir}
	}
	tmpdir := c.tmpdir()
	own, err := p.layers(anchors{roots, roots, tmpdir})
	if err != nil {
		return Launch{}, err
	}
	if p.preset != "" && c.OtherNetworkPolicy {
		own.Egress = nil
	}
	launch := Launch{Plan: own, Argv: c.Argv, Timeout: p.command.timeout(), Unenforceable: p.unenforceable(c.ExternalSandbox)}
	if len(launch.Argv) == 0 {
		launch.Argv = p.command.argv()
	}
	if p.command.dir != nil {
		launch.Dir = absolute(c.Dir, p.command.dir.text())
	}
	for fd, stream := range p.command.streams {
		launch.NullStreams[fd] = stream.text() == "null"
	}

	inherit := p.command.environment.inherit
	for _, ceiling := range ceilings {
		limit, err := ceiling.layersOver(p, roots, c.Dir, tmpdir)
		if err != nil {
			return Launch{}, err
		}
		launch.Plan = launch.Plan.Intersect(limit)
		launch.Unenforceable = cmp.Or(launch.Unenforceable, ceiling.unenforceable(c.ExternalSandbox))
		if t := ceiling.command.timeout(); t > 0 {
			launch.Timeout = min(t, cmp.Or(launch.Timeout, t))
		}
		inherit = min(inherit, ceiling.command.environment.inherit)
	}
	if c.OtherGateway || len(launch.Plan.Domains) > 0 {
		for _, side := range append([]Profile{p}, ceilings...) {
			launch.Plan.Domains = append(launch.Plan.Domains, side.network.limitsOnly(side.source)...)
		}
	}
	shareGlobDepth(launch.Plan.Files)
	launch.Env = p.command.environment.transform(inherit.of(c.Env), true)
	for _, ceiling := range ceilings {
		launch.Env = ceiling.command.environment.transform(launch.Env, false)
	}
	return launch, nil
}

// shareGlobDepth has every glob searched as deep as any side asks.
func shareGlobDepth(layers []plan.FileLayer) {
	deepest := 0
	for _, layer := range layers {
		if layer.GlobDepth == 0 && len(layer.DenyGlobs) > 0 {
			deepest = 0
			break
		}
		deepest = max(deepest, layer.GlobDepth)
	}
	for i := range layers {
		layers[i].GlobDepth = deepest
	}
}

func (c Context) tmpdir() string {
	for _, entry := range c.Env {
		if dir, ok := strings.CutPrefix(entry, "TMPDIR="); ok && dir != "" {
			return absolute(c.Dir, dir)
		}
	}
	return "/tmp"
}

func (p Profile) workspaceRoots(dir string, more []string) []string {
	var roots []string
	for root, declared := range p.roots {
		if declared {
			roots = append(roots, absolute(dir, root))
		}
	}
	for _, root := range more {
		roots = append(roots, absolute(dir, root))
	}
	slices.Sort(roots)
	return slices.Compact(roots)
}

func (p Profile) layers(a anchors) (plan.Plan, error) {
	if roots := len(a.denyRoots); roots > maxRoots || roots*p.filesystem.size() > maxExpandedRules {
		return plan.Plan{}, refusal.New(refusal.InvalidPolicy,
			fmt.Sprintf("%s has %d workspace roots and %d file rules", p.source, roots, p.filesystem.size()),
			fmt.Sprintf("keep to %d roots, and roots times rules to %d", maxRoots, maxExpandedRules))
	}
	layers := p.network.ipLayers(p.source)
	layers.Files = p.filesystem.layers(p.source, a)
	layers.Sockets = []plan.SocketLayer{p.network.socketLayer(p.source)}
	return layers, nil
}

// layersOver returns the layers of p as a ceiling over a request with these roots.
func (p Profile) layersOver(request Profile, requested []string, dir, tmpdir string) (plan.Plan, error) {
	for _, modes := range [...][2]*node{{request.filesystem.mode, p.filesystem.mode}, {request.network.mode, p.network.mode}} {
		if (modes[0].text() == modeExternal) != (modes[1].text() == modeExternal) {
			return plan.Plan{}, refusal.New(refusal.InvalidPolicy,
				fmt.Sprintf(`only one of %s and its ceiling %s has %s mode "external"`, request.source, p.source, cmp.Or(modes[0], modes[1]).parent.key),
				"make both external, or neither")
		}
	}
	own := p.workspaceRoots(dir, nil)
	if len(own) == 0 {
		return p.layers(anchors{requested, requested, tmpdir})
	}
	// Its rules keep to its own roots, or a request could dodge the denial of
	// a folder by making that folder a root. Its denials hold under both.
	both := slices.Clone(own)
	for _, root := range requested {
		if !slices.ContainsFunc(own, func(outer string) bool { return plan.Within(root, outer) }) {
			return plan.Plan{}, refusal.New(refusal.InvalidPolicy,
				fmt.Sprintf("workspace root %q is outside the roots of the ceiling %s", root, p.source),
				fmt.Sprintf("use a root within %q", own))
		}
		if !slices.Contains(own, root) {
			both = append(both, root)
		}
	}
	return p.layers(anchors{own, both, tmpdir})
}
