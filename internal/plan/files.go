package plan

import (
	"path"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

// Access is what a command may do at a path. A smaller value is stricter.
type Access uint8

// The levels of access. Write includes Read.
const (
	Deny Access = iota
	Read
	Write
)

func (a Access) String() string { return [...]string{"deny", "read", "write"}[a] }

// FileLayer is one policy's view of the file tree. A Deny rule or glob wins
// at any depth. Otherwise the deepest rule wins, and Read beats Write on a tie.
type FileLayer struct {
	Source string
	// Default applies where no rule does.
	Default Access
	Rules   []FileRule
	// DenyGlobs are absolute doublestar patterns. What one matches is denied,
	// with all beneath it.
	DenyGlobs []string
	// GlobDepth bounds the search for matches below a pattern's fixed prefix.
	// Zero is no bound.
	GlobDepth int
	// Protected are relative paths. Write becomes Read wherever a path
	// contains one as a run of whole components.
	Protected []string
}

// FileRule covers a clean absolute path and everything beneath it.
type FileRule struct {
	Path   string
	Access Access
	// MustExist refuses the launch if Path is absent. Otherwise an absent path
	// grants nothing, and still restricts.
	MustExist bool
	// NoSymlinks refuses the launch if any part of Path is a symlink.
	NoSymlinks bool
	// Shared marks a folder that other programs fill too, such as /tmp. The
	// layer's Protected names are not sought in its subfolders.
	Shared bool
}

// DenyWrite returns the layer that forbids writing at and beneath paths.
func DenyWrite(source string, paths []string) FileLayer {
	rules := make([]FileRule, len(paths))
	for i, p := range paths {
		rules[i] = FileRule{Path: p, Access: Read}
	}
	return FileLayer{Source: source, Default: Write, Rules: rules}
}

// FileVerdict is the answer for a path.
type FileVerdict struct {
	Access Access
	Reason
}

// FileJudge answers for paths in time proportional to their depth.
type FileJudge struct {
	layers []FileLayer
	rules  []map[string]Access
}

// NewFileJudge indexes layers.
func NewFileJudge(layers []FileLayer) FileJudge {
	j := FileJudge{layers: layers, rules: make([]map[string]Access, len(layers))}
	for i, layer := range layers {
		j.rules[i] = make(map[string]Access, len(layer.Rules))
		for _, rule := range layer.Rules {
			if old, ok := j.rules[i][rule.Path]; !ok || rule.Access < old {
				j.rules[i][rule.Path] = rule.Access
			}
		}
	}
	return j
}

// Access returns the strictest layer's answer for a clean absolute path.
func (j FileJudge) Access(name string) Access {
	strictest := Write
	for i, layer := range j.layers {
		access, _, _ := layer.judge(j.rules[i], name)
		strictest = min(strictest, access)
	}
	return strictest
}

// Path is Access with the rule behind it.
func (j FileJudge) Path(name string) FileVerdict {
	verdict := FileVerdict{Access: Write}
	for i, layer := range j.layers {
		access, kind, subject := layer.judge(j.rules[i], name)
		if access < verdict.Access || access == verdict.Access && verdict.Rule == "" && kind != "" {
			verdict = FileVerdict{access, Reason{layer.Source, kind + subject}}
		}
	}
	return verdict
}

// judge returns the layer's answer, and the rule in two parts, so that callers
// who want only the answer allocate nothing.
func (l FileLayer) judge(rules map[string]Access, name string) (access Access, kind, subject string) {
	access = l.Default
	for at := name; ; at = Parent(at) {
		if a, ok := rules[at]; ok && (a == Deny || kind == "") {
			access, kind, subject = a, [...]string{"deny ", "read-only ", "write "}[a], at
			if a == Deny {
				return access, kind, subject
			}
		}
		for _, glob := range l.DenyGlobs {
			if doublestar.MatchUnvalidated(glob, at) {
				return Deny, "deny glob ", glob
			}
		}
		if at == "/" {
			break
		}
	}
	if access == Write {
		for _, protected := range l.Protected {
			if strings.Contains(name+"/", "/"+protected+"/") {
				return Read, "protected path ", protected
			}
		}
	} else if kind == "" {
		kind = "no rule grants it"
	}
	return access, kind, subject
}

// Parent is [path.Dir] for a path that is already clean and absolute.
func Parent(name string) string {
	dir, _ := path.Split(name)
	return dir[:max(len(dir)-1, 1)]
}

// Within reports whether name is dir or lies beneath it. Both are clean and absolute.
func Within(name, dir string) bool {
	rest, ok := strings.CutPrefix(name, dir)
	return ok && (rest == "" || rest[0] == '/' || dir == "/")
}
