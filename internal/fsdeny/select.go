package fsdeny

import (
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	"agentsuite-provider/internal/mounts"
	"agentsuite-provider/internal/plan"
	"agentsuite-provider/internal/refusal"
	"agentsuite-provider/internal/walk"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/sys/unix"
)

// addSelections restricts what a layer's globs and protected names select now.
// resolved is the layer with its symlinks resolved.
func (s *survey) addSelections(layer, resolved plan.FileLayer) error {
	s.selectors = append(s.selectors, plan.FileLayer{Source: layer.Source, Default: plan.Write, DenyGlobs: layer.DenyGlobs, Protected: layer.Protected})
	if err := s.addGlobs(layer); err != nil || len(layer.Protected) == 0 {
		return err
	}
	judge := plan.NewFileJudge([]plan.FileLayer{resolved})
	lexical := plan.NewFileJudge([]plan.FileLayer{{Default: plan.Write, Protected: layer.Protected}})
	roots := map[string]bool{}
	for _, rule := range slices.Concat(resolved.Rules, []plan.FileRule{{Path: "/", Access: layer.Default}}) {
		if rule.Access != plan.Write || judge.Access(rule.Path) != plan.Write {
			continue
		}
		direct := []string{rule.Path}
		if lexical.Access(rule.Path) == plan.Write {
			if !s.places[rule.Path].Is(unix.S_IFDIR) && rule.Path != "/" {
				continue
			}
			direct = direct[:0]
			for _, name := range layer.Protected {
				direct = append(direct, path.Join(rule.Path, name))
			}
			if !rule.Shared {
				roots[rule.Path] = true
			}
		}
		for _, name := range direct {
			if err := s.restrictPath(name, restriction{access: plan.Read, source: layer.Source}); err != nil {
				return err
			}
		}
	}
	nested, err := s.search(slices.Collect(maps.Keys(roots)), func(e walk.Entry) (match, enter bool) {
		for _, name := range layer.Protected {
			if strings.HasSuffix(name, e.Name()) && strings.HasSuffix(e.Path(), "/"+name) {
				return true, false
			}
		}
		return false, e.Type == unix.DT_DIR && !roots[e.Path()] && judge.Access(e.Path()) == plan.Write
	})
	for i := 0; err == nil && i < len(nested); i++ {
		err = s.restrictPath(nested[i], restriction{access: plan.Read, source: layer.Source, origin: found})
	}
	return err
}

