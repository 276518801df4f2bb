package cageforge

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"agentsuite-provider/internal/plan"
)

const (
	targetAbsolute      = "absolute"
	targetWorkspace     = "workspace"
	targetWorkspaceRoot = "workspace-root"
	targetRoot          = "root"
	targetMinimal       = "minimal"
	targetTmpdir        = "tmpdir"
	targetSlashTmp      = "slash-tmp"
	targetAbsoluteGlob  = "absolute-glob"
	targetWorkspaceGlob = "workspace-glob"
)

type filesystem struct {
	mode, depth, gitWrite *node
	rules                 keyed[fileRule]
	protected             keyed[*node]
}

type fileRule struct {
	selector
	access      plan.Access
	missingPath *node
	readOnly    []selector
}

// selector is a target with its normalised path or pattern.
type selector struct {
	at           *node
	target, path string
}

func (f *filesystem) apply(t *node) {
	t.keys("mode", "rules", "glob_scan_max_depth", "additional_protected_paths", "security")
	mode := t.get("mode").oneOf(modeRestricted, "unrestricted", modeExternal)
	if mode != nil && mode.text() != modeRestricted {
		*f = filesystem{}
	}
	override(&f.mode, mode)
	override(&f.depth, t.get("glob_scan_max_depth"))
	f.depth.atLeast(1)
	f.rules.merge(t.get("rules"), readFileRule)
	f.protected.merge(t.get("additional_protected_paths"), (*node).pathKey)
	t.get("security").keys("dangerously_allow_git_write")
	override(&f.gitWrite, t.get("security").get("dangerously_allow_git_write"))
	f.gitWrite.boolean()
}

func readFileRule(t *node) (string, fileRule) {
	t.keys("target", "access", "path", "pattern", "missing_path", "read_only_subpaths")
	rule := fileRule{selector: readSelector(t), missingPath: t.get("missing_path").oneOf("error", "skip")}
	switch t.require("access").oneOf("read", "write", "deny").text() {
	case "read":
		rule.access = plan.Read
	case "write":
		rule.access = plan.Write
	}
	for _, subpath := range t.get("read_only_subpaths").list() {
		subpath.keys("target", "path")
		rule.readOnly = append(rule.readOnly, readSelector(subpath))
	}
	return strings.TrimSuffix(rule.target+":"+rule.path, ":"), rule
}

func readSelector(t *node) selector {
	target := t.require("target").oneOf(targetAbsolute, targetWorkspace, targetWorkspaceRoot, targetRoot,
		targetMinimal, targetTmpdir, targetSlashTmp, targetAbsoluteGlob, targetWorkspaceGlob)
	return selector{t, target.text(), normalPath(cmp.Or(t.get("path").text(), t.get("pattern").text()))}
}

func (f *filesystem) restricted() bool { return f.mode == nil || f.mode.text() == modeRestricted }

func (f *filesystem) validate() {
	if !f.restricted() && (len(f.rules) > 0 || len(f.protected) > 0 || f.depth != nil) {
		f.mode.fail(`rules, protected paths and a scan depth need mode "restricted", not %q`, f.mode.text())
	}
	for name, at := range f.protected.sorted() {
		if checkRelative(at, name); name == "." {
			at.fail("a protected path needs a name, not %q", at.text())
		}
	}
	for _, rule := range f.rules.sorted() {
		rule.validate()
	}
}

func (r fileRule) validate() {
	r.selector.validate()
	switch {
	case r.isGlob() && r.access != plan.Deny:
		r.at.get("access").fail(`a glob can only be "deny"`)
	case r.isGlob() && r.missingPath != nil:
		r.missingPath.fail("does not apply to a glob")
	case len(r.readOnly) > 0 && r.access != plan.Write:
		r.at.get("read_only_subpaths").fail(`applies only to a "write" rule`)
	}
	for _, subpath := range r.readOnly {
		if subpath.isGlob() {
			subpath.at.fail("a read-only subpath cannot be a glob")
		}
		subpath.validate()
		if subpath.target == r.target && !plan.Within(path.Join("/", subpath.path), path.Join("/", r.path)) {
			subpath.at.fail("%q is outside its rule's path %q", subpath.path, r.path)
		}
	}
}

func (s selector) isGlob() bool {
	return s.target == targetAbsoluteGlob || s.target == targetWorkspaceGlob
}

func (s selector) validate() {
	takes := ""
	switch {
	case s.isGlob():
		takes = "pattern"
	case s.target == targetAbsolute || s.target == targetWorkspace:
		takes = "path"
	}
	for _, key := range [...]string{"path", "pattern"} {
		if given := s.at.get(key); given != nil && key != takes {
			given.fail("target %q takes no %s", s.target, key)
		}
	}
	if takes == "" {
		return
	}
	at := s.at.require(takes)
	switch {
	case at == nil:
		return
	case s.target == targetAbsolute || s.target == targetAbsoluteGlob:
		checkAbsolute(at, s.path)
	default:
		checkRelative(at, s.path)
	}
	if s.isGlob() {
		checkGlob(at, s.path)
	}
}

// anchors are the places that targets resolve to.
type anchors struct {
	// denyRoots are the roots for deny rules. They include roots.
	roots, denyRoots []string
	tmpdir           string
}

// resolve returns absolute paths, or for a glob absolute doublestar patterns.
func (s selector) resolve(roots []string, tmpdir string) []string {
	switch s.target {
	case targetAbsolute:
		return []string{s.path}
	case targetAbsoluteGlob:
		return []string{doublestarGlob(s.path)}
	case targetRoot:
		return []string{"/"}
	case targetMinimal:
		return []string{"/usr", "/bin", "/lib", "/lib64"}
	case targetTmpdir:
		return []string{tmpdir}
	case targetSlashTmp:
		return []string{"/tmp"}
	}
	paths := make([]string, len(roots))
	for i, root := range roots {
		if s.isGlob() {
			paths[i] = path.Join(literalGlob(root), doublestarGlob(s.path))
		} else {
			paths[i] = path.Join(root, s.path)
		}
	}
	return paths
}

// size is the number of selectors.
func (f *filesystem) size() int {
	size := len(f.rules)
	for _, rule := range f.rules {
		size += len(rule.readOnly)
	}
	return size
}

func (f *filesystem) layers(source string, a anchors) []plan.FileLayer {
	if !f.restricted() {
		return nil
	}
	layer := plan.FileLayer{Source: source, Default: plan.Deny, GlobDepth: int(f.depth.number())}
	if !f.gitWrite.boolean() && f.protected[".git"] == nil {
		layer.Protected = []string{".git"}
	}
	for name := range f.protected.sorted() {
		layer.Protected = append(layer.Protected, name)
	}
	for _, rule := range f.rules.sorted() {
		roots := a.roots
		if rule.access == plan.Deny {
			roots = a.denyRoots
		}
		paths := rule.resolve(roots, a.tmpdir)
		if rule.isGlob() {
			layer.DenyGlobs = append(layer.DenyGlobs, paths...)
			continue
		}
		// Which of minimal's folders exist depends on the architecture.
		mustExist := rule.missingPath.text() != "skip" && rule.target != targetMinimal
		for i, name := range paths {
			own := i < len(a.roots) || rule.target != targetWorkspace
			layer.Rules = append(layer.Rules, plan.FileRule{Path: name, Access: rule.access, MustExist: mustExist && own,
				Shared: rule.target == targetTmpdir || rule.target == targetSlashTmp})
		}
		for _, subpath := range rule.readOnly {
			layer.Rules = append(layer.Rules, readOnlyParts(paths, subpath.resolve(roots, a.tmpdir))...)
		}
	}
	return []plan.FileLayer{layer}
}

// readOnlyParts covers only the overlap of a rule and its subpaths, because a
// subpath takes away writing and must not grant reading elsewhere.
func readOnlyParts(writable, subpaths []string) []plan.FileRule {
	var rules []plan.FileRule
	for _, pair := range [...][2][]string{{subpaths, writable}, {writable, subpaths}} {
		for _, inner := range pair[0] {
			if slices.ContainsFunc(pair[1], func(outer string) bool { return plan.Within(inner, outer) }) {
				rules = append(rules, plan.FileRule{Path: inner, Access: plan.Read})
			}
		}
	}
	return rules
}