// addGlobs searches once beneath each fixed prefix, for all its patterns.
func (s *survey) addGlobs(layer plan.FileLayer) error {
	denied := restriction{access: plan.Deny, source: layer.Source}
	var bases []string
	patterns := map[string][]string{}
	for _, glob := range layer.DenyGlobs {
		base, pattern := splitGlob(glob)
		if base == "/" && strings.Contains(pattern, "**") && layer.GlobDepth == 0 {
			return refusal.New(refusal.Unenforceable, layer.Source+": the glob "+glob+" would search every filesystem", "start it with a directory, or set glob_scan_max_depth")
		}
		if patterns[base] == nil {
			bases = append(bases, base)
		}
		patterns[base] = append(patterns[base], pattern)
	}
	for _, base := range bases {
		matches, err := s.globMatches(base, patterns[base], searchDepth(patterns[base], layer.GlobDepth))
		if slices.ContainsFunc(patterns[base], func(p string) bool { return p == "**" }) {
			matches = []string{base}
		}
		for i := 0; err == nil && i < len(matches); i++ {
			err = s.restrictPath(matches[i], denied)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// globMatches searches beneath base, and through symlinks to directories. A
// directory is searched once for each way of reaching it that leaves something
// else to match. Links within a tree add nothing if every pattern is "**/NAME".
func (s *survey) globMatches(base string, patterns []string, limit int) ([]string, error) {
	type start struct{ path, relative string }
	anywhere := limit == 0 && !slices.ContainsFunc(patterns, func(p string) bool {
		return !strings.HasPrefix(p, "**/") || strings.Count(p, "/") > 1
	})
	var mu sync.Mutex
	var matches, searched []string
	type visit struct {
		dir, left string
		depth     int
	}
	followed := map[visit]bool{}
	for queue := []start{{path: base}}; len(queue) > 0; queue = queue[1:] {
		from := queue[0]
		// A link to a file, to nothing or round a loop has nothing beneath it.
		if info, err := os.Stat(from.path); from.relative != "" && (err != nil || !info.IsDir()) {
			continue
		}
		way, err := s.resolve(from.path)
		if err != nil {
			return nil, err
		}
		this := visit{way.path, leftToMatch(patterns, from.relative), min(strings.Count(from.relative, "/"), limit)}
		if this.left == "" || followed[this] || plan.Within(way.path, "/proc") || anywhere && slices.ContainsFunc(searched, func(dir string) bool { return plan.Within(way.path, dir) }) {
			continue
		}
		followed[this], searched = true, append(searched, way.path)
		found, err := s.search([]string{way.path}, func(e walk.Entry) (match, enter bool) {
			relative := from.relative + strings.TrimPrefix(e.Path()[len(way.path):], "/")
			match = slices.ContainsFunc(patterns, func(p string) bool { return doublestar.MatchUnvalidated(p, relative) })
			enter = !match && (limit == 0 || strings.Count(relative, "/")+1 < limit)
			if enter && e.Type == unix.DT_LNK {
				mu.Lock()
				defer mu.Unlock()
				queue = append(queue, start{e.Path(), relative + "/"})
			}
			return match, enter
		})
		if matches = append(matches, found...); err != nil {
			return nil, err
		}
	}
	return matches, nil
}

// leftToMatch returns the tails of patterns that remain beneath dir, which is
// empty or ends in a slash. With none, nothing there can match.
func leftToMatch(patterns []string, dir string) string {
	tails := slices.Clone(patterns)
	for name := range strings.FieldsFuncSeq(dir, func(r rune) bool { return r == '/' }) {
		var next []string
		for _, tail := range tails {
			first, rest, _ := strings.Cut(tail, "/")
			for ; first == "**"; first, rest, _ = strings.Cut(rest, "/") {
				next = append(next, strings.TrimSuffix("**/"+rest, "/"))
			}
			if rest != "" && doublestar.MatchUnvalidated(first, name) {
				next = append(next, rest)
			}
		}
		slices.Sort(next)
		tails = slices.Compact(next)
	}
	return strings.Join(tails, "\x00")
}

// splitGlob returns the directory that a glob spells out, unescaped, and the rest.
func splitGlob(glob string) (base, pattern string) {
	var literal []byte
	base, pattern = "/", glob[1:]
	for i := 0; i < len(glob) && !strings.ContainsRune("*?[{", rune(glob[i])); i++ {
		if glob[i] == '/' && i > 0 {
			base, pattern = string(literal), glob[i+1:]
		} else if glob[i] == '\\' && i+1 < len(glob) {
			i++
		}
		literal = append(literal, glob[i])
	}
	return base, pattern
}

// searchDepth is how many levels can hold a match; 0 is no bound.
func searchDepth(patterns []string, bound int) int {
	depth := 0
	for _, pattern := range patterns {
		if strings.Contains(pattern, "**") {
			return bound
		}
		depth = max(depth, strings.Count(pattern, "/")+1)
	}
	if bound > 0 {
		return min(depth, bound)
	}
	return depth
}

// maxSearched bounds the searches of one launch: a link may lead anywhere.
const maxSearched = 5_000_000

// search returns the sorted paths beneath roots that test matches. It stays
// out of the kernel's own filesystems.
func (s *survey) search(roots []string, test func(walk.Entry) (match, enter bool)) ([]string, error) {
	var mu sync.Mutex
	var matches []string
	err := walk.Walker{
		Forbidden: s.closed,
		Visit: func(e walk.Entry) (bool, error) {
			if s.searched.Add(1) > maxSearched {
				return false, refusal.New(refusal.Unenforceable, fmt.Sprintf("the search for deny globs and protected names passed %d entries, in %s", maxSearched, e.Dir),
					"narrow the globs or the writable roots, set glob_scan_max_depth, or remove a link to a large tree")
			}
			match, enter := test(e)
			if match {
				mu.Lock()
				defer mu.Unlock()
				matches = append(matches, e.Path())
			}
			if enter && e.Type == unix.DT_DIR {
				kind := mounts.KindOf(s.table.Of(e.Path()))
				return kind != mounts.Settings && kind != mounts.Virtual, nil
			}
			return false, nil
		},
	}.Walk(roots)
	slices.Sort(matches)
	return matches, err
}
